"""A worker: trains whatever its mailbox orders, until the command that started it is gone."""

import itertools
import os
import signal
import sys
import threading
import time
import traceback
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from nas.machine import collect_rarely
from nas.training.faults import CaptureError, is_out_of_memory
from nas.training.job import Job, Outcome
from nas.workers.mailbox import Mailbox, Message, Silence

LEASE_SECONDS = 120
"""A worker on another machine ends when its pool has been silent this long."""
_PULSE_SECONDS = 0.5


def serve(folder: str, *, is_distant: bool = True) -> None:
    collect_rarely()
    mailbox = Mailbox(Path(folder))
    done: Message = {}
    ending = partial(_end_with_lease, mailbox) if is_distant else _end_with_parent
    threading.Thread(target=ending, daemon=True).start()

    def stop(*_: Any) -> None:
        mailbox.post("status", state="stopped", **done)
        os._exit(0)

    # A training saves itself before `stop` is called. Slurm announces pre-emption by SIGTERM, and
    # submitit a time limit by SIGUSR2.
    signal.signal(signal.SIGTERM, stop)
    for number in (signal.SIGINT, signal.SIGUSR2):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))
    mailbox.post("status", state="starting")
    try:
        _work(mailbox, mailbox.read("setup"), done)
    except Exception as error:
        # The process ends, because an error can leave a GPU unusable for it.
        state, reason = _diagnosis(error)
        mailbox.post("status", state=state, reason=reason, trace=traceback.format_exc())


def _diagnosis(error: Exception) -> tuple[str, str]:
    """The state that the pool acts on, and a line for the user."""
    reason = f"{type(error).__name__}: {error}".strip().splitlines()[0]
    if is_out_of_memory(error):
        return "memory", f"out of memory ({reason[:200]})"
    if isinstance(error, CaptureError):
        return "capture", str(error)
    return ("disk", str(error)) if isinstance(error, OSError) else ("error", reason)


def _work(mailbox: Mailbox, setup: Message, done: Message) -> None:
    """`done` is kept up to date with the last order that was carried out."""
    import torch

    from nas.data.dataset import Dataset
    from nas.training.devices import describe
    from nas.training.graphs import GraphedStep
    from nas.training.store import Store
    from nas.training.trainer import Trainer
    from nas.workers.process import dedicate_process

    dedicate_process()
    torch.set_num_threads(setup["threads"])
    GraphedStep.is_allowed = setup["graphs"]
    trainer = Trainer(
        Dataset.open(Path(setup["data"])),
        torch.device(setup["device"]),
        Store(Path(setup["run"])),
        setup["checkpoint_seconds"],
    )
    beats, last_beat = itertools.count(), time.monotonic()

    def pulse(_: float) -> None:
        nonlocal last_beat
        if time.monotonic() - last_beat > _PULSE_SECONDS:
            mailbox.post("status", state="working", beat=next(beats))
            last_beat = time.monotonic()
            if mailbox.read("order").get("stop"):
                signal.raise_signal(signal.SIGTERM)

    mailbox.post("status", state="ready", hardware=describe(torch.device(setup["device"])))
    for number in itertools.count(1):
        while (order := mailbox.read("order")).get("number") != number:
            time.sleep(setup["poll_seconds"])
        job = Job.from_dict(order["job"])
        outcome: Outcome | None
        if order["time_only"]:
            outcome = Outcome(seconds=job.images / trainer.images_per_second(job))
        else:
            outcome = trainer.run(job, pulse)
        assert outcome is not None
        done.update(number=number, outcome=asdict(outcome))
        mailbox.post("status", state="ready", **done)


def _end_with_lease(mailbox: Mailbox) -> None:
    pool, silence = Mailbox(mailbox.folder.parent), Silence()
    # The worker's own messages bring its folder back, but not this file.
    setup = mailbox.folder / "setup"
    while setup.exists() and silence.seconds(pool.read("lease")) < LEASE_SECONDS:
        time.sleep(1)
    os._exit(1)


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)  # returns when the parent's end of the pipe closes
    os._exit(1)


if __name__ == "__main__":
    serve(sys.argv[1], is_distant=False)
