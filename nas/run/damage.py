"""Setting a run's damaged files aside, so that going on with the run makes them again."""

import json
import shutil
import sys
from collections.abc import Collection, Iterator
from itertools import takewhile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from nas.errors import some
from nas.files import write_whole
from nas.run.folder import COMPARISONS, JOURNAL, PROGRESS, RESULTS, keep_earlier_results
from nas.training.job import IMAGENET

DAMAGED = "damaged"
_RECORDS = (RESULTS, PROGRESS, f"{COMPARISONS}/*.json", "architectures/*.json", "trainings/*.json")
_TENSORS = ("trainings/*.safetensors", "trainings/*.checkpoint", f"{IMAGENET}/*.safetensors")


def set_damage_aside(run: Path) -> None:
    """Call with the run locked. What depends on a damaged file is made again with it."""
    damaged = [path for path in _files(run, _RECORDS) if not _is_record(path.read_bytes())]
    damaged += [path for path in _files(run, _TENSORS) if not _has_tensors(path)]
    lost = [path.stem.encode() for path in damaged if path.parent.name == "architectures"]
    dependent = [
        path
        for path in _files(run, ["trainings/*.json"] if lost else [])
        if path not in damaged and _mentions(path.read_bytes(), lost)
    ]
    rewound = _rewind_study(run, lost, has_results=run / RESULTS not in damaged)
    for path in [*dependent, *damaged]:  # the cause last, in case this process is killed too
        path.replace(_place_for(path, run))
    if names := [str(path.relative_to(run)) for path in [*damaged, *rewound]]:
        note = f"damaged, and so set aside in {run / DAMAGED} to be made again: {some(names, 5)}"
        print(f"Note: {note}", file=sys.stderr)


def _rewind_study(run: Path, lost: Collection[bytes], *, has_results: bool) -> list[Path]:
    """Keep the journal up to its first line that is damaged or names a lost architecture.

    That is a state which the search has been in. Its later trainings are still stored.
    """
    journal = run / JOURNAL
    content = journal.read_bytes() if journal.exists() else b""
    *lines, unfinished = content.split(b"\n")
    sound = list(takewhile(lambda line: _is_record(line) and not _mentions(line, lost), lines))
    if len(sound) == len(lines) and not unfinished:
        return []
    shutil.copy(journal, _place_for(journal, run))
    if has_results:  # with several workers, other trials may be drawn this time
        keep_earlier_results(run)
    write_whole(journal, b"".join(line + b"\n" for line in sound))
    return [journal]


def _files(run: Path, patterns: Collection[str]) -> Iterator[Path]:
    return (path for pattern in patterns for path in run.glob(pattern) if path.name[0] != ".")


def _is_record(content: bytes) -> bool:
    try:
        return isinstance(json.loads(content), dict)
    except ValueError:
        return False


def _has_tensors(path: Path) -> bool:
    try:
        with safe_open(path, "numpy"):  # which compares the file's length with its header
            return True
    except SafetensorError:
        return False


def _mentions(content: bytes, fingerprints: Collection[bytes]) -> bool:
    return any(fingerprint in content for fingerprint in fingerprints)


def _place_for(path: Path, run: Path) -> Path:
    place = run / DAMAGED / path.relative_to(run)
    place.parent.mkdir(parents=True, exist_ok=True)
    return place
