"""With `init=pretrained`: fetching ImageNet weights, and fine-tuning the networks to cut from."""

from collections.abc import Iterable
from typing import Any

from nas.errors import UserError
from nas.files import write_whole
from nas.study.setup import Setup
from nas.study.trainings import Trainings
from nas.training.job import Job
from nas.training.store import Store
from search_spaces import Architecture


def fetch(setup: Setup[Any], job: Job, file: str | None) -> None:
    """Put a parent's ImageNet weights into the run, so that no worker needs the hub."""
    from nas.network.pretrained import adapted

    path = Store(setup.run).start(job)
    if file or not path.exists():
        scale = setup.dataset.preprocessing
        weights = adapted(job.architecture, scale.mean, scale.std, file)
        if not path.exists():
            write_whole(path, weights)
        elif path.read_bytes() != weights:
            raise UserError(f"run={setup.run} was started from other weights than {file}")


def fine_tune(
    setup: Setup[Any], networks: Iterable[Architecture], trainings: Trainings, later: float
) -> dict[str, str]:
    """Have the parents of these networks ready. Returns, by name, why any of them is not.

    `later` is the work that follows.
    """
    problems, jobs = {}, {n.parent: setup.parent_job(n) for n in networks if n.parent}
    for name, job in list(jobs.items()):
        try:
            fetch(setup, job, None)
        except UserError as error:
            problems[name] = str(error)
            del jobs[name]
    if jobs:
        progress = trainings.progress
        work = progress.alongside(job for job in jobs.values() if not trainings.store.get(job))
        with progress.phase(f"Fine-tuning {', '.join(jobs)}", work, later):
            outcomes = trainings.run_all(jobs.values(), for_weights=True)
        for name, job in jobs.items():
            if failure := outcomes[job.key].failure:
                problems[name] = f"fine-tuning {name} failed: {failure}"
    return problems
