"""What every source is turned into: named pictures, with one class map for all splits."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nas.errors import UserError, some

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

Entry = tuple[str, str, str, str, Any]
"""An image's name, class, split and group, and its picture. Class and group may be unknown: ""."""


@dataclass(frozen=True)
class Listing:
    """The first five lists are aligned, and their order decides the splits."""

    names: list[str]
    labels: list[int]
    splits: list[str]
    groups: list[str]
    pictures: list[Any]
    classes: list[str]
    left_out: list[tuple[str, str, str]]
    """Name, class and reason."""
    notes: list[str]


def arrange(
    entries: list[Entry],
    wanted: list[str] | None,
    notes: Iterable[str] = (),
    order: Sequence[str] | None = None,
) -> Listing:
    """Number the classes. Unless the source has an `order`, they and the images go by name."""
    notes = list(notes)
    left_out = [(entry[0], "", "no class") for entry in entries if not entry[1]]
    if left_out:
        notes.append(counted([name for name, _, _ in left_out], "left out for having no class"))
    found = {entry[1] for entry in entries} - {""}
    trained = {entry[1] for entry in entries if entry[2] == "train"} - {""}
    if not trained:
        raise UserError("the data has no training image with a class")
    classes = sorted(trained) if order is None else [name for name in order if name in trained]

    spelling = _match(found, classes)
    if wanted is not None:
        chosen = _match(wanted, classes)
        if absent := [name for name in wanted if name not in chosen]:
            raise UserError(f"data.classes lists classes that train lacks: {some(absent)}")
        classes = sorted(set(chosen.values()), key=classes.index)
    elif unknown := sorted(found - spelling.keys()):
        split = next(entry[2] for entry in entries if entry[1] == unknown[0])
        raise UserError(f"the {split} split has classes that train lacks: {some(unknown)}")
    if garbled := [name for name in classes if re.search("[\udc80-\udcff]", name)]:
        raise UserError(f"these class folders' names are not UTF-8; rename them: {some(garbled)}")
    if len(classes) < 2:
        raise UserError(f"the data needs two or more classes; it has only {classes[0]!r}")

    numbers = {name: number for number, name in enumerate(classes)}
    number = {name: numbers[own] for name, own in spelling.items() if own in numbers}
    left_out += [(*e[:2], "not in data.classes") for e in entries if e[1] and e[1] not in number]
    entries = [entry for entry in entries if entry[1] in number]
    if order is None:
        entries.sort(key=lambda entry: number[entry[1]])
    if respelled := sorted(number.keys() - numbers.keys()):
        notes.append(f"{some(respelled)} taken to mean {some([spelling[n] for n in respelled])}")
    if alike := [name for names in _alike(classes).values() if len(names) > 1 for name in names]:
        notes.append(f"these are separate classes, though spelled almost alike: {some(alike)}")
    names, labels, splits, groups, pictures = ([e[field] for e in entries] for field in range(5))
    return Listing(
        names, [number[name] for name in labels], splits, groups, pictures, classes, left_out, notes
    )


def counted(names: list[str], what: str) -> str:
    """A note on some images."""
    return f"{len(names):,} image{'s' * (len(names) != 1)} {what}: {some(names, 3)}"


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def read_class_list(path: Path) -> list[str]:
    """One class a line. ImageNet's lists follow each ID with its meaning, which is dropped."""
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    if names := {re.sub(r"^(n\d{8})[\s,;:].*", r"\1", line) for line in lines}:
        return sorted(names)
    raise UserError(f"data.classes: {path} is empty; list one class on each line")


def _match(names: Iterable[str], classes: list[str]) -> dict[str, str]:
    """The class that each name means: itself, or else the only one spelled almost alike."""
    alike, exact = _alike(classes), set(classes)
    fits = {name: [name] if name in exact else alike[_loosely(name)] for name in names}
    return {name: own[0] for name, own in fits.items() if len(own) == 1}


def _alike(classes: list[str]) -> defaultdict[str, list[str]]:
    alike = defaultdict(list)
    for name in classes:
        alike[_loosely(name)].append(name)
    return alike


def _loosely(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
