"""Letting Ctrl-C and SIGTERM wait until a training can be saved."""

import signal
import threading
from collections.abc import Callable
from types import FrameType
from typing import Self

from nas.training.parallel import anywhere


class HeldSignals:
    """Within its block, those two signals take effect only at `obey`, which saves first.

    In the middle of a step, weights and optimizers do not agree. A second Ctrl-C does not wait.
    """

    def __init__(self, save: Callable[[], None]) -> None:
        self._save = save
        self._held: list[int] = []
        is_main = threading.current_thread() is threading.main_thread()
        handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
        self._handlers = {
            number: handler
            for number, handler in handlers.items()
            if is_main and handler not in (signal.SIG_IGN, None)
        }

    def __enter__(self) -> Self:
        for number in self._handlers:
            signal.signal(number, self._hold)
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        held, self._held = self._held, []
        if held:
            signal.raise_signal(held[0])

    def obey(self, *, together: bool = False) -> None:
        """Processes that share a training call this `together`, and so leave at the same step."""
        is_asked = bool(self._held)
        if anywhere(is_asked) if together else is_asked:
            self._save()
            self.__exit__()
            self.__enter__()  # the program's own handler has chosen to go on

    def _hold(self, number: int, _: FrameType | None) -> None:
        self._held.append(number)
        if self._held.count(signal.SIGINT) > 1:
            self.__exit__()
