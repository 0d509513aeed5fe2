"""Measured latencies, kept with the run, and networks fitted to a limit on them."""

import json
from collections.abc import Iterable
from pathlib import Path

from nas.errors import UserError
from nas.files import write_json
from search_spaces import AnyArchitecture, Architecture, Budget, Space, Task, cost
from search_spaces.assembly import fit_knobs
from search_spaces.baselines import rescalings

_ANY_FLOPS = 10**15


class Latencies:
    """Milliseconds by fingerprint. Measure only while nothing trains on this machine."""

    def __init__(self, run: Path) -> None:
        import torch

        self._path, self._cpu = run / "latency.json", torch.cpu.get_capabilities().get("cpu_name")
        self.known: dict[str, float] = {}
        if (
            self._path.exists()
            and (stored := json.loads(self._path.read_bytes()))["cpu"] == self._cpu
        ):
            self.known = stored["milliseconds"]

    def measure(self, architectures: Iterable[AnyArchitecture]) -> None:
        new = {a.fingerprint: a for a in architectures if a.fingerprint not in self.known}
        if new:
            from nas.exports.latency import measure

            measured = zip(new, measure(list(new.values())), strict=True)
            self.known |= {key: time for key, time in measured if time is not None}
            write_json(self._path, {"cpu": self._cpu, "milliseconds": self.known})

    def allows(self, architecture: Architecture, limit: float | None) -> bool:
        if limit is None:
            return True
        self.measure([architecture])
        return self.known[architecture.fingerprint] <= limit


def seems_fast_enough(architecture: Architecture, limit: float) -> bool:
    """By a quick measurement that tolerates busy cores."""
    from nas.exports.latency import estimate

    return estimate(architecture) <= limit


def flops_within_latency(space: Space, task: Task, limit: float, params: int | None) -> int:
    """The FLOPs that the limit allows a shallow network, which gets through them fastest."""
    *_, shallowest = rescalings(space, task)
    knobs, budget = shallowest.knobs(task.size), Budget(_ANY_FLOPS, params)
    if not (widest := fit_knobs(knobs, task, budget, lambda a: seems_fast_enough(a, limit))):
        raise UserError(
            f"budget.latency_ms={limit:g} is out of reach: on this machine even {shallowest}, at "
            "its narrowest, is slower; raise it, or lower data.size"
        )
    return int(float(f"{cost(widest).flops:.2g}"))
