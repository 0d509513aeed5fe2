"""Time to the front: our search beside plain Optuna with a tuned loop, and beside random search.

    python benchmarks/front.py search [NAME ...] [options of nas.search, such as data.path=DIR]
    python benchmarks/front.py score [the same options]

`search` runs each search on three seeds, on the cores that it may use. Copies of it that are
pinned to other cores share out the work. `score` retrains the picks, prints the table and draws
the plot. Both keep what they have finished, so they can be stopped and repeated.
"""

import json
import sys
from itertools import product
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import numpy as np
from harness import executor_for, make_plan
from peer import finished_trials, plain_search
from scipy import stats

from nas.drawing import drawing
from nas.files import write_json
from nas.run.storage import open_study
from nas.run.trials import trial_records
from nas.study.plan import Plan
from nas.study.search import Search
from nas.training.job import Design
from nas.training.store import Store
from search_spaces import Architecture, Budget
from search_spaces.assembly import fit_knobs, knobs_of

FOLDER = Path("runs/front")
SEEDS = (1, 2, 3)
RANDOM_OPENING = 10  # TPE's first trials are random, so random search need not repeat them
SHARES = np.geomspace(1 / 4, 1, 4)  # of the budget


class Kind(NamedTuple):
    is_ours: bool
    minutes: tuple[float, ...]
    """When its picks are scored. It runs until the last."""
    options: tuple[str, ...] = ()


SEARCHES = {
    "peer": Kind(False, (3, 10, 30), ("recipe=sgd", "search.sampler=tpe")),
    "random": Kind(False, (3, 6), ("recipe=sgd", "search.sampler=random")),
    # From the peer to ours, one part at a time.
    "trainer": Kind(True, (3,), ("search.sampler=tpe", "search.rungs=[]")),
    "rungs": Kind(True, (3,), ("search.sampler=tpe",)),
    "ours": Kind(True, (3,)),
}
CURVES = {
    "ours": "inception-nas",
    "peer": "Optuna's TPE with a tuned loop",
    "random": "random search with a tuned loop",
}


def main() -> None:
    names = [word for word in sys.argv[2:] if "=" not in word]
    if sys.argv[1:2] not in (["search"], ["score"]) or set(names) - SEARCHES.keys():
        sys.exit(f"{__doc__}\nThe names are {', '.join(SEARCHES)}.")
    command, sys.argv[1:] = sys.argv[1], [word for word in sys.argv[2:] if "=" in word]
    (_search if command == "search" else _score)(names or list(SEARCHES))


def _search(names: list[str]) -> None:
    for name, seed in product(names, SEEDS):
        kind, folder = SEARCHES[name], FOLDER / f"{name}-{seed}"
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue  # done, or taken by another copy; delete one that was cut short
        plan = make_plan(
            *kind.options, f"search.minutes={kind.minutes[-1]}", f"seed={seed}", f"run={folder}"
        )
        write_json(folder / "trials.json", (_ours if kind.is_ours else _theirs)(plan))
        print(f"{name}, seed {seed}: done", flush=True)


def _theirs(plan: Plan) -> list[dict]:
    begun, peer = [], FOLDER / f"peer-{plan.setup.seed}"
    if plan.sampler == "random" and (peer / "trials.json").exists():
        begun = finished_trials(peer / "study.log")[:RANDOM_OPENING]
    return [
        {"score": trial.values[0], "flops": trial.values[1], **trial.user_attrs}
        for trial in plain_search(plan, plan.setup.folder / "study.log", begun)
    ]


def _ours(plan: Plan) -> list[dict]:
    with (
        open_study(plan.setup.folder, None, "", ("val_accuracy", "flops"), is_new=True) as study,
        executor_for(plan) as executor,
    ):
        Search(plan, study, executor).run()
    return [
        {
            "score": trial.val_accuracy if trial.state == "complete" else None,
            "flops": trial.flops,
            "architecture": Store(plan.setup.folder).architecture(trial.fingerprint).to_json(),
            "ended_at": trial.ended_at,
        }
        for trial in trial_records(study.optuna)
    ]


