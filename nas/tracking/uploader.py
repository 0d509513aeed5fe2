"""The process that talks to W&B.

It reads its task as a line of JSON, and answers in such lines. A second line on its input says
that the search is over, and the end of its input that its parent is gone.
"""

import json
import os
import sys
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any

import wandb

from nas.config.wandb import WandbSettings
from nas.errors import UserError
from nas.run.reading import read_results
from nas.tracking.client import one_line, record
from nas.tracking.entries import Entry
from nas.tracking.mirrors import Mirror, OfflineMirror, Progress, SweepMirror
from nas.tracking.process import kill_with_children

_POLLS_AFTER_A_FAILURE = 6


def check() -> str:
    if (mode := wandb.setup().settings.mode) != "online":
        raise UserError(
            f"W&B is set to {mode!r} on this machine: pass wandb.mode=offline, "
            "or set WANDB_MODE=online"
        )
    try:
        wandb.login(verify=False)
    except wandb.errors.UsageError:
        raise UserError(
            "wandb.project needs an API key: run `wandb login`, set WANDB_API_KEY, "
            "or pass wandb.mode=offline"
        ) from None
    return ""


def follow(mirror: Mirror, poll: float, over: threading.Event) -> None:
    pause = 0.0
    while not over.wait(pause):
        pause = poll
        try:
            with suppress(UserError):  # the search has written nothing yet, or the lock is taken
                mirror.update(read_results(mirror.run))
        except Exception:
            traceback.print_exc()
            pause *= _POLLS_AFTER_A_FAILURE


def perform(job: dict[str, Any], over: threading.Event, progress: Progress) -> str:
    task, folder = job["task"], Path(job["folder"])
    settings = WandbSettings(**job["settings"])
    if task == "check":
        return check()
    if task == "train":
        run = record(Entry(None, folder.name, "training", [], **job["training"]), settings)
        return run.url or run.settings.sync_dir
    # With these, which belong to whatever started the search, W&B would ignore our run ids.
    for name in ("WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH"):
        os.environ.pop(name, None)
    mirror = (SweepMirror if settings.mode == "online" else OfflineMirror)(
        folder, settings, progress
    )
    if task == "follow":
        os.nice(10)
        follow(mirror, job["poll"], over)
    elif settings.mode == "online":
        check()
    return mirror.complete(read_results(folder), job["pauses"])


def main() -> None:
    parent = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what W&B prints goes to the log
    job = json.loads(sys.stdin.readline())
    over = threading.Event()

    def tell(**message: object) -> None:
        print(json.dumps(message), file=parent)

    def watch_parent() -> None:
        for _ in sys.stdin:
            over.set()
        kill_with_children(os.getpid())

    watcher = threading.Thread(target=watch_parent, daemon=True)
    watcher.start()
    try:
        tell(answer=perform(job, over, lambda seconds: tell(extra_seconds=seconds)))
    except UserError as error:
        tell(error=str(error))
    except Exception as error:
        traceback.print_exc()
        what = "failed"
        if isinstance(error, wandb.errors.AuthenticationError):
            what = "cannot be reached, or refuses the key"
        tell(error=f"W&B {what}: {one_line(error)}")
    watcher.join()  # W&B's own exit could wait for a server forever


if __name__ == "__main__":
    main()
