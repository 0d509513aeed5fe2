"""Real trainings for benchmarks, on the product's own workers and store."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nas.config.compose import compose_config
from nas.config.settings import validate
from nas.results.store import Store
from nas.study.plan import Plan
from nas.study.trainings import Trainings
from nas.workers.local import local_workers


def make_plan(*options: str) -> Plan:
    """A plan from these options and the command line's, which are those of `nas.search`."""
    defaults = ["space=inception_v3", "run=runs/benchmarks"]
    settings = validate(compose_config([*defaults, *sys.argv[1:], *options]))
    # The folder is a store of trainings only, and not a run to be continued.
    return replace(Plan.make(replace(settings, run="auto")), run=Path(settings.run))


@contextmanager
def trainings_for(plan: Plan) -> Iterator[Trainings]:
    """Finished trainings are kept in `run`, so a benchmark that is stopped loses nothing."""
    with local_workers(plan.dataset, plan.device, plan.workers) as workers:
        yield Trainings(Store(plan.run), workers)
