"""A live line of progress, and the estimate of time behind it."""

import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from nas.data.dataset import Dataset
from nas.training.job import Job

_SCORING_COST = 0.3  # of an image, relative to training on it
_FIXED_SHARE = 0.35  # of the time of a step, which a network of no FLOPs would still take
_SETUP_SECONDS = 0.3
_PRIOR_SECONDS = 10  # how much the first estimate of speed counts against what is measured later
_LOG_INTERVAL = 20
_WIDTH = 78


class Progress:
    """Counts work in training images. Without a terminal it prints a line now and then."""

    def __init__(
        self, images_per_second: float, dataset: Dataset, workers: int, budget: int
    ) -> None:
        """`images_per_second` is the speed of all workers on a network that fills the budget."""
        self._budget = budget
        self.detail = ""
        self._val, self._test = (len(dataset.split(name).labels) for name in ("val", "test"))
        self._workers = workers
        self._setup_images = _SETUP_SECONDS * images_per_second / workers
        self._work_done = images_per_second * _PRIOR_SECONDS
        self._seconds = float(_PRIOR_SECONDS)
        self._label, self._left, self._later = "", 0.0, 0.0
        self._finished = 0
        self.deadline = math.inf
        self._started = self._advanced = time.monotonic()
        self._shown = -math.inf

    def work(self, images: int, flops: float, *, test: bool = False) -> float:
        """The work of one training, with its set-up and scoring."""
        handled = images + self._setup_images + _SCORING_COST * (self._val + self._test * test)
        return handled * (_FIXED_SHARE + (1 - _FIXED_SHARE) * flops / self._budget)

    def seconds_for(self, work: float) -> float:
        return work * self._seconds / self._work_done

    @contextmanager
    def phase(self, label: str, work: float, later: float) -> Iterator[None]:
        """`later` is the work of the phases after this one."""
        self._label, self._left, self._later = label, work, later
        self.detail, self._finished, self._shown = "", 0, -math.inf
        self._advanced = time.monotonic()
        self.deadline = math.inf
        try:
            yield
        finally:
            if sys.stderr.isatty():
                print(f"\r{'':{_WIDTH}}\r", end="", file=sys.stderr, flush=True)

    def advance(self, job: Job, seconds: float | None) -> None:
        """Count a job as done. Without `seconds`, it came from the store."""
        work = self.work(job.images, job.design.mean_flops, test=job.test)
        if seconds is not None:
            self._work_done += work
            self._seconds += seconds / self._workers
        self.skip(work)

    def skip(self, work: float) -> None:
        self._left = max(0, self._left - work)
        self._finished += 1
        self._advanced = time.monotonic()

    def show(self) -> None:
        now, live = time.monotonic(), sys.stderr.isatty()
        if not live and now - self._shown < _LOG_INTERVAL:
            return
        self._shown = now
        phase_end = min(self._advanced + self.seconds_for(self._left), self.deadline)
        left = max(1, phase_end - now) + self.seconds_for(self._later)
        line = (
            f"[{format_duration(now - self._started)}] {self._label}: "
            f"{self.detail or f'{self._finished} done'}, about {format_duration(left)} to go"
        )
        print(f"\r{line:{_WIDTH}}" if live else line, end="" if live else "\n", file=sys.stderr)


def format_duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
