"""Getting jobs done: from the store if they ever were, by a worker otherwise."""

from collections import deque
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Protocol

from nas.results.progress import Progress
from nas.results.store import Store
from nas.training.job import Job, Outcome


class Workers(Protocol):
    count: int

    def train(self, job: Job) -> Future[tuple[Outcome, bytes | None]]: ...


class Trainings:
    def __init__(self, store: Store, workers: Workers, progress: Progress | None = None) -> None:
        self._store, self._workers, self._progress = store, workers, progress
        self._running: dict[Future[tuple[Outcome, bytes | None]], Job] = {}
        self._ready: deque[tuple[Job, Outcome]] = deque()

    @property
    def pending(self) -> int:
        return len(self._running) + len(self._ready)

    @property
    def has_room(self) -> bool:
        return self.pending < self._workers.count

    def start(self, job: Job) -> None:
        if (outcome := self._store.get(job)) is not None:
            if self._progress:
                self._progress.advance(job, None)
            self._ready.append((job, outcome))
        else:
            self._running[self._workers.train(job)] = job

    def next_finished(self) -> tuple[Job, Outcome]:
        while not self._ready:
            done, _ = wait(self._running, timeout=1, return_when=FIRST_COMPLETED)
            for future in done:
                job = self._running.pop(future)
                outcome, weights = future.result()
                self._store.put(job, outcome, weights)
                if self._progress:
                    self._progress.advance(job, outcome.seconds)
                self._ready.append((job, outcome))
            if self._progress:
                self._progress.show()
        return self._ready.popleft()

    def run_all(self, jobs: Iterable[Job]) -> dict[str, Outcome]:
        """Outcomes by job key. Equal jobs run once."""
        distinct = {job.key: job for job in sorted(jobs, key=lambda job: job.keep_weights)}
        # Slow ones first, so that the workers finish together.
        queue = sorted(distinct.values(), key=lambda job: len(job.architecture.blocks))
        outcomes = {}
        while queue or self.pending:
            while queue and self.has_room:
                self.start(queue.pop())
            job, outcome = self.next_finished()
            outcomes[job.key] = outcome
        return outcomes
