"""Writing files that appear whole or not at all."""

import csv
import json
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

_PARTIAL = ".partial-"
_STARTS_A_FORMULA = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_whole(path: Path, content: bytes | str) -> None:
    with staged(path) as partial:
        partial.write_bytes(content.encode() if isinstance(content, str) else content)


def write_json(path: Path, content: object) -> None:
    write_whole(path, json.dumps(content, indent=1, allow_nan=False) + "\n")


def write_csv(path: Path, rows: Iterable[Sequence[object]]) -> None:
    """Row by row. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    with (
        staged(path) as partial,
        partial.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(
            [f"'{c}" if isinstance(c, str) and c.startswith(_STARTS_A_FORMULA) else c for c in row]
            for row in rows
        )


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """A folder to fill, which takes the place of `path` if the block succeeds."""
    partial, replaced = _partial(path), _partial(path)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(replaced)
        partial.rename(path)
    finally:
        for folder in (partial, replaced):
            shutil.rmtree(folder, ignore_errors=True)


def remove_partials(folder: Path) -> None:
    """Clear up after a process that was killed while writing."""
    for path in [p for depth in range(3) for p in folder.glob(f"{'*/' * depth}{_PARTIAL}*")]:
        if path.is_dir():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)


def _partial(path: Path) -> Path:
    return path.with_name(f"{_PARTIAL}{secrets.token_hex(4)}-{path.name}")