def _score(names: list[str]) -> None:
    plan = make_plan(f"run={FOLDER / 'retrained'}")
    budgets = [Budget(round(share * plan.flops)) for share in SHARES]
    # Where a search has nothing within a budget, its user is left with the hand-designed network.
    unsearched = [
        fit_knobs(knobs_of(plan.space.family, plan.setup.task.size), plan.setup.task, b)
        for b in budgets
    ]
    jobs, counts, seeds = {}, {}, plan.setup.fresh_seeds(len(budgets))
    for name, seed in product(names, SEEDS):
        if not (file := FOLDER / f"{name}-{seed}" / "trials.json").exists():
            continue
        trials, kind = json.loads(file.read_bytes()), SEARCHES[name]
        for minutes in kind.minutes:
            # Each search may finish the trainings that it has begun when its time is up.
            done = [
                t for t in trials if minutes == kind.minutes[-1] or t["ended_at"] <= 60 * minutes
            ]
            counts[name, minutes, seed] = len(done), max(t["ended_at"] for t in done) / 60
            jobs[name, minutes, seed] = [
                plan.setup.job(Design(_pick(done, budget) or fallback), seed=fresh, test=True)
                for budget, fallback, fresh in zip(budgets, unsearched, seeds, strict=True)
            ]
    with executor_for(plan) as executor:
        outcomes = executor.run_all(job for own in jobs.values() for job in own)

    rows: dict[tuple[str, float], list[tuple[float, ...]]] = {}
    for (name, minutes, seed), own in jobs.items():
        score = 100 * mean(outcomes[job.key].test_accuracy for job in own)
        rows.setdefault((name, minutes), []).append((*counts[name, minutes, seed], score))
    _print(rows)
    _plot(rows)


def _pick(trials: list[dict], budget: Budget) -> Architecture | None:
    within = [t for t in trials if t["score"] is not None and t["flops"] <= budget.flops]
    best = max(within, key=lambda trial: trial["score"], default=None)
    return best and Architecture.from_json(best["architecture"])


def _print(rows: dict) -> None:
    goal = [score for *_, score in rows.get(("peer", SEARCHES["peer"].minutes[-1]), [])]
    print(f"\n{'':13} allowed  took  trials  score  each seed, and the lead over the peer's end")
    for (name, minutes), seeds in rows.items():
        trials, took, scores = zip(*seeds, strict=True)
        line = f"{name:13} {minutes:7} {mean(took):5.1f} {mean(trials):7.0f} {mean(scores):6.2f}  "
        line += " ".join(f"{score:.2f}" for score in scores)
        if len(goal) > 1 and len(scores) > 1:
            low, high = stats.ttest_ind(scores, goal, equal_var=False).confidence_interval()
            line += f"  {mean(scores) - mean(goal):+.2f} [{low:+.2f}, {high:+.2f}]"
        print(line)


def _plot(rows: dict) -> None:
    with drawing(FOLDER / "front.png", (7, 4)) as figure:
        axes = figure.subplots()
        for curve, label in CURVES.items():
            points = [np.array(seeds)[:, 1:] for (name, _), seeds in rows.items() if name == curve]
            if points:
                means = sorted(tuple(seeds.mean(0)) for seeds in points)
                (line,) = axes.plot(*zip(*means, strict=True), "o-", label=label)
                axes.plot(*np.vstack(points).T, ".", color=line.get_color(), alpha=0.4)
        axes.set_xscale("log")
        axes.set_xticks(ticks := [3, 6, 10, 30], map(str, ticks))
        axes.set_xlabel("minutes of search; a small dot is one search, a large one the mean")
        axes.set_ylabel("test accuracy of the retrained picks (%)")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    print(f"Plot: {FOLDER / 'front.png'}")


if __name__ == "__main__":
    main()
