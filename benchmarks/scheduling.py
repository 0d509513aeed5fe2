"""How busy the coordinator keeps many workers, on a virtual clock.

    python benchmarks/scheduling.py [workers=64] [search.trials=2000] [other options of nas.search]

Every training is pretended and takes 60 s. The search loop, the sampler, the study and its files
are real, and the time that they take is charged to the clock.
"""

import heapq
import itertools
import math
import random
import subprocess
import sys
import tempfile
import time

import psutil
from harness import make_plan

from nas.run.executor import Executor
from nas.run.run import start_run
from nas.study.recording import Recorder
from nas.study.search import Search
from nas.training.job import Job, Outcome
from search_spaces import cost

SECONDS = 60
REPORT_EVERY = 250


class VirtualWorkers:
    def __init__(self, count: int) -> None:
        self.count, self._skipped, self._numbers = count, -time.monotonic(), itertools.count()
        self._running: list[tuple[float, int, Job]] = []
        self._trials: set[str] = set()
        self._starts: list[float] = []
        self._reported = 0.0

    @property
    def now(self) -> float:
        return time.monotonic() + self._skipped

    def start(self, job: Job) -> None:
        self._starts.append(self.now)
        heapq.heappush(self._running, (self.now + SECONDS, next(self._numbers), job))
        if job.architecture.fingerprint not in self._trials:
            self._trials.add(job.architecture.fingerprint)
            if len(self._trials) % REPORT_EVERY == 0:
                self._report()

    def wait(self, seconds: float, pulse: object) -> list[tuple[Job, Outcome]]:
        self._skipped += max(0, self._running[0][0] - self.now)
        ended = []
        while self._running and self._running[0][0] <= self.now:
            job = heapq.heappop(self._running)[2]
            ended.append((job, pretend(job)))
        return ended

    def _report(self) -> None:
        now = self.now

        def busy(since: float) -> float:
            worked = sum(
                max(0, min(start + SECONDS, now) - max(start, since)) for start in self._starts
            )
            return worked / (self.count * (now - since))

        print(
            f"{len(self._trials):>5} trials: {busy(0):.1%} busy so far, {busy(self._reported):.1%} "
            f"since the last line; {psutil.Process().memory_info().rss / 1e6:.0f} MB",
            flush=True,
        )
        self._reported = now


def pretend(job: Job) -> Outcome:
    flops, params = cost(job.architecture)
    score = 0.02 * math.log(flops * job.images) + 0.01 * math.log(params)
    score += random.Random(job.key).gauss(-0.002 * len(job.architecture.blocks), 0.005)
    return Outcome(SECONDS, None, score, 1 - score, curve=[1 - score] * 20)


def main() -> None:
    with tempfile.TemporaryDirectory() as run:
        plan = make_plan(defaults=["workers=64", "search.trials=2000", f"run={run}"])
        with start_run(plan.setup) as opened, opened.study(None) as study:
            workers = VirtualWorkers(len(plan.setup.workplace.devices))
            executor = Executor(plan.setup, opened.store, workers)
            Search(plan, study, executor, Recorder(opened, "virtual workers")).run()
        start = time.monotonic()
        subprocess.run([sys.executable, "-m", "nas.report", f"run={plan.setup.folder}"], check=True)
        megabytes = (plan.setup.folder / "report.html").stat().st_size / 1e6
        print(f"nas.report took {time.monotonic() - start:.1f} s and wrote {megabytes:.1f} MB")


if __name__ == "__main__":
    main()
