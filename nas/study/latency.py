"""Measured latencies, kept with the run, and networks fitted to a limit on them."""

import json
import math
from collections.abc import Iterable
from pathlib import Path

from nas.errors import UserError
from nas.files import write_json
from nas.starts.limits import quick_latency
from search_spaces import AnyArchitecture, Budget, Space, Task, cost
from search_spaces.assembly import fit_knobs
from search_spaces.baselines import rescalings

_ANY_FLOPS = 10**15
_CONFIRMATIONS = 4


class Latencies:
    """Milliseconds by fingerprint. Measure only while nothing trains on this machine."""

    def __init__(self, run: Path) -> None:
        import torch

        self._path, self._cpu = run / "latency.json", torch.cpu.get_capabilities().get("cpu_name")
        self.known: dict[str, float] = {}
        self._is_kept = False
        if (
            self._path.exists()
            and (stored := json.loads(self._path.read_bytes()))["cpu"] == self._cpu
        ):
            self.known = stored["milliseconds"]

    def keep(self) -> None:
        """Store them in the run from now on. Call once its folder is open."""
        self._is_kept = True
        if self.known:
            write_json(self._path, {"cpu": self._cpu, "milliseconds": self.known})

    def measure(self, architectures: Iterable[AnyArchitecture]) -> None:
        new = {a.fingerprint: a for a in architectures if a.fingerprint not in self.known}
        if new:
            from nas.exports.latency import measure

            measured = zip(new, measure(list(new.values())), strict=True)
            self.known |= {key: time for key, time in measured if time is not None}
            if self._is_kept:
                self.keep()

    def of(self, architecture: AnyArchitecture) -> float:
        """Infinite for a timm model that cannot be measured."""
        self.measure([architecture])
        return self.known.get(architecture.fingerprint, math.inf)

    def confirm(self, architecture: AnyArchitecture, limit: float) -> bool:
        """Whether it is within the limit in any of a few timings, since noise only adds time."""
        for _ in range(_CONFIRMATIONS):
            if self.of(architecture) <= limit:
                return True
            self.known.pop(architecture.fingerprint, None)
        return self.of(architecture) <= limit


def flops_within_latency(space: Space, task: Task, limit: float, params: int | None) -> int:
    """The FLOPs that the limit allows a shallow network, which gets through them fastest."""
    *_, shallowest = rescalings(space, task)
    knobs, budget = shallowest.knobs(task.size), Budget(_ANY_FLOPS, params)
    if not (widest := fit_knobs(knobs, task, budget, lambda a: quick_latency(a) <= limit)):
        raise UserError(
            f"budget.latency_ms={limit:g} is out of reach: on this machine even {shallowest}, at "
            "its narrowest, is slower; raise it, or lower data.size"
        )
    return int(float(f"{cost(widest).flops:.2g}"))
