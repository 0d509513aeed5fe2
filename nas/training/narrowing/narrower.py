"""One training's way from its wide start down to its budget."""

from nas.training.narrowing.choosing import Chooser
from nas.training.narrowing.importance import Worth
from nas.training.narrowing.latency import LatencyModel
from nas.training.narrowing.prices import COUNTED
from nas.training.narrowing.schedule import Narrowing, Stop, stops
from search_spaces import Architecture, cost
from search_spaces.channels import Channels, Removal

_AIM, _LEEWAY = 0.97, 0.01  # of a limit on latency, which the next measurement must meet too
_TIMINGS = 10
_RUNTIME_BLOCK = 16  # ONNX Runtime takes as long for fewer channels as for the next multiple


class Narrower:
    """Knows when to stop the training, and what to remove then."""

    def __init__(
        self, narrowing: Narrowing, start: Architecture, steps: int, latency: LatencyModel | None
    ) -> None:
        self._evenly_from = Channels(start) if narrowing.widths == "even" else None
        self._latency = latency
        costs: dict[str, float] = cost(start)._asdict()
        if latency:
            costs["latency_ms"] = latency.of(start)
        self._halvings = narrowing.halvings(costs)
        self.stops = stops(narrowing, costs, steps)

    def removal(self, stop: Stop, channels: Channels, worth: Worth) -> Removal:
        prices = {name: COUNTED[name] for name in stop.limits if name in COUNTED}
        if self._latency and "latency_ms" in stop.limits:
            prices["latency_ms"] = self._latency.price
        chooser = Chooser(channels, worth, prices, self._evenly_from, self._halvings)
        if "latency_ms" not in prices:
            return chooser.within(stop.limits, fill=stop.is_budget)
        return self._timed(stop, channels, chooser)

    def _timed(self, stop: Stop, channels: Channels, chooser: Chooser) -> Removal:
        """The model only proposes: each proposal is timed, and the next makes up for its error."""
        assert self._latency is not None
        limit, model = stop.limits["latency_ms"], self._latency
        (now,) = model.meter([channels.tree])
        asked = _AIM * limit * model.of(channels.tree) / now
        tried: list[tuple[float, Removal]] = []
        while True:
            limits = stop.limits | {"latency_ms": asked}
            removal = chooser.within(limits, fill=stop.is_budget, multiple=_RUNTIME_BLOCK)
            if not stop.is_budget:
                return removal
            (measured,) = model.meter([channels.without(removal)[0]])
            tried.append((measured / limit, removal))
            fitting = [each for each in tried if each[0] <= _AIM + _LEEWAY]
            if fitting and (len(tried) >= _TIMINGS or abs(measured / limit - _AIM) <= _LEEWAY):
                return max(fitting, key=lambda each: each[0])[1]
            if len(tried) >= 3 * _TIMINGS:
                return removal
            asked *= _AIM * limit / measured
