"""Training in the command's own process, together with any others that `torchrun` has started."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

import torch

from nas.data.dataset import Dataset
from nas.errors import UserError
from nas.training.devices import describe
from nas.training.faults import CaptureError, is_out_of_memory
from nas.training.job import Job, Outcome
from nas.training.parallel import from_first, own_device, world_size
from nas.training.store import Store
from nas.training.trainer import Pulse, Trainer
from nas.workers.local import LocalLauncher
from nas.workers.pool import Pool, open_pool


class Here:
    """One worker, which trains its job while it is waited for."""

    count = 1

    def __init__(
        self,
        dataset: Dataset,
        device: str,
        store: Store,
        checkpoint_seconds: float,
        resources: ExitStack,
    ) -> None:
        """`resources` gets the process that takes over, if this one loses its GPU."""
        self._place = dataset, device, store, checkpoint_seconds
        self._queue: list[Job] = []
        self._successor: Pool | None = None
        self._resources = resources
        processes = f"{world_size()} processes on " if world_size() > 1 else ""
        self.hardware = processes + describe(own_device(device))

    def images_per_second(self, job: Job) -> None:
        """Unknown: the training itself shows its speed as soon as a trial of it would."""

    def start(self, job: Job) -> None:
        self._queue.append(job)

    def wait(
        self, seconds: float, pulse: Callable[[Job, float], None]
    ) -> list[tuple[Job, Outcome]]:
        if self._successor:
            while self._queue:
                self._successor.start(self._queue.pop(0))
            return self._successor.wait(seconds)
        job = self._queue[0]
        try:
            outcome = _train(*from_first((*self._place, job)), partial(pulse, job))
        except CaptureError as error:
            print(f"\nNote: {error}, so a new process trains without graphs", file=sys.stderr)
            self._successor = self._resources.enter_context(self._fresh_worker())
            return []
        assert outcome is not None
        return [(self._queue.pop(0), outcome)]

    def _fresh_worker(self) -> AbstractContextManager[Pool]:
        dataset, device, store, checkpoint_seconds = self._place
        return open_pool(
            LocalLauncher([device]),
            store.run,
            dataset.folder,
            checkpoint_seconds=checkpoint_seconds,
            hang_seconds=math.inf,
            graphs=False,
        )


@contextmanager
def working_here(
    dataset: Dataset, device: str, store: Store, checkpoint_seconds: float
) -> Iterator[Here]:
    """Leaves torch's random numbers and precision as they were, for the program that called."""
    allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    try:
        with torch.random.fork_rng(devices=[]), ExitStack() as resources:
            yield Here(dataset, device, store, checkpoint_seconds, resources)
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
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        raise UserError("out of memory; try a smaller recipe.batch_size or data.size") from None
