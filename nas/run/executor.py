"""Getting jobs done: from the store if they ever were, by a worker otherwise."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Protocol

from nas.errors import UserError
from nas.files import write_whole
from nas.run.progress import Phase, Progress, Speed
from nas.run.setup import Setup
from nas.training.job import DIVERGED, SCRATCH, Job, Outcome, Trained
from nas.training.store import Store


class Workers(Protocol):
    """Where jobs are trained. They put each finished training into the store themselves."""

    @property
    def count(self) -> int: ...

    @property
    def hardware(self) -> str: ...

    def images_per_second(self, job: Job) -> float | None: ...

    def start(self, job: Job) -> None: ...

    def wait(
        self, seconds: float, pulse: Callable[[Job, float], None]
    ) -> list[tuple[Job, Outcome]]:
        """The jobs that have ended. `pulse` may be told what share of a job is done."""


class JobRunner(ABC):
    """Has whole lists of jobs done, for real by an `Executor` or on paper by a `Rehearsal`."""

    store: Store

    @abstractmethod
    def run_all(self, jobs: Iterable[Job]) -> dict[str, Outcome]:
        """Outcomes by job key. Equal jobs run once."""

    def trainings(self, groups: Iterable[list[Job]]) -> list[list[Trained]]:
        """Run all groups' jobs together, and hand them back group by group."""
        groups = list(groups)
        outcomes = self.run_all(job for jobs in groups for job in jobs)

        def ended(job: Job) -> Trained:
            outcome = outcomes[job.key]
            return Trained(job, outcome, self.store.trained_architecture(job, outcome))

        return [list(map(ended, jobs)) for jobs in groups]

    def best_of(self, choices: Iterable[list[Job]]) -> list[Job | str]:
        """From each list, the job with the best validation score, or why that is not known.

        A list of one leaves nothing to choose, and so nothing to train.
        """
        choices = list(choices)
        outcomes = self.run_all(job for jobs in choices if len(jobs) > 1 for job in jobs)

        def best(jobs: list[Job]) -> Job | str:
            if len(jobs) == 1:
                return jobs[0]
            failures = [failure for job in jobs if (failure := outcomes[job.key].failure)]
            # A job that a fault of the machine stopped might have been the best.
            faults = [failure for failure in failures if failure != DIVERGED]
            if faults or len(failures) == len(jobs):
                return next(iter(faults or failures), "")
            trained = (job for job in jobs if not outcomes[job.key].failure)
            return max(trained, key=lambda job: outcomes[job.key].val_accuracy)

        return list(map(best, choices))


