"""With `init=pretrained`: fetching ImageNet weights, and fine-tuning the networks to cut from."""

from collections.abc import Iterable
from typing import Any

from nas.errors import UserError
from nas.files import write_whole
from nas.results.progress import Progress
from nas.study.setup import Setup
from nas.study.trainings import Trainings
from nas.training.job import Job
from nas.training.store import Store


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
    setup: Setup[Any], parents: Iterable[Job], trainings: Trainings, later: float
) -> dict[str, str]:
    """Have these parents ready. Returns, by name, why any of them is not.

    `later` is the work that follows.
    """
    problems, jobs = {}, {job.architecture.parent: job for job in parents}
    for name, job in list(jobs.items()):
        try:
            fetch(setup, job, None)
        except UserError as error:
            problems[name] = str(error).partition("; weights=")[0]  # that option is not for rivals
            del jobs[name]
    if jobs:
        work = parents_work(trainings.progress, trainings.store, jobs.values())
        with trainings.progress.phase(f"Fine-tuning {', '.join(jobs)}", work, later):
            outcomes = trainings.run_all(jobs.values(), for_weights=True)
        for name, job in jobs.items():
            if failure := outcomes[job.key].failure:
                problems[name] = f"fine-tuning {name} failed: {failure}"
    return problems


def parents_work(progress: Progress, store: Store, parents: Iterable[Job]) -> float:
    return progress.alongside({job.key: job for job in parents if not store.get(job)}.values())
