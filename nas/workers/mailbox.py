"""The files through which the pool and one worker talk, on one machine or across several."""

import json
import os
import time
from pathlib import Path
from typing import Any

from nas.files import write_json

Message = dict[str, Any]


class Mailbox:
    """Each of its few files has one writer, and holds only that writer's latest message."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def post(self, name: str, **message: Any) -> None:
        write_json(self.folder / name, message)

    def read(self, name: str) -> Message:
        """Empty if there is no message."""
        try:
            os.scandir(self.folder).close()  # makes NFS forget what it knew of the folder
            return dict(json.loads((self.folder / name).read_bytes()))
        except OSError:
            return {}


class Silence:
    """Counts the seconds since a message last changed, apart from any spent suspended."""

    def __init__(self) -> None:
        self._message: Message = {}
        self._seconds, self._checked = 0.0, time.monotonic()

    def seconds(self, message: Message) -> float:
        now = time.monotonic()
        self._seconds += min(now - self._checked, 5)
        if message != self._message:
            self._seconds = 0
        self._message, self._checked = message, now
        return self._seconds