class Rehearsal(JobRunner):
    """Trains nothing, and notes the jobs that it would have had to train."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.jobs: dict[str, Job] = {}

    def run_all(self, jobs: Iterable[Job]) -> dict[str, Outcome]:
        stored = {job.key: (job, self.store.get(job)) for job in jobs}
        self.jobs |= {key: job for key, (job, outcome) in stored.items() if outcome is None}
        return {key: outcome or Outcome(0) for key, (_, outcome) in stored.items()}


class Executor(JobRunner):
    """Gets a job what it needs, has it trained once, tells the time, and keeps or drops weights."""

    def __init__(self, setup: Setup, store: Store, workers: Workers) -> None:
        self._setup, self.store, self._workers = setup, store, workers
        self._running = 0
        self._ended: list[tuple[Job, Outcome]] = []
        self._unavailable: dict[str, str] = {}
        """Why a start's weights could not be had, by their name."""
        self.progress = Progress(Speed(setup))

    @property
    def hardware(self) -> str:
        return self._workers.hardware

    def prepare(self, typical: Job) -> None:
        """Call first, with a job like those to come. Its start is fetched, and its speed timed."""
        self._fetch(typical, self._setup.weights)
        if speed := self._workers.images_per_second(typical):
            self.progress = Progress(Speed(self._setup, (typical, speed)))

    def expect(self, label: str, jobs: Iterable[Job] | None, minutes: float | None = None) -> Phase:
        """A phase to come, which ends when these jobs have, or after `minutes`. None is endless."""
        return self.progress.expect(label, jobs, math.inf if minutes is None else 60 * minutes)

    def rehearse(self, study: Callable[[JobRunner], object]) -> list[Job]:
        """The jobs that `study` would have trained, if it were given this executor."""
        rehearsal = Rehearsal(self.store)
        study(rehearsal)
        return list(rehearsal.jobs.values())

    def seconds_for(self, jobs: Iterable[Job]) -> float:
        """With all workers busy."""
        speed = self.progress.speed
        return speed.seconds_for(sum(map(speed.work, jobs)))

    @property
    def pending(self) -> int:
        return self._running + len(self._ended)

    @property
    def has_room(self) -> bool:
        return self.pending < self._workers.count

    def start(self, job: Job, *, for_weights: bool = False) -> None:
        """`for_weights` also trains a stored job again, if its weights are no longer there."""
        outcome = self.store.get(job)
        if for_weights and not self.store.weights(job).exists():
            outcome = None
        if outcome is None and (problem := self._lack(job)):
            outcome = Outcome(0, problem)
        if outcome is None:
            self._workers.start(job)
            self._running += 1
        else:
            self._ended.append((job, outcome))

    def finished(self) -> list[tuple[Job, Outcome]]:
        """Wait until a job has ended, or the number of workers has changed."""
        ended, self._ended = self._ended, []
        count = self._workers.count
        while not ended and self._workers.count == count:
            self.progress.show()
            ended = self._workers.wait(1, self.progress.partway)
            self._running -= len(ended)
            for job, outcome in ended:
                self.progress.done(job, outcome.seconds)
        return ended

    def run_all(self, jobs: Iterable[Job], *, for_weights: bool = False) -> dict[str, Outcome]:
        # Of equal jobs, the one that keeps its weights comes last, and so stands for all.
        distinct = {job.key: job for job in sorted(jobs, key=lambda job: job.keep_weights)}
        # Slow ones first, so that the workers finish together.
        queue = sorted(distinct.values(), key=self.progress.speed.work)
        outcomes: dict[str, Outcome] = {}
        while queue or self.pending:
            while queue and self.has_room:
                self.start(queue.pop(), for_weights=for_weights)
            outcomes |= {job.key: outcome for job, outcome in self.finished()}
        return outcomes

    def restore_weights(self, jobs: Iterable[Job]) -> None:
        """Train again those of these finished jobs whose weights are no longer there."""
        for outcome in self.run_all(jobs, for_weights=True).values():
            if outcome.failure:
                raise UserError(f"restoring the weights of an export failed: {outcome.failure}")

    def keep_only_weights_of(self, jobs: Iterable[Job]) -> None:
        """Call when all training is over. Other weights and all checkpoints are deleted."""
        jobs = list(jobs)
        self.restore_weights(jobs)
        self.store.keep_only_weights_of(jobs)

    def drop_weights_of(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self.store.weights(job).unlink(missing_ok=True)

    def _lack(self, job: Job) -> str | None:
        """Why the job cannot start, if the weights that it starts from cannot be had."""
        name = job.architecture.parent
        if name not in self._unavailable:
            try:
                self._fetch(job, None)
            except UserError as error:
                # That option stands in for the download of the run's own family only.
                self._unavailable[name] = str(error).partition("; weights=")[0]
        return self._unavailable.get(name)

    def _fetch(self, job: Job, file: str | None) -> None:
        """Put the weights that a job starts from into the run, so that no worker needs the hub."""
        path = self.store.start(job)
        if job.init == SCRATCH or (path.exists() and not file):
            return
        from nas.network.pretrained import adapted

        scale = self._setup.dataset.preprocessing
        weights = adapted(job.architecture, scale.mean, scale.std, file)
        if not path.exists():
            write_whole(path, weights)
        elif path.read_bytes() != weights:
            raise UserError(f"run={self.store.run} was started from other weights than {file}")
