"""Keeping workers alive and busy, whatever happens to them."""

import itertools
import secrets
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from nas.errors import UserError
from nas.training.job import Job, Outcome
from nas.workers.launcher import Launcher, Process
from nas.workers.mailbox import Mailbox, Message, Silence

_LOG = "faults.log"
_LEASE_RENEWAL = 5
_PAUSE_AFTER_REFUSAL = 120
_SAVING_SECONDS = 20  # schedulers kill half a minute after their SIGTERM
_FAILED_STARTS = 3  # for each worker, in a row


@dataclass(eq=False)
class _Attempt:
    """A job that waits or runs, with what its earlier failures have taught."""

    job: Job
    time_only: bool = False
    is_last: bool = False
    alone_on: _Slot | None = None


@dataclass(eq=False)
class _Worker:
    """A running process, and what it is doing."""

    process: Process
    mailbox: Mailbox
    silence: Silence = field(default_factory=Silence)
    is_ready: bool = False
    orders: int = 0
    attempt: _Attempt | None = None

    def is_training(self) -> bool:
        """By its last message. One that was only just given its job has nothing to lose."""
        return self.mailbox.read("status").get("state") == "working" and self.process.is_alive()


@dataclass(eq=False)
class _Slot:
    """A place on a device, which one worker after another fills."""

    device: str
    worker: _Worker | None = None
    failed_starts: float = 0


