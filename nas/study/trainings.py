"""Getting jobs done: from the store if they ever were, by a worker otherwise."""

import math
from collections.abc import Iterable
from typing import Protocol

from nas.errors import UserError
from nas.results.progress import Progress
from nas.training.job import DIVERGED, Job, Outcome
from nas.training.store import Store
from search_spaces import TimmModel


class Workers(Protocol):
    """They put each finished training into the store themselves."""

    @property
    def count(self) -> int: ...

    def start(self, job: Job) -> None: ...

    def wait(self, seconds: float) -> list[tuple[Job, Outcome]]: ...


class Trainings:
    def __init__(self, store: Store, workers: Workers, progress: Progress) -> None:
        self.store, self.progress, self._workers = store, progress, workers
        self._running = 0
        self._stored: list[tuple[Job, Outcome]] = []

    @property
    def pending(self) -> int:
        return self._running + len(self._stored)

    @property
    def has_room(self) -> bool:
        return self.pending < self._workers.count

    def start(self, job: Job) -> None:
        if (outcome := self.store.get(job)) is not None:
            self.progress.advance(job, None)
            self._stored.append((job, outcome))
        else:
            self._train(job)

    def finished(self) -> list[tuple[Job, Outcome]]:
        """Wait until a job has ended, or the number of workers has changed."""
        ended, self._stored = self._stored, []
        count = self._workers.count
        while not ended and self._workers.count == count:
            self.progress.show()
            ended = self._workers.wait(1)
            self._running -= len(ended)
            for job, outcome in ended:
                self.progress.advance(job, outcome.seconds or None)
        return ended

    def run_all(self, jobs: Iterable[Job], *, for_weights: bool = False) -> dict[str, Outcome]:
        """Outcomes by job key. Equal jobs run once.

        `for_weights` also runs a stored job again if its weights are no longer there.
        """
        distinct = {job.key: job for job in sorted(jobs, key=lambda job: job.keep_weights)}
        # Slow ones first, so that the workers finish together.
        queue = sorted(distinct.values(), key=_slowness)
        outcomes: dict[str, Outcome] = {}
        while queue or self.pending:
            while queue and self.has_room:
                lacks_weights = for_weights and not self.store.weights(queue[-1]).exists()
                (self._train if lacks_weights else self.start)(queue.pop())
            outcomes |= {job.key: outcome for job, outcome in self.finished()}
        return outcomes

    def restore_weights(self, jobs: Iterable[Job]) -> None:
        """Train again those of these finished jobs whose weights are no longer there."""
        for outcome in self.run_all(jobs, for_weights=True).values():
            if outcome.failure:
                raise UserError(f"restoring the weights of an export failed: {outcome.failure}")

    def best_of(self, choices: Iterable[list[Job]]) -> list[Job | str]:
        """From each list, the job with the best validation score, or why that is not known."""
        choices = list(choices)
        outcomes = self.run_all(job for jobs in choices if len(jobs) > 1 for job in jobs)

        def best(jobs: list[Job]) -> Job | str:
            if len(jobs) == 1:
                return jobs[0]
            failures = [failure for job in jobs if (failure := outcomes[job.key].failure)]
            # A job that a fault of the machine stopped might have been the best.
            faults = [failure for failure in failures if failure != DIVERGED]
            if faults or len(failures) == len(jobs):
                return "".join((faults or failures)[:1])
            trained = (job for job in jobs if not outcomes[job.key].failure)
            return max(trained, key=lambda job: outcomes[job.key].val_accuracy)

        return list(map(best, choices))

    def _train(self, job: Job) -> None:
        self._workers.start(job)
        self._running += 1


def _slowness(job: Job) -> float:
    return math.inf if isinstance(job.architecture, TimmModel) else len(job.architecture.blocks)
