"""The handle on the uploader, a process that can hang or crash without harm to its parent."""

import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

import psutil

from nas.config.wandb import WandbSettings
from nas.errors import UserError

PATIENCE_SECONDS = 30.0


class Uploader:
    """Runs one task of `nas.tracking.uploader`, with W&B's files in `folder/wandb`."""

    def __init__(self, task: str, folder: Path, settings: WandbSettings, **arguments: Any) -> None:
        folder = folder.resolve()
        files = folder / "wandb"
        files.mkdir(parents=True, exist_ok=True)
        # For what a killed client leaves behind. A socket's path is too short for the run folder.
        self._scratch = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "TMPDIR": self._scratch.name,
            "WANDB_DIR": str(folder),
            "WANDB_CACHE_DIR": str(files / "cache"),
            "WANDB_DATA_DIR": str(files / "data"),
            "WANDB_ERROR_REPORTING": "false",
            "WANDB_SILENT": "true",
            # Tables load numpy, whose idle threads would spin.
            "OPENBLAS_NUM_THREADS": "1",
        }
        # An inherited wandb-core would outlive the uploader, and could not be ended with it.
        environment.pop("WANDB_SERVICE", None)
        with (files / "uploader.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "nas.tracking.uploader"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                bufsize=0,
                process_group=0,  # out of Ctrl-C's reach
            )
        self._messages: SimpleQueue[dict[str, Any]] = SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()
        self._send({"task": task, "folder": folder, "settings": asdict(settings)} | arguments)

    def finish(self, limit: float = math.inf) -> str:
        """The task's answer. Waits while there is progress, for at most `limit` seconds."""
        self._send("finish")
        deadline, extra = time.monotonic() + limit, 0.0
        while (left := deadline - time.monotonic()) > 0:
            try:
                message = self._messages.get(timeout=min(PATIENCE_SECONDS + extra, left))
            except Empty:
                break
            if "error" in message:
                raise UserError(message["error"])
            if "answer" in message:
                return message["answer"]
            extra = message["extra_seconds"]
        raise UserError("W&B cannot be reached, or is too slow to answer")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._process.poll() is None:
            kill_with_children(self._process.pid)
        self._process.wait()
        assert self._process.stdin
        self._process.stdin.close()
        self._scratch.cleanup()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # the listener reports a crash
            self._process.stdin.write(json.dumps(message, default=str).encode() + b"\n")

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                with suppress(ValueError):
                    self._messages.put(json.loads(line))
        self._messages.put({"error": "the process that talks to W&B crashed"})


def kill_with_children(pid: int) -> None:
    """wandb-core has a session of its own, so a signal to the group would miss it."""
    with suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in [*parent.children(recursive=True), parent]:
            with suppress(psutil.Error):
                process.kill()
