"""The cache: a folder for each source, and in it one for each state its files have been in."""

import hashlib
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from nas.errors import UserError

KEPT_DAYS = 7
"""How long after its last use an outdated copy stays, for the runs that still train on it."""
TAG = "CACHEDIR.TAG"
"""The file that marks a cache's folders, for backup programs and for our own listing."""
_SPARE_BYTES = 50 * 10**6


def key(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]


@contextmanager
def open_entry(cache: Path, source: str, state: str) -> Iterator[tuple[Path, Path]]:
    """The entry's folder and one for scratch files, with other runs on this source kept waiting."""
    home = cache / "images" / source
    try:
        home.mkdir(parents=True, exist_ok=True)
        if not (home / TAG).exists():
            (home / TAG).write_text("Signature: 8a477f597d28d172789f06886806bc55\n")
    except OSError as error:
        raise UserError(f"cannot write to data.cache={cache}: {error.strerror}") from None
    for scratch in home.parent.glob("*/scratch"):  # left by a run that was killed, or in use
        with suppress(Timeout, OSError), FileLock(scratch.with_name("lock"), timeout=0):
            shutil.rmtree(scratch)

    lock = FileLock(home / "lock")
    try:
        held = lock.acquire(timeout=2)
    except Timeout:
        print("Waiting for another run that is reading the same images.", file=sys.stderr)
        held = lock.acquire()
    with held:
        entry, scratch = home / state, home / "scratch"
        scratch.mkdir(exist_ok=True)
        try:
            entry.mkdir(exist_ok=True)
            mark_used(entry)
            for other in list(home.iterdir()):
                age = time.time() - other.stat().st_mtime
                if other.is_dir() and other not in (entry, scratch) and age > KEPT_DAYS * 86400:
                    # Moved away first, so that a kill cannot leave half an entry.
                    shutil.rmtree(other.replace(scratch / other.name))
            yield entry, Path(tempfile.mkdtemp(dir=scratch))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def mark_used(entry: Path) -> None:
    with suppress(OSError):  # a worker may see the cache read-only
        os.utime(entry)


@contextmanager
def building(folder: Path, scratch: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `folder` if the block succeeds."""
    partial = scratch / f"partial-{folder.name}"
    partial.mkdir()
    yield partial
    for path in filter(Path.is_file, partial.iterdir()):
        with path.open("r+b") as file:
            os.fsync(file.fileno())
    partial.replace(folder)


def check_space(folder: Path, size: int, purpose: str) -> None:
    if (needed := size + _SPARE_BYTES) > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{purpose} needs {needed / 1e9:.2f} GB in the cache, where {free / 1e9:.2f} GB is "
            "free; make room, or name another disk with data.cache=DIR"
        )
