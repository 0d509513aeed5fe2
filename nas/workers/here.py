"""Training in the command's own process, together with any others that `torchrun` has started."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch

from nas.data.dataset import Dataset
from nas.errors import UserError
from nas.training.devices import describe
from nas.training.job import Job, Outcome
from nas.training.parallel import from_first, own_device, world_size
from nas.training.store import Store
from nas.training.trainer import Pulse, Trainer


class Here:
    """One worker, which trains its job while it is waited for."""

    count = 1

    def __init__(self, dataset: Dataset, device: str, store: Store, checkpoint_seconds: float):
        self._place = dataset, device, store, checkpoint_seconds
        self._queue: list[Job] = []
        processes = f"{world_size()} processes on " if world_size() > 1 else ""
        self.hardware = processes + describe(own_device(device))

    def images_per_second(self, job: Job) -> None:
        """Unknown: the training itself shows its speed as soon as a trial of it would."""

    def start(self, job: Job) -> None:
        self._queue.append(job)

    def wait(
        self, seconds: float, pulse: Callable[[Job, float], None]
    ) -> list[tuple[Job, Outcome]]:
        job = self._queue.pop(0)
        outcome = _train(*from_first((*self._place, job)), partial(pulse, job))
        assert outcome is not None
        return [(job, outcome)]


@contextmanager
def working_here(
    dataset: Dataset, device: str, store: Store, checkpoint_seconds: float
) -> Iterator[Here]:
    """Leaves torch's random numbers and precision as they were, for the program that called."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        with torch.random.fork_rng(devices=[]):
            yield Here(dataset, device, store, checkpoint_seconds)
    finally:
        torch.backends.cudnn.allow_tf32 = allowed


def assist() -> None:
    """In any process but the first: train whatever the first one does, until it says `dismiss`."""
    while order := from_first(None):
        _train(*order, lambda _: None)


def dismiss() -> None:
    from_first(None)


def _train(
    dataset: Dataset, device: str, store: Store, checkpoint_seconds: float, job: Job, pulse: Pulse
) -> Outcome | None:
    try:
        return Trainer(dataset, own_device(device), store, checkpoint_seconds).run(job, pulse)
    except (torch.OutOfMemoryError, MemoryError):
        raise UserError("out of memory; try a smaller recipe.batch_size or data.size") from None
