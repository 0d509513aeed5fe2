"""Training and scoring networks on one device."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from statistics import median
from typing import cast

import torch
from safetensors.torch import load_file, save

from nas.data.batches import Split
from nas.data.dataset import Dataset
from nas.network.plain import Network
from nas.training.checkpoints import Checkpoint, standalone
from nas.training.devices import room_for_images, training_dtype
from nas.training.graphs import EAGER_STEPS, GraphedStep
from nas.training.initialization import adopt_statistics, inheriting, initialized
from nas.training.interruptions import HeldSignals
from nas.training.job import DIVERGED, SCRATCH, Job, Narrowed, Outcome
from nas.training.narrowing.schedule import Stop
from nas.training.parallel import average, rank
from nas.training.scoring import Scores, accuracy_so_far, predict, validation_steps
from nas.training.store import Store
from nas.training.training import Training
from search_spaces import Architecture

CURVE_POINTS = 20
_STEPS_BETWEEN_CHECKS = 100
_FEWEST_SAMPLED, _MOST_SAMPLED, _SAMPLED_PIXELS = 16, 128, 2**21  # for a start's statistics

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

    def run(self, job: Job, pulse: Pulse = lambda _: None) -> Outcome | None:
        """Train, from a checkpoint if there is one, then score and store.

        Of several data-parallel processes, only the first scores and returns the outcome.
        """
        training = self.begin(job, Checkpoint.read(self._store.checkpoint(job)))
        with HeldSignals(partial(self._save, job, training)) as signals:
            self._complete(job, training, pulse, signals)
            return self._conclude(job, training, pulse, signals)

    def _conclude(
        self, job: Job, training: Training, pulse: Pulse, signals: HeldSignals
    ) -> Outcome | None:
        network, losses = training.network, training.step.losses
        average([losses, *(b for b in network.buffers() if b.is_floating_point())])
        if rank() > 0:
            return None

        def between_batches() -> None:
            pulse(1)
            signals.obey()

        outcome = self._score(network, job, between_batches)
        if not outcome.failure:
            outcome = replace(outcome, curve=_curve(losses), val_curve=training.val_curve)
        if job.narrowing and not outcome.failure:
            self._store.put_architecture(network.architecture)
            images = training.step.count * job.recipe.batch_size
            narrowed = Narrowed(network.architecture.fingerprint, training.origins, images)
            outcome = replace(outcome, narrowed=narrowed)
        outcome = replace(outcome, seconds=training.seconds)
        keep = job.keep_weights and not outcome.failure
        self._store.put(job, outcome, _weights(network) if keep else None)
        return outcome

    def images_per_second(self, job: Job) -> float:
        """Time about half a second of the job's steps."""
        job = replace(job, images=100 * job.recipe.batch_size, init=SCRATCH, narrowing=None)
        training = self.begin(job)
        settling = EAGER_STEPS + 1 if isinstance(training.take_step, GraphedStep) else 1
        times: list[float] = []
        while not training.is_done and sum(times[settling:]) < 0.5:
            start = time.perf_counter()
            training.advance()
            torch.get_device_module(self._device).synchronize()
            times.append(time.perf_counter() - start)
        return job.recipe.batch_size / median(times[settling:])

    def begin(self, job: Job, checkpoint: Checkpoint | None = None) -> Training:
        torch.manual_seed(job.seed)
        start = checkpoint or self._starting_network(job)
        return Training(job, start, self._train, self._dtype, _latencies)

    def _starting_network(self, job: Job) -> Network:
        if job.init == SCRATCH:
            return initialized(job.architecture, job.recipe.start)
        network = inheriting(job.architecture, load_file(self._store.start(job)))
        count = min(_MOST_SAMPLED, max(_FEWEST_SAMPLED, _SAMPLED_PIXELS // self._train.size**2))
        adopt_statistics(network.to(self._device), self._train.sample(count))
        return network

    def _complete(self, job: Job, training: Training, pulse: Pulse, signals: HeldSignals) -> None:
        """Also leaves a checkpoint for each of the job's offshoots, where that leaves this one."""
        saved = time.monotonic()
        while not training.is_done:
            stop, step = training.advance(), training.step
            pulse(step.taken / step.count)
            is_checked = stop or step.taken % _STEPS_BETWEEN_CHECKS == 0
            if is_checked and not training.network.head.bias.isfinite().all():
                return
            if job.watch_validation and not stop and rank() == 0:
                self._watch_validation(job, training, pulse)
            if stop and (offshoot := _offshoot_at(job, stop)):
                self._save(offshoot, training)
            if time.monotonic() - saved > self._checkpoint_seconds:
                self._save(job, training)
                saved = time.monotonic()
            signals.obey(together=True)

    def _save(self, job: Job, training: Training) -> None:
        if rank() == 0:
            training.checkpoint().write(self._store.checkpoint(job))

    def _watch_validation(self, job: Job, training: Training, pulse: Pulse) -> None:
        step, batch_size = training.step, job.recipe.batch_size
        if step.taken in validation_steps(step.count, batch_size, len(self._val)):
            score = accuracy_so_far(
                training.network, self._val, job.balanced, lambda: pulse(step.taken / step.count)
            )
            training.val_curve.append((step.taken * batch_size, score))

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
            test_answers=test.answers,
            test_confidences=test.confidences,
        )

    @cached_property
    def _test(self) -> Split:
        return self._split("test")

    def _split(self, name: str) -> Split:
        images = self._dataset.split(name)
        streams = images.pixels.nbytes > room_for_images(self._device)
        return Split(images, self._dataset.preprocessing, self._device, streams=streams)


def _offshoot_at(job: Job, stop: Stop) -> Job | None:
    """The job that leaves this one at this stop, if any does."""
    for offshoot in job.offshoots:
        if offshoot.narrowing and stop.limits == {"flops": offshoot.narrowing.leave_at}:
            return offshoot
    return None


def _weights(network: Network) -> bytes:
    return save(standalone(network.state_dict()))


def _curve(losses: torch.Tensor) -> list[float]:
    stretches = losses.cpu().tensor_split(min(CURVE_POINTS, len(losses)))
    return [round(float(each[each.isfinite()].mean().nan_to_num()), 4) for each in stretches]


def _latencies(architectures: Sequence[Architecture]) -> list[float]:
    from nas.exports.latency import measure  # few trainings need ONNX

    return cast(list[float], measure(architectures))  # only a timm model can fail
