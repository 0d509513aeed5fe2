"""Estimates of how long jobs take, and the line of progress that shows them."""

import math
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass

from nas.durations import format_duration
from nas.run.setup import Setup
from nas.training.job import Design, Job

_SCORING_COST = 0.3  # of an image, relative to training on it
_SETUP_SECONDS, _SETUP_IMAGES = 0.3, 100  # of a training and of each stop; the latter if untimed
_PRIOR_SECONDS = 10  # how much the first estimate of speed counts against what is measured later
_FEWEST_SECONDS = 3  # of measurements, before any estimate
_LOG_INTERVAL, _LIVE_INTERVAL = 20, 0.5
_WIDTH = 78


class Speed:
    """Turns jobs into work, counted in FLOPs, and work into seconds."""

    def __init__(self, setup: Setup, timed: tuple[Job, float] | None = None) -> None:
        """`timed` is a job, with the images a second that all workers together would train."""
        splits = (setup.dataset.split(name) for name in ("val", "test"))
        self._val, self._test = (len(split.labels) for split in splits)
        self._workers = len(setup.workplace.devices)
        self._overhead = setup.defaults.step_overhead / setup.recipe.batch_size
        self._setup_images, self._seconds, self._work_done = float(_SETUP_IMAGES), 0.0, 0.0
        if timed:
            job, images_per_second = timed
            self._setup_images = _SETUP_SECONDS * images_per_second / self._workers
            self._seconds = _PRIOR_SECONDS
            one_image = self._of_an_image(Design(job.architecture))
            self._work_done = _PRIOR_SECONDS * images_per_second * one_image

    @property
    def is_known(self) -> bool:
        return self._work_done > 0 and self._seconds >= _FEWEST_SECONDS

    def work(self, job: Job, share: float | None = None) -> float:
        """That of a job with its set-up and scoring, or that of the first `share` of its steps."""
        design = job.design
        if share is not None:
            images = share * job.images + self._setup_images * job.stops_within(share)
            return images * self._of_an_image(design, share)
        scored = self._val + (self._test if job.test else 0)
        images = job.images + self._setup_images * (1 + job.stops_within(1))
        return (images + _SCORING_COST * scored) * self._of_an_image(design)

    def seconds_for(self, work: float) -> float:
        return work * self._seconds / self._work_done if self.is_known else 0.0

    def observe(self, work: float, seconds: float) -> None:
        """One worker has done this work in this time."""
        self._work_done += work
        self._seconds += seconds / self._workers

    def _of_an_image(self, design: Design, share: float = 1) -> float:
        return design.mean_flops(share) + self._overhead


@dataclass
class Phase:
    """A stretch of a command under one label. Enter it while its jobs run."""

    progress: Progress
    label: str
    work_left: float
    most_seconds: float = math.inf

    @property
    def seconds_left(self) -> float:
        return min(self.progress.speed.seconds_for(self.work_left), self.most_seconds)

    def __str__(self) -> str:
        return f"about {format_duration(self.seconds_left)}"

    def __enter__(self) -> None:
        self.progress.begin(self)

    def __exit__(self, *_: object) -> None:
        self.progress.end(self)


class Progress:
    """A live line on a terminal. Anywhere else, a line now and then."""

    def __init__(self, speed: Speed) -> None:
        self.speed = speed
        self.detail = ""
        """Shown in the place of the count of finished jobs."""
        self._phases: list[Phase] = []
        self._current: Phase | None = None
        self._finished = 0
        self._started = self._advanced = self._begun = time.monotonic()
        self._shown = -math.inf
        self._partway: tuple[float, float] | None = None

    def expect(self, label: str, jobs: Iterable[Job] | None, most_seconds: float) -> Phase:
        work = math.inf if jobs is None else sum(map(self.speed.work, jobs))
        self._phases.append(Phase(self, label, work, most_seconds))
        return self._phases[-1]

    def begin(self, phase: Phase) -> None:
        self._current, self.detail, self._finished, self._shown = phase, "", 0, -math.inf
        self._advanced = self._begun = time.monotonic()

    def end(self, phase: Phase) -> None:
        self._phases.remove(phase)
        self._current = None
        if sys.stderr.isatty():
            print(f"\r{'':{_WIDTH}}\r", end="", file=sys.stderr, flush=True)

    def partway(self, job: Job, share: float) -> None:
        """The one job that is running has taken this share of its steps."""
        now, work = time.monotonic(), self.speed.work(job, share)
        work_before, time_before = self._partway or (0.0, None)
        if time_before is not None:  # its first report may include what a checkpoint had
            self.speed.observe(work - work_before, now - time_before)
        self._partway, self.detail = (work, now), f"{share:.0%}"
        self._count(work - work_before)
        self.show()

    def done(self, job: Job, seconds: float | None) -> None:
        """Count a job as done. Without `seconds`, nothing is learned from it about speed."""
        work, counted = self.speed.work(job), self._partway[0] if self._partway else 0.0
        if seconds and not self._partway:
            self.speed.observe(work, seconds)
        self._partway = None
        self._finished += 1
        self._count(work - counted)

    def show(self) -> None:
        now, is_live = time.monotonic(), sys.stderr.isatty()
        interval = _LIVE_INTERVAL if is_live else _LOG_INTERVAL
        if (phase := self._current) is None or now - self._shown < interval:
            return
        self._shown = now
        end = self._advanced + self.speed.seconds_for(phase.work_left)
        left = max(1, min(end, self._begun + phase.most_seconds) - now)
        left += sum(later.seconds_left for later in self._phases if later is not phase)
        detail = self.detail or (f"{self._finished} done" if self._finished else "starting")
        line = f"[{format_duration(now - self._started)}] {phase.label}: {detail}"
        if self.speed.is_known:
            line += f", about {format_duration(left)} to go"
        if is_live:
            print(f"\r{line:{_WIDTH}}", end="", file=sys.stderr, flush=True)
        else:
            print(line, file=sys.stderr, flush=True)

    def _count(self, work: float) -> None:
        if self._current:
            self._current.work_left = max(0, self._current.work_left - work)
        self._advanced = time.monotonic()
