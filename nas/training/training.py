"""One job under way: its network, its step, and the stops at which that network is narrowed."""

import time
from collections.abc import Callable

import torch

from nas.data.batches import Split
from nas.network.plain import Network
from nas.training.checkpoints import Checkpoint
from nas.training.graphs import GraphedStep
from nas.training.job import Job
from nas.training.narrowing.latency import LatencyModel, Meter, SteadyMeter
from nas.training.narrowing.narrower import Narrower
from nas.training.narrowing.schedule import COOL_DOWN, Stop
from nas.training.narrowing.weights import carried_over
from nas.training.parallel import from_first, rank, world_size
from nas.training.rates import cooled_down, rate_schedule
from nas.training.step import PROGRESS, State, Step
from search_spaces import Architecture
from search_spaces.channels import Channels


class Training:
    """Call `advance` until `is_done`. Each stop replaces `network` and `step`."""

    def __init__(
        self, job: Job, start: Network | Checkpoint, train: Split, dtype: torch.dtype, meter: Meter
    ) -> None:
        self._job, self._train, self._dtype = job, train, dtype
        saved = start if isinstance(start, Checkpoint) else None
        self._began = time.perf_counter() - (saved.seconds if saved else 0)
        self._stops_made = saved.stops_made if saved else 0
        self._schedule = rate_schedule(job, len(train))
        self._stops: list[Stop] = []
        self._latency: LatencyModel | None = None
        self.origins = saved.origins if saved else []
        """For each layer of a narrowed network, its path in the job's architecture."""
        self.val_curve = saved.val_curve if saved else []
        if job.narrowing:
            self._plan_stops(meter, saved)
        if isinstance(start, Checkpoint):
            self._take_up(Network(start.architecture), start.state)
        else:
            self._take_up(start, None)

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self._began

    @property
    def is_done(self) -> bool:
        return self.step.taken >= self.step.count and not self._stops_ahead

    def advance(self) -> Stop | None:
        """Take the next step, or else make the stop that is due and return it."""
        if self._stops_ahead and self.step.taken >= min(self._stops_ahead[0].step, self.step.count):
            return self._make_stop(self._stops_ahead[0])
        self.take_step()
        return None

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(
            self.network.architecture,
            self.step.state(),
            self.seconds,
            self._stops_made,
            self.origins,
            self._latency.rates if self._latency else [],
            self.val_curve,
        )

    @property
    def _stops_ahead(self) -> list[Stop]:
        return self._stops[self._stops_made :]

    def _plan_stops(self, meter: Meter, saved: Checkpoint | None) -> None:
        narrowing, tree = self._job.narrowing, self._job.architecture
        assert narrowing is not None and isinstance(tree, Architecture)
        self.origins = self.origins or [layer.path for layer in Channels(tree).layers]
        if narrowing.latency_ms:
            meter, rates = SteadyMeter(meter, tree), saved.latency_rates if saved else []
            if not rates and rank() == 0:
                rates = LatencyModel.fit(meter, tree).rates
            self._latency = LatencyModel(meter, from_first(rates))
        self._narrower = Narrower(narrowing, tree, self._job.steps, self._latency)
        self._stops = self._narrower.stops
        if narrowing.leave_at:
            steps = max(1, round(COOL_DOWN * self._job.steps))
            self._schedule = cooled_down(self._schedule, self._stops[-1].step, steps)

    def _take_up(self, network: Network, state: State | None) -> None:
        device = self._train.labels.device
        self.network = network.to(device)
        self.step = Step(
            self.network,
            self._job,
            self._train,
            self._dtype,
            schedule=self._schedule,
            will_narrow=bool(self._stops_ahead),
        )
        if state is not None:
            self.step.restore(state)
        is_graphed = device.type == "cuda" and world_size() == 1
        self.take_step: Callable[[], None] = GraphedStep(self.step) if is_graphed else self.step

    def _make_stop(self, stop: Stop) -> Stop:
        importance, state = self.step.importance, self.step.state()
        assert importance is not None
        channels, removal = importance.channels, None
        if rank() == 0:
            removal = self._narrower.removal(stop, channels, importance.worth())
        removal = from_first(removal)
        assert removal is not None
        tree, origins = channels.without(removal)

        narrowed = Channels(tree)
        progress = state.pop(PROGRESS)
        del progress["importance"]
        state = {kind: carried_over(own, narrowed.layers, origins) for kind, own in state.items()}
        starts = dict(zip((layer.path for layer in channels.layers), self.origins, strict=True))
        self.origins = [starts[origin.path] for origin in origins]
        self._stops_made += 1
        self._take_up(Network(tree), state | {PROGRESS: progress})
        return stop
