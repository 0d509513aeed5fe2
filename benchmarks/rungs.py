"""What the rungs save and lose, against training every trial to full length.

    python benchmarks/rungs.py [options of nas.search, such as data.path=DIR]

Random candidates are trained at every length. Searches are then replayed over random draws from
them, and each search's picks are scored by a full training on another seed.
"""

import heapq
import random
from dataclasses import dataclass, replace
from statistics import mean, median

import numpy as np
from harness import executor_for, make_plan
from scipy import stats

from nas.study.plan import Plan
from nas.study.rungs import Climber, Rungs
from nas.training.job import Outcome
from search_spaces import cost

NETWORKS = 64
REPLAYS = 300
BUDGETS = 16
# Short rungs as shares of the full length, and the share of trials that climbs from each.
SCHEMES = [([], 1.0), ([0.25], 0.25), ([0.125], 0.25), ([0.125], 0.35), ([0.125, 0.25], 0.5)]
SHARES = (0.125, 0.25, 1)


@dataclass(frozen=True, eq=False)
class Row:
    flops: int
    depth: int
    """Inception modules, in all three stages."""
    outcomes: dict[float, Outcome]
    rescored: float

    def score(self, share: float) -> float:
        return self.outcomes[share].val_accuracy if share == 1 else -self.outcomes[share].val_loss


def main() -> None:
    plan = make_plan()
    rows = _train(plan)
    budgets = np.geomspace(plan.flops / 8, plan.flops, BUDGETS + 1)[1:]
    middle = median(row.depth for row in rows)
    print(f"\n{len(rows)} networks; deep means more than {middle:g} modules")
    seeds = np.std([row.rescored - row.score(1) for row in rows]) / np.sqrt(2)
    print(f"two seeds of one network differ with a standard deviation of {seeds:.2%} each")
    _print_bias(rows)

    print(f"\n{'rungs':14} keep  images  time  front score  winners kept: deep  shallow")
    generator = random.Random(0)
    fields = [generator.sample(rows, min(plan.trials or 40, len(rows))) for _ in range(REPLAYS)]
    for shares, keep in SCHEMES:
        rungs = Rungs(
            [round(s * plan.setup.images) for s in (*shares, 1)], keep, plan.setup.foldergs.bands
        )
        scores, images, times, kept = [], [], [], {True: [], False: []}
        for field in fields:
            top, trainings = _replay(field, rungs, [*shares, 1], len(plan.setup.workplace.devices))
            scores.append(mean(row.rescored for row in _picks(top, budgets)))
            images.append(sum(share for _, share in trainings) / len(field))
            spent = sum(row.outcomes[share].seconds for row, share in trainings)
            times.append(spent / sum(row.outcomes[1].seconds for row in field))
            for winner in set(_picks(field, budgets)):
                kept[winner.depth > middle].append(winner in top)
        deep, shallow = (f"{mean(k):.0%} of {len(k)}" if k else "none" for k in kept.values())
        print(
            f"{shares!s:14} {keep:4} {mean(images):7.0%} {mean(times):5.0%} {mean(scores):12.2%}"
            f"  {deep:>18}  {shallow}"
        )


def _train(plan: Plan) -> list[Row]:
    candidates, generator = plan.candidates(), random.Random(0)
    points = [point for _ in range(NETWORKS) if (point := candidates.draw(generator))]
    rows = []
    with executor_for(plan) as executor:
        full = [
            plan.setup.job(network) for point in points if (network := candidates.realize(point))
        ]
        jobs = [{s: replace(job, images=round(s * job.images)) for s in SHARES} for job in full]
        again = [replace(job, seed=job.seed + 1) for job in full]
        done = executor.run_all([*again, *(job for lengths in jobs for job in lengths.values())])
    for lengths, other in zip(jobs, again, strict=True):
        depth = sum(len(s.blocks) for s in other.architecture.stages if s.name.startswith("stage"))
        outcomes = {share: done[job.key] for share, job in lengths.items()}
        rows.append(
            Row(cost(other.architecture).flops, depth, outcomes, done[other.key].val_accuracy)
        )
    return rows


def _print_bias(rows: list[Row]) -> None:
    """How well each rung ranks, and whether depth says more about the end than the rung did."""
    final = np.array([row.rescored for row in rows])
    for share in SHARES:
        short = np.array([row.score(share) for row in rows])
        known = np.array([[1, row.score(share), np.log(row.flops)] for row in rows])
        depth = np.array([row.depth for row in rows])
        unexplained = (y - known @ np.linalg.lstsq(known, y)[0] for y in (depth, final))
        fit = stats.linregress(*unexplained)
        print(
            f"length {share:<5}: rank correlation {stats.spearmanr(short, final)[0]:.2f}; at equal "
            f"score and cost, each module adds {100 * fit.slope:+.2f} ± {200 * fit.stderr:.2f}"
        )


def _picks(rows: list[Row], budgets: np.ndarray) -> list[Row]:
    """The best at each budget; the cheapest where none fits."""
    cheapest = min(rows, key=lambda row: row.flops)
    return [
        max((r for r in rows if r.flops <= budget), key=lambda r: r.score(1), default=cheapest)
        for budget in budgets
    ]


def _replay(
    field: list[Row], rungs: Rungs, shares: list[float], workers: int
) -> tuple[list[Row], list[tuple[Row, float]]]:
    """The networks that reach the top, and all trainings, on a virtual clock."""
    climbers: list[Climber] = []
    running: list[tuple[float, int]] = []
    trainings, now = [], 0.0
    while True:
        while len(running) < workers:
            chosen = rungs.promotion(climbers, len(climbers) / len(field))
            if chosen is None:
                if len(climbers) == len(field):
                    break
                climbers.append(chosen := Climber(len(climbers), field[len(climbers)].flops))
            chosen.training = True
            row, share = field[chosen.number], shares[len(chosen.scores)]
            trainings.append((row, share))
            heapq.heappush(running, (now + row.outcomes[share].seconds, chosen.number))
        if not running:
            return [row for row, share in trainings if share == 1], trainings
        now, number = heapq.heappop(running)
        climber = climbers[number]
        climber.scores.append(field[number].score(shares[len(climber.scores)]))
        climber.training, climber.ended = False, len(climber.scores) == len(shares)
        for behind in rungs.hopeless(climbers):
            behind.ended = True


if __name__ == "__main__":
    main()
