"""Workers as processes on this machine."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import wait

import torch
from safetensors.torch import save

from nas.data.dataset import Dataset
from nas.training.devices import cpu_cores
from nas.training.job import Job, Outcome
from nas.training.trainer import Trainer
from nas.workers.process import dedicate_process


class LocalWorkers:
    """Runs jobs, `count` at a time. Workers hold the data and nothing of the search."""

    def __init__(self, executor: ProcessPoolExecutor, count: int) -> None:
        self._executor = executor
        self.count = count

    def train(self, job: Job) -> Future[tuple[Outcome, bytes | None]]:
        """The outcome and, if the job keeps them, the weights as safetensors."""
        return self._executor.submit(_train, job)

    def images_per_second(self, job: Job) -> float:
        """The speed of all workers together, from a few steps of this job."""
        return sum(self._executor.map(_time, [job] * self.count))


@contextmanager
def local_workers(dataset: Dataset, device: str, count: int) -> Iterator[LocalWorkers]:
    # Small networks keep one thread busy and no more, so cores are shared out between processes.
    threads = max(1, cpu_cores() // count)
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(count, context, _start, (dataset, device, threads)) as executor:
        try:
            yield LocalWorkers(executor, count)
        except BaseException:
            for process in set(multiprocessing.active_children()) - others:
                process.kill()
            raise


_trainer: Trainer


def _start(dataset: Dataset, device: str, threads: int) -> None:
    global _trainer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the coordinator's to handle
    threading.Thread(target=_end_with_parent, daemon=True).start()
    dedicate_process()
    torch.set_num_threads(threads)
    _trainer = Trainer(dataset, torch.device(device))


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        wait([parent.sentinel])
        os._exit(1)


def _train(job: Job) -> tuple[Outcome, bytes | None]:
    outcome, network = _trainer.run(job)
    if outcome.failure or not job.keep_weights:
        return outcome, None
    # Training leaves the tensors as strided views of one buffer.
    weights = {
        name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
        for name, tensor in network.state_dict().items()
    }
    return outcome, save(weights)


def _time(job: Job) -> float:
    return _trainer.images_per_second(job)
