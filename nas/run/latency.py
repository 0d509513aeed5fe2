"""Measured latencies, kept with the run."""

import json
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from nas.errors import UserError
from nas.files import write_json
from search_spaces import AnyArchitecture

_TIMINGS = 5


class Latencies:
    """Milliseconds by fingerprint. Measure only while nothing trains on this machine."""

    def __init__(self, run: Path) -> None:
        import torch

        self._path, self._cpu = run / "latency.json", torch.cpu.get_capabilities().get("cpu_name")
        self.known: dict[str, float] = {}
        self._is_kept = False
        with suppress(FileNotFoundError, NotADirectoryError, ValueError):  # they are measured again
            stored = json.loads(self._path.read_bytes())
            self.known = stored["milliseconds"] if stored["cpu"] == self._cpu else {}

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

    def complaint(self, architecture: AnyArchitecture, limit: float | None) -> UserError | None:
        """The error for a trained network that is over the limit in each of a few timings."""
        for attempt in range(_TIMINGS):
            if attempt:
                del self.known[architecture.fingerprint]
            if limit is None or self.of(architecture) <= limit:  # noise only ever adds time
                return None
        return UserError(
            f"the exported network takes {self.of(architecture):.3g} ms, which is over "
            f"budget.latency_ms={limit:g}; if this machine was busy, repeat the command"
        )
