"""Real trainings for benchmarks, on the product's own workers and store."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from nas.config.compose import read_settings
from nas.config.settings import SearchSettings
from nas.run.config import located
from nas.run.executor import Executor
from nas.run.run import open_workers
from nas.study.plan import Plan, plan_search
from nas.training.store import Store


def make_plan(*options: str, defaults: Sequence[str] = ()) -> Plan:
    """A plan from the defaults, the command line and the options, as `nas.search` takes them."""
    arguments = ["space=inception_v3", "run=runs/benchmarks", *defaults, *sys.argv[1:], *options]
    settings = read_settings(SearchSettings, arguments)
    # The folder is a store of trainings only, and not a run to be continued.
    plan = plan_search(located(replace(settings, run="auto"), "benchmark"))
    return replace(plan, setup=replace(plan.setup, folder=Path(settings.run)))


@contextmanager
def executor_for(plan: Plan) -> Iterator[Executor]:
    """Finished trainings are kept in `run`, so a benchmark that is stopped loses nothing."""
    store = Store(plan.setup.folder)
    with open_workers(plan.setup, store) as workers:
        executor = Executor(plan.setup, store, workers)
        executor.prepare(plan.setup.job(plan.typical(plan.flops)))
        with executor.expect("Training", []):
            yield executor
