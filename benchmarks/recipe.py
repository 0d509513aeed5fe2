"""The default recipe beside SGD that is tuned for the very network, data and length.

    python benchmarks/recipe.py [options of nas.search, such as data.path=DIR]

SGD is tuned on the validation split; the figures are test accuracies on other seeds.
"""

from dataclasses import replace
from itertools import product
from statistics import mean

from harness import executor_for, make_plan

from nas.results.statistics import difference
from nas.training.job import Design, Job, Outcome
from search_spaces.assembly import fit_knobs
from search_spaces.baselines import Rescaling

NETWORK = Rescaling("inception_v3", "half depths", stride=4)
LONG = 8  # times the default length
SHARE = 0.36  # of SGD's images, which leaves room for Muon's slower steps within half the time
RATES = (0.0125, 0.025, 0.05, 0.1, 0.2, 0.4)
DECAYS = (5e-4, 5e-3)


def main() -> None:
    plan = make_plan()
    architecture = fit_knobs(
        NETWORK.knobs(plan.setup.task.size), plan.setup.task, plan.setup.limits.budget
    )
    assert architecture is not None
    fast = plan.setup.job(Design(architecture))
    sgd = make_plan("recipe=sgd").job(architecture)

    with executor_for(plan) as executor:

        def tune(jobs: list[Job]) -> Job:
            outcomes = executor.run_all(jobs)
            return max(jobs, key=lambda job: outcomes[job.key].val_accuracy)

        def report(rows: dict[str, Job]) -> None:
            """The first row against each of the others."""
            seeds = {
                name: [replace(job, seed=seed, test=True) for seed in plan.seeds]
                for name, job in rows.items()
            }
            done = executor.run_all(job for jobs in seeds.values() for job in jobs)
            outcomes = {name: [done[job.key] for job in jobs] for name, jobs in seeds.items()}
            for name, job in rows.items():
                print(_line(name, job, outcomes[name], next(iter(outcomes.values()))), flush=True)

        tuned = {
            start: tune(
                [
                    _vary(sgd, start=start, learning_rate=rate, weight_decay=decay)
                    for rate, decay in product(RATES, DECAYS)
                ]
            )
            for start in ("random", "linear")
        }
        report(
            {"fast": replace(fast, images=round(SHARE * fast.images))}
            | {f"sgd, {start} start": job for start, job in tuned.items()}
        )

        images = LONG * fast.images
        best = tune(
            [
                _vary(
                    replace(job, images=images),
                    learning_rate=job.recipe.learning_rate * factor,
                    weight_decay=min(DECAYS),  # more steps need less of it
                )
                for job, factor in product(tuned.values(), (0.5, 1, 2))
            ]
        )
        report({"fast": replace(fast, images=images), f"sgd, {best.recipe.start} start": best})


def _vary(job: Job, **changes: object) -> Job:
    return replace(job, recipe=replace(job.recipe, **changes))


def _line(name: str, job: Job, outcomes: list[Outcome], ours: list[Outcome]) -> str:
    line = (
        f"{name:18} {job.images:>8,} images  rate {job.recipe.learning_rate:<5} "
        f"decay {job.recipe.weight_decay:<6} {mean(o.seconds for o in outcomes):6.1f} s  "
        f"{mean(o.test_accuracy for o in outcomes):.1%}"
    )
    if outcomes is ours:
        return line
    gap = difference([o.hits for o in ours], [o.hits for o in outcomes])
    time = mean(o.seconds for o in ours) / mean(o.seconds for o in outcomes)
    interval = f"{100 * gap.value:+.1f} [{100 * gap.low:+.1f}, {100 * gap.high:+.1f}]"
    return f"{line}  fast: {interval} points in {time:.2f} of the time"


if __name__ == "__main__":
    main()
