"""Real trainings for benchmarks, on the product's own workers and store."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from nas.config.compose import read_settings
from nas.config.settings import SearchSettings
from nas.results.progress import Progress
from nas.study.plan import Plan
from nas.study.session import open_workers
from nas.study.trainings import Trainings
from nas.training.store import Store


def make_plan(*options: str, defaults: Sequence[str] = ()) -> Plan:
    """A plan from the defaults, the command line and the options, as `nas.search` takes them."""
    arguments = ["space=inception_v3", "run=runs/benchmarks", *defaults, *sys.argv[1:], *options]
    settings = read_settings(SearchSettings, arguments)
    # The folder is a store of trainings only, and not a run to be continued.
    plan = Plan.make(replace(settings, run="auto"))
    return replace(plan, settings=replace(plan.settings, run=settings.run))


@contextmanager
def trainings_for(plan: Plan) -> Iterator[Trainings]:
    """Finished trainings are kept in `run`, so a benchmark that is stopped loses nothing."""
    with open_workers(plan) as workers:
        progress = Progress(1000, plan.dataset, len(plan.devices), plan.budget.flops)
        with progress.phase("Training", 0, 0):
            yield Trainings(Store(plan.run), workers, progress)
