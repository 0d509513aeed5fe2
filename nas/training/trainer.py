"""Training and scoring networks on one device."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from statistics import median

import torch
from safetensors.torch import load, save

from nas.data.batches import Split
from nas.data.dataset import Dataset
from nas.network.plain import Network
from nas.training.checkpoints import load_checkpoint, save_checkpoint
from nas.training.devices import room_for_images, training_dtype
from nas.training.graphs import EAGER_STEPS, GraphedStep
from nas.training.initialization import initialized
from nas.training.job import DIVERGED, SCRATCH, Job, Outcome
from nas.training.parallel import average, from_first, rank, world_size
from nas.training.parents import Parents
from nas.training.scoring import Scores, predict
from nas.training.step import Step
from nas.training.store import Store

CURVE_POINTS = 20
_STEPS_BETWEEN_CHECKS = 100

Pulse = Callable[[float], object]
"""Called all through a training, with the share of its steps that is done."""


class Trainer:
    """Holds a data set on a device and runs one job after another on it."""

    def __init__(
        self, dataset: Dataset, device: torch.device, store: Store, checkpoint_seconds: float
    ) -> None:
        if device.type == "cuda":
            torch.cuda.set_device(device.index or 0)
        self._dataset, self._device, self._store = dataset, device, store
        self._checkpoint_seconds = checkpoint_seconds
        self._dtype = training_dtype(device)
        self._train, self._val = self._split("train"), self._split("val")
        self._parents = Parents(store, self._train, self._dtype)

    def run(self, job: Job, pulse: Pulse = lambda _: None) -> Outcome | None:
        """Train, from a checkpoint if there is one, then score and store.

        Of several data-parallel processes, only the first scores and returns the outcome.
        """
        start = time.perf_counter()
        network, step, advance = self.prepare(job)
        checkpoint, saved = self._store.checkpoint(job), time.monotonic()
        if checkpoint.exists():
            start -= load_checkpoint(step, checkpoint)
        if rank() > 0:
            torch.manual_seed(hash((job.seed, rank(), step.taken)))  # other units drop out
        while step.taken < step.count:
            advance()
            pulse(step.taken / step.count)
            if step.taken % _STEPS_BETWEEN_CHECKS == 0 and not network.head.bias.isfinite().all():
                break
            if time.monotonic() - saved > self._checkpoint_seconds and rank() == 0:
                save_checkpoint(step, checkpoint, time.perf_counter() - start)
                saved = time.monotonic()
        average([step.losses, *(b for b in network.buffers() if b.is_floating_point())])
        if rank() > 0:
            return None

        outcome = self._score(network, job, lambda: pulse(1))
        stretches = step.losses.cpu().tensor_split(min(CURVE_POINTS, step.count))
        curve = [
            round(float(losses[losses.isfinite()].mean().nan_to_num()), 4) for losses in stretches
        ]
        outcome = replace(
            outcome, seconds=time.perf_counter() - start, curve=[] if outcome.failure else curve
        )
        keep = job.keep_weights and not outcome.failure
        self._store.put(job, outcome, _weights(network) if keep else None)
        return outcome

    def images_per_second(self, job: Job) -> float:
        """Time about half a second of the job's steps."""
        job = replace(job, images=100 * job.recipe.batch_size, init=SCRATCH)
        _, step, advance = self.prepare(job)
        settling = EAGER_STEPS + 1 if isinstance(advance, GraphedStep) else 1
        times: list[float] = []
        while len(times) < step.count and sum(times[settling:]) < 0.5:
            start = time.perf_counter()
            advance()
            torch.get_device_module(self._device).synchronize()
            times.append(time.perf_counter() - start)
        return job.recipe.batch_size / median(times[settling:])

    def prepare(self, job: Job) -> tuple[Network, Step, Callable[[], None]]:
        """The network, its step, and the fastest way to take that step."""
        torch.manual_seed(job.seed)
        teacher = None
        if job.init == SCRATCH:
            network = initialized(job.architecture, job.recipe.start).to(self._device)
        else:
            network, teacher = self._parents.start(job)
            if world_size() > 1:  # rounding may have led each process to keep other channels
                network.load_state_dict(load(from_first(_weights(network))))
                for echo in teacher.echoes if teacher else ():
                    echo.channels.copy_(from_first(echo.channels.cpu()))
            torch.manual_seed(job.seed)  # whether or not that had to rank the channels first
        step = Step(network, job, self._train, self._dtype, teacher)
        graphed = self._device.type == "cuda" and world_size() == 1
        return network, step, GraphedStep(step) if graphed else step

    def _score(self, network: Network, job: Job, pulse: Callable[[], object]) -> Outcome:
        logits = predict(network, self._val, pulse)
        if not logits.isfinite().all():
            return Outcome(0, DIVERGED)
        val = Scores(logits, self._val.labels, job.balanced)
        outcome = Outcome(0, None, val.accuracy, val.loss)
        if not job.test:
            return outcome
        test = Scores(predict(network, self._test, pulse), self._test.labels, job.balanced)
        return replace(
            outcome,
            test_hits="".join(map(str, test.hits.int().tolist())),
            test_balanced=test.accuracy if job.balanced else None,
            test_top5=test.top5,
        )

    @cached_property
    def _test(self) -> Split:
        return self._split("test")

    def _split(self, name: str) -> Split:
        images = self._dataset.split(name)
        streams = images.pixels.nbytes > room_for_images(self._device)
        return Split(images, self._dataset.preprocessing, self._device, streams=streams)


def _weights(network: Network) -> bytes:
    # Training leaves the tensors as strided views of one buffer.
    return save(
        {
            name: tensor.to("cpu", memory_format=torch.contiguous_format, copy=True)
            for name, tensor in network.state_dict().items()
        }
    )
