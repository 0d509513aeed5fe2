"""Whether the recipe's learning rate suits a comparison's baselines as well as our networks.

    python benchmarks/rates.py RUN [options of nas.search: those of the run, or other baselines]

Each entrant is trained at three rates, for the search's length and on its seed, and is scored on
the validation split.
"""

import sys
from pathlib import Path

from harness import executor_for, make_plan

from nas.run.reading import read_results
from nas.training.job import Design
from nas.training.store import Store

FACTORS = (0.5, 1, 2)


def main() -> None:
    run = Path(sys.argv.pop(1))
    plan, rows = make_plan(f"run={run}"), read_results(run).at_full_budget
    networks = {
        name: Design(Store(run).architecture(row.fingerprint)) for name, row in rows.items()
    }
    jobs = {
        name: [plan.setup.job(network).at_rate(factor) for factor in FACTORS]
        for name, network in (
            networks | {each.name: each.design for each in plan.at_own_cost}
        ).items()
    }
    with executor_for(plan) as executor:
        outcomes = executor.run_all(job for own in jobs.values() for job in own)
    print(f"{'rate times':20}", *(f"{factor:6}" for factor in FACTORS))
    for name, own in jobs.items():
        print(f"{name:20}", *(f"{outcomes[job.key].val_accuracy:6.1%}" for job in own))


if __name__ == "__main__":
    main()
