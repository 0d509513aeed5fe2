"""Training and scoring networks on one device."""

import time
from dataclasses import replace
from functools import cached_property
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.batches import Resident
from nas.data.dataset import Dataset
from nas.network.plain import Network, build
from nas.training.devices import training_dtype
from nas.training.graphs import EAGER_STEPS, GraphedStep
from nas.training.initialization import start_near_linear
from nas.training.job import Job, Outcome
from nas.training.step import Step


class Trainer:
    """Holds a data set on a device and runs one job after another on it."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        self._dataset = dataset
        self._device = device
        self._dtype = training_dtype(device)
        self._train, self._val = self._resident("train"), self._resident("val")

    def run(self, job: Job) -> tuple[Outcome, Network]:
        start = time.perf_counter()
        network, step = self.prepare(job)
        for _ in range(step.count):
            step()
        logits = predict(network, self._val)
        if not logits.isfinite().all():
            return Outcome(time.perf_counter() - start, failure="the loss diverged"), network
        hits = ""
        if job.test:
            correct = predict(network, self._test).argmax(1) == self._test.labels
            hits = "".join(map(str, correct.int().tolist()))
        outcome = Outcome(
            val_accuracy=int((logits.argmax(1) == self._val.labels).sum()) / len(self._val),
            val_loss=float(functional.cross_entropy(logits, self._val.labels)),
            test_hits=hits,
            seconds=time.perf_counter() - start,
        )
        return outcome, network

    def images_per_second(self, job: Job) -> float:
        """Time about half a second of the job's steps."""
        _, step = self.prepare(replace(job, images=100 * job.recipe.batch_size))
        settling = EAGER_STEPS + 1 if isinstance(step, GraphedStep) else 1
        times: list[float] = []
        while len(times) < step.count and sum(times[settling:]) < 0.5:
            start = time.perf_counter()
            step()
            torch.get_device_module(self._device).synchronize()
            times.append(time.perf_counter() - start)
        return job.recipe.batch_size / median(times[settling:])

    def prepare(self, job: Job) -> tuple[Network, Step | GraphedStep]:
        torch.default_generator.manual_seed(job.seed)
        network = build(job.architecture)
        if job.recipe.start == "linear":
            start_near_linear(network)
        network.to(self._device)
        step = Step(network, job, self._train, self._dtype)
        return network, GraphedStep(step) if self._device.type == "cuda" else step

    @cached_property
    def _test(self) -> Resident:
        return self._resident("test")

    def _resident(self, split: str) -> Resident:
        return Resident(self._dataset.split(split), self._dataset.preprocessing, self._device)


@torch.inference_mode()
def predict(network: Network, images: Resident) -> Tensor:
    """The logits of the plain module in fp32: exactly what an export will compute."""
    network.eval()
    pixels_per_batch = 2**17 if images.labels.is_cpu else 2**22
    batch_size = max(8, pixels_per_batch // images.size**2)
    return torch.cat([network(batch) for batch in images.in_order(batch_size)])
