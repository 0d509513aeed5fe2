"""Compare the default sampler with four of Optuna's on a table of trained networks.

    python benchmarks/samplers.py TABLE.csv
    python benchmarks/samplers.py widths.csv --generate widths
    python benchmarks/samplers.py --time

One trial is one distinct row within the budget, the table's median FLOPs. Optuna's samplers
maximize acc_0 and minimize log FLOPs, with the budget as a constraint. Their repeats and rows over
budget are free, and they are told the true acc_0 of those too. After 10 free suggestions in a row,
a sampler is given the untried row within budget nearest to its last one, so that it cannot stall.

The last line of output is JSON: {sampler: {trials: front score}}.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Final

import numpy as np
import optuna
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from scipy import stats
from tables import SHAPES, Table, TableError, generate_table, read_table, write_table

from nas.sampling.cost_aware import CostAwareSampler

CHECKPOINTS = (25, 33, 50, 100)
PATIENCE = 10
DIRECTIONS: Final = ("maximize", "minimize")
PEERS: dict[str, Callable[[int], optuna.samplers.BaseSampler]] = {
    "random": lambda seed: optuna.samplers.RandomSampler(seed=seed),
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed),
    # The default population of 50 would leave it random for much of so short a search.
    "nsga2": lambda seed: optuna.samplers.NSGAIISampler(seed=seed, population_size=16),
    "gp": lambda seed: optuna.samplers.GPSampler(seed=seed),
}
SAMPLERS = ("default", *PEERS)


def search(table: Table, name: str, seed: int, trials: int) -> list[int]:
    """Return the distinct rows within budget that a sampler tries, in order."""
    distributions: dict[str, BaseDistribution] = {
        knob: CategoricalDistribution(range(top + 1))
        if knob.startswith("cat_")
        else IntDistribution(0, top)
        for knob, top in zip(table.knobs, table.levels.max(axis=0).tolist(), strict=True)
    }
    rows = {tuple(levels): row for row, levels in enumerate(table.levels.tolist())}

    def row_of(params: Mapping[str, Any]) -> int:
        return rows[tuple([params[knob] for knob in table.knobs])]

    def cost(params: Mapping[str, Any]) -> float:
        return float(table.flops[row_of(params)])

    sampler = (
        CostAwareSampler(distributions, cost, cost_range=table.cost_range, seed=seed)
        if name == "default"
        else PEERS[name](seed)
    )
    study = optuna.create_study(directions=DIRECTIONS, sampler=sampler)
    budget = table.cost_range[1]
    untried = table.flops <= budget
    tried: list[int] = []
    free_in_a_row = 0
    while len(tried) < trials and untried.any():
        trial = study.ask(distributions)
        row = row_of(trial.params)
        trial.set_constraint("budget", math.log(table.flops[row] / budget))
        study.tell(trial, [table.accuracies[row, 0], math.log(table.flops[row])])
        if untried[row]:
            untried[row] = False
            tried.append(row)
            free_in_a_row = 0
        else:
            free_in_a_row += 1
        if free_in_a_row == PATIENCE:
            nearest = _nearest(table, row, untried, np.random.default_rng([seed, trial.number]))
            study.enqueue_trial(dict(zip(table.knobs, table.levels[nearest].tolist(), strict=True)))
    return tried


def _nearest(table: Table, row: int, allowed: np.ndarray, generator: np.random.Generator) -> int:
    steps = np.abs(table.levels - table.levels[row])
    unordered = [knob.startswith("cat_") for knob in table.knobs]
    distance = np.where(allowed, np.where(unordered, steps > 0, steps).sum(axis=1), np.inf)
    return int(generator.choice(np.flatnonzero(distance == distance.min())))


def front_scores(table: Table, name: str, seed: int, cache: Path | None) -> list[float]:
    """Score one search at each checkpoint. Only peers are cached: our sampler is what changes."""
    path = None
    if cache and name in PEERS:
        path = cache / f"{table.fingerprint()}-optuna{optuna.__version__}-{name}-{seed}.json"
    if path and path.exists():
        tried = json.loads(path.read_text())
    else:
        tried = search(table, name, seed, max(CHECKPOINTS))
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(tried))
    return [table.front_score(tried[:trials]) for trials in CHECKPOINTS]


def _interval(scores: np.ndarray) -> str:
    if len(scores) < 2:
        return f"{scores.mean():.3f}"
    return f"{scores.mean():.3f} +-{stats.t.ppf(0.975, len(scores) - 1) * stats.sem(scores):.3f}"


def compare(table: Table, names: Sequence[str], seeds: range, cache: Path | None) -> None:
    print(f"Front score with 95% t interval, seeds {seeds[0]} to {seeds[-1]}")
    print(f"Trying every row scores {table.front_score(range(len(table.flops))):.3f}")
    print(f"{'trials':8}" + "".join(f"{trials:>17}" for trials in CHECKPOINTS), flush=True)
    means = {}
    for name in names:
        scores = np.array([front_scores(table, name, seed, cache) for seed in seeds])
        print(f"{name:8}" + "".join(f"{_interval(column):>17}" for column in scores.T), flush=True)
        means[name] = dict(zip(CHECKPOINTS, scores.mean(axis=0).round(4).tolist(), strict=True))
    print(json.dumps(means))


def time_suggestions() -> None:
    """Time the default sampler on 35 knobs like a real search's, with the cost as one of them."""
    distributions: dict[str, BaseDistribution] = {
        "flops": FloatDistribution(1e6, 8e6, log=True),
        **{f"width_{index}": FloatDistribution(0.5, 2, log=True) for index in range(24)},
        **{f"depth_{index}": IntDistribution(1, 6) for index in range(5)},
        **{f"kind_{index}": CategoricalDistribution("abc") for index in range(5)},
    }
    generator = np.random.default_rng(0)
    study = optuna.create_study(directions=DIRECTIONS, sampler=PEERS["random"](0))

    def finish(trial: optuna.Trial) -> None:
        flops = trial.params["flops"]
        score = math.log(flops * trial.params["width_0"]) + generator.normal(0, 0.3)
        trial.set_user_attr("rung_scores", [score + generator.normal(0, 0.3)])
        study.tell(trial, [score, flops])

    for trials in (50, 200, 1000):
        study.sampler = PEERS["random"](trials)
        for _ in range(trials - len(study.trials)):
            finish(study.ask(distributions))
        study.sampler = CostAwareSampler(
            distributions, lambda params: params["flops"], cost_range=(1e6, 8e6), seed=0
        )
        finish(study.ask(distributions))  # The first suggestion imports scikit-learn.
        seconds = []
        for _ in range(10):
            start = time.perf_counter()
            trial = study.ask(distributions)
            seconds.append(time.perf_counter() - start)
            finish(trial)
        print(f"{trials} trials: median {np.median(seconds):.3f} s, slowest {max(seconds):.3f} s")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("table", nargs="?", type=Path, help="CSV file to search, or to generate")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--seeds", type=int, default=8, help="number of seeds (default 8)")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--cache", type=Path, help="folder that keeps the peers' searches")
    parser.add_argument("--generate", choices=SHAPES, help="write a synthetic table and stop")
    parser.add_argument("--table-seed", type=int, default=0, help="seed of the generated table")
    parser.add_argument("--time", action="store_true", help="time a suggestion and stop")
    arguments = parser.parse_args()
    if arguments.seeds < 1 or min(arguments.first_seed, arguments.table_seed) < 0:
        parser.error("--seeds must be at least 1, and --first-seed and --table-seed at least 0")
    optuna.logging.set_verbosity(optuna.logging.WARNING)

    if arguments.time:
        time_suggestions()
    elif arguments.table is None:
        parser.error("name a table, or pass --time")
    elif arguments.generate:
        if arguments.table.exists():
            sys.exit(f"{arguments.table}: already exists; name a new file to generate")
        write_table(generate_table(arguments.generate, arguments.table_seed), arguments.table)
    else:
        try:
            table = read_table(arguments.table)
        except TableError as error:
            sys.exit(f"{arguments.table}: {error}")
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
        compare(table, arguments.samplers, seeds, arguments.cache)


if __name__ == "__main__":
    main()