class Pool:
    """A job whose worker is lost gets a second attempt, and only then fails.

    If memory may have been the cause, it has its device to itself for that attempt. A worker that
    is asked to stop, as on pre-emption, uses up no attempt.
    """

    def __init__(self, launcher: Launcher, folder: Path, setup: Message, hang_seconds: float):
        self._launcher, self._folder, self._hang_seconds = launcher, folder, hang_seconds
        self._setup: Message = setup | {
            "threads": launcher.threads,
            "poll_seconds": launcher.poll_seconds,
        }
        self._slots = [_Slot(device) for device in launcher.devices]
        self._numbers = itertools.count()
        self._queue: deque[_Attempt] = deque()
        self._finished: list[tuple[Job, Outcome]] = []
        self._hardware, self._paused_until = "", 0.0

    @property
    def hardware(self) -> str:
        """Known once a worker has started."""
        count = len(self._slots)
        return f"{count} worker{'s' * (count > 1)} on {self._hardware}"

    @property
    def count(self) -> int:
        """How many jobs can run now. Workers that wait in a cluster's queue do not count."""
        return max(1, sum(worker.is_ready for worker in self._workers))

    def start(self, job: Job) -> None:
        self._queue.append(_Attempt(job))
        self._dispatch()

    def wait(self, seconds: float, pulse: object = None) -> list[tuple[Job, Outcome]]:
        """The jobs that have ended. Returns early if there are any, or if `count` changes.

        Jobs are reported whole, so `pulse` is never called.
        """
        count, deadline = self.count, time.monotonic() + seconds
        while True:
            for slot in list(self._slots):
                if slot.worker:
                    self._check(slot, slot.worker)
            self._dispatch()
            if self._finished or self.count != count or time.monotonic() > deadline:
                finished, self._finished = self._finished, []
                return finished
            time.sleep(self._launcher.poll_seconds)

    def images_per_second(self, job: Job) -> float:
        """The speed of all workers together, from a few steps of this job on one."""
        self._queue.append(_Attempt(job, time_only=True))
        while not (finished := self.wait(1)):
            pass
        ((_, outcome),) = finished
        if outcome.failure:
            raise UserError(f"a few steps of a typical training failed: {outcome.failure}")
        devices = [slot.device for slot in self._slots]
        # Workers on a CPU have cores of their own, while those on one GPU take turns.
        take_turns = self._launcher.shares_devices and devices[0] != "cpu"
        return len(set(devices) if take_turns else devices) * job.images / outcome.seconds

    def save_trainings(self) -> None:
        """Have each training under way leave a checkpoint, and wait a little for that."""
        busy = [w for w in self._workers if w.attempt and not w.attempt.time_only]
        for worker in busy:
            worker.mailbox.post("order", stop=True)
        deadline = time.monotonic() + _SAVING_SECONDS
        while any(worker.is_training() for worker in busy) and time.monotonic() < deadline:
            time.sleep(self._launcher.poll_seconds)

    def close(self) -> None:
        self._stop(self._slots)

    @property
    def _workers(self) -> list[_Worker]:
        return [slot.worker for slot in self._slots if slot.worker]

    def _dispatch(self) -> None:
        resting = self._make_room_for_lone_attempts()
        for slot in self._slots:
            if (
                slot.worker is None
                and slot not in resting
                and time.monotonic() > self._paused_until
            ):
                self._start_worker(slot)
        for slot in self._slots:
            if not (worker := slot.worker) or not worker.is_ready or worker.attempt:
                continue
            if own := [attempt for attempt in self._queue if attempt.alone_on is slot]:
                ready = [] if any(other.worker for other in self._neighbours(slot)) else own
            else:
                ready = [attempt for attempt in self._queue if attempt.alone_on is None]
            for attempt in ready[:1]:
                self._queue.remove(attempt)
                worker.attempt, worker.orders = attempt, worker.orders + 1
                order = {"job": attempt.job.to_dict(), "time_only": attempt.time_only}
                worker.mailbox.post("order", number=worker.orders, **order)

    def _start_worker(self, slot: _Slot) -> None:
        mailbox = Mailbox(self._folder / str(next(self._numbers)))
        mailbox.post("setup", **self._setup, device=slot.device)
        try:
            slot.worker = _Worker(self._launcher.start(mailbox.folder), mailbox)
        except UserError as refusal:
            if not (self._workers or self._hardware):
                raise
            # It has worked before, so this is a limit on jobs or a controller that restarts.
            self._paused_until = time.monotonic() + _PAUSE_AFTER_REFUSAL
            self._note(f"{refusal}; trying again in {_PAUSE_AFTER_REFUSAL} s")

    def _make_room_for_lone_attempts(self) -> set[_Slot]:
        """The slots that must stay empty. An idle worker would still hold its memory."""
        resting: set[_Slot] = set()
        for attempt in [*(w.attempt for w in self._workers if w.attempt), *self._queue]:
            if attempt.alone_on and attempt.alone_on not in resting:
                resting.update(self._neighbours(attempt.alone_on))
        self._stop([slot for slot in resting if slot.worker and not slot.worker.attempt])
        return resting

    def _neighbours(self, slot: _Slot) -> list[_Slot]:
        return [other for other in self._slots if other.device == slot.device and other is not slot]

    def _check(self, slot: _Slot, worker: _Worker) -> None:
        is_alive = worker.process.is_alive()  # before reading, so that no last message is missed
        status = worker.mailbox.read("status")
        state = status.get("state")
        if state == "ready":
            worker.is_ready, slot.failed_starts = True, 0
            self._hardware = status.get("hardware", self._hardware)
        if worker.attempt and status.get("number") == worker.orders:
            self._finished.append((worker.attempt.job, Outcome(**status["outcome"])))
            worker.attempt = None
        is_busy = worker.attempt or state == "starting"
        silent = worker.silence.seconds(status | {"orders": worker.orders})

        if state == "disk":
            raise OSError(status["reason"])
        if state == "stopped":
            self._lose(slot, worker, "a worker was asked to stop", counts=False)
        elif state == "capture":
            self._setup["graphs"] = False
            reason = f"{status['reason']}, so new workers train without graphs"
            self._lose(slot, worker, reason, status["trace"], counts=False)
        elif state in ("error", "memory"):
            self._lose(slot, worker, status["reason"], status["trace"], alone=state == "memory")
        elif not is_alive:
            # The system's answer to a lack of memory looks just like this.
            how, _, log = worker.process.last_words().partition("\n")
            counts = bool(state or worker.attempt)
            self._lose(
                slot, worker, f"the worker was killed ({how})", log, alone=True, counts=counts
            )
        elif is_busy and silent > self._hang_seconds:
            self._lose(slot, worker, f"the worker hung for {silent:.0f} s")

    def _lose(
        self,
        slot: _Slot,
        worker: _Worker,
        reason: str,
        trace: str = "",
        *,
        alone: bool = False,
        counts: bool = True,
    ) -> None:
        self._stop([slot])
        sequel = "starting another worker"
        if attempt := worker.attempt:
            needs_room = alone and self._launcher.shares_devices and not attempt.alone_on
            if counts and attempt.is_last and not needs_room:
                self._finished.append((attempt.job, Outcome(0, reason)))
                sequel = f"giving up on {attempt.job.architecture.fingerprint}"
            else:
                attempt.is_last |= counts
                attempt.alone_on = slot if needs_room else attempt.alone_on
                self._queue.appendleft(attempt)
                where = f" alone on {slot.device}" if attempt.alone_on else ""
                sequel = f"trying {attempt.job.architecture.fingerprint} again{where}"
        # A start that is cancelled in a cluster's queue is common; one that never works is not.
        slot.failed_starts += 0 if worker.is_ready else 1 if counts else 0.25
        if slot.failed_starts >= _FAILED_STARTS:
            self._slots.remove(slot)
            for waiting in self._queue:
                waiting.alone_on = None if waiting.alone_on is slot else waiting.alone_on
            sequel = f"going on with {len(self._slots)} workers"
        self._note(f"{reason}; {sequel}", trace)
        if not self._slots:
            log = Path(self._setup["run"], _LOG)
            raise UserError(f"workers cannot start on {slot.device}: {reason}; see {log}")

    def _note(self, line: str, trace: str = "") -> None:
        with Path(self._setup["run"], _LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}\n{trace}")
        print(f"\nNote: {line}", file=sys.stderr)

    def _stop(self, slots: list[_Slot]) -> None:
        self._launcher.stop([slot.worker.process for slot in slots if slot.worker])
        for slot in slots:
            slot.worker = None


@contextmanager
def open_pool(
    launcher: Launcher,
    run: Path,
    data: Path,
    *,
    checkpoint_seconds: float,
    hang_seconds: float,
    graphs: bool = True,
) -> Iterator[Pool]:
    """Call with the run locked. Workers left by an earlier process end when their mailbox goes."""
    mailboxes = run.absolute() / "workers"
    shutil.rmtree(mailboxes, ignore_errors=True)
    own = Mailbox(mailboxes / secrets.token_hex(4))
    own.post("lease", beat=0)
    closing = threading.Event()

    def renew() -> None:
        while not closing.wait(_LEASE_RENEWAL):
            with suppress(OSError):  # a full disk shows in the next write that matters
                own.post("lease", beat=time.time())

    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    setup = {
        "run": str(run.absolute()),
        "data": str(data),
        "checkpoint_seconds": checkpoint_seconds,
        "graphs": graphs,
    }
    pool = Pool(launcher, own.folder, setup, hang_seconds)
    try:
        pool.wait(0)  # starts the workers
        yield pool
    except KeyboardInterrupt:
        with suppress(KeyboardInterrupt, OSError):  # a second Ctrl-C does not wait
            pool.save_trainings()
        raise
    finally:
        closing.set()
        pool.close()
        renewing.join()
        shutil.rmtree(mailboxes, ignore_errors=True)
