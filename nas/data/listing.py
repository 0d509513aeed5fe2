"""What every source is turned into: named pictures, with one class map for all splits."""

import re
import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from nas.data.labels import in_natural_order, loosely, refuse_doubtful, same_numbers
from nas.errors import UserError, some

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}

LeftOut = tuple[str, str, str]
"""A row's or a file's name, its class if that is known, and why it is not used."""


class Entry(NamedTuple):
    """One image of a source. Its label and its group are "" where they are unknown."""

    name: str
    label: str
    split: str
    group: str
    picture: Any
    """What leads to its pixels: a path, a packed file or an array. None if it is missing."""


@dataclass
class Found:
    """What a source holds, before its classes are settled."""

    entries: list[Entry]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    named_classes: Sequence[str] = ()
    """The source's own list of its classes, if it has one."""
    is_ordered: bool = False
    """Whether the entries keep their order, as arrays do. Files are sorted by class."""
    typed_at: dict[str, str] = field(default_factory=dict)
    """Where each label first stands, if labels are cells that someone filled in."""
    question: str = ""
    """What the user must answer before this data is trained on."""
    columns: dict[str, list[str]] = field(default_factory=dict)
    """Of arrays and Parquet files, the other values that each entry has."""


@dataclass(frozen=True)
class Listing:
    """The first five lists are aligned, and their order decides the splits."""

    names: list[str]
    labels: list[int]
    splits: list[str]
    groups: list[str]
    pictures: list[Any]
    classes: list[str]
    left_out: list[LeftOut]
    notes: list[str]


def arrange(found: Found, wanted: list[str] | None) -> Listing:
    """Number the classes: as `wanted` lists them, else as the source does, else by name."""
    entries, notes = found.entries, list(found.notes)
    unlabelled = [entry.name for entry in entries if not entry.label]
    if unlabelled:
        notes.append(counted(unlabelled, "left out for having no class"))
    labels = {entry.label for entry in entries} - {""}
    trained = {entry.label for entry in entries if entry.split == "train"} - {""}
    if not trained:
        raise UserError(found.question or "the data has no training image with a class")
    if wanted is None:
        refuse_doubtful(found.typed_at)
    plain = same_numbers(labels, wanted or found.named_classes)
    trained = {plain[label] for label in trained}
    classes = [name for name in found.named_classes if name in trained] or in_natural_order(trained)

    matched = match_classes(plain.values(), classes)
    spelling = {label: matched[name] for label, name in plain.items() if name in matched}
    if wanted is not None:
        chosen = match_classes(wanted, classes)
        if absent := [name for name in wanted if name not in chosen]:
            raise UserError(
                f"data.classes lists classes that train lacks: {some(absent)}; "
                f"it has {some(classes)}"
            )
        classes = list(dict.fromkeys(chosen.values()))
    elif unknown := sorted(labels - spelling.keys()):
        split = next(entry.split for entry in entries if entry.label == unknown[0])
        raise UserError(
            f"the {split} split has classes that train lacks: {some(unknown)}; "
            "to leave them out, list the others in a file and give data.classes=FILE"
        )
    if garbled := [name for name in classes if re.search("[\udc80-\udcff]", name)]:
        raise UserError(f"these class folders' names are not UTF-8; rename them: {some(garbled)}")
    if len(classes) < 2:
        raise UserError(f"the data needs two or more classes; it has only {classes[0]!r}")

    numbers = {name: number for number, name in enumerate(classes)}
    number = {name: numbers[own] for name, own in spelling.items() if own in numbers}
    left_out = [(name, "", "no class") for name in unlabelled] + found.left_out
    if unwanted := [entry for entry in entries if entry.label and entry.label not in number]:
        left_out += [(entry.name, entry.label, "not in data.classes") for entry in unwanted]
        notes.append(counted([entry.name for entry in unwanted], "left out by data.classes"))
    entries = [entry for entry in entries if entry.label in number]
    if not found.is_ordered:
        entries.sort(key=lambda entry: number[entry.label])
    if respelled := sorted(number.keys() - numbers.keys()):
        notes.append(f"{some(respelled)} taken to mean {some([spelling[n] for n in respelled])}")
    if alike := [name for names in _alike(classes).values() if len(names) > 1 for name in names]:
        notes.append(f"these are separate classes, though spelled almost alike: {some(alike)}")
    return Listing(
        names=[entry.name for entry in entries],
        labels=[number[entry.label] for entry in entries],
        splits=[entry.split for entry in entries],
        groups=[entry.group for entry in entries],
        pictures=[entry.picture for entry in entries],
        classes=classes,
        left_out=left_out,
        notes=notes,
    )


def split_in(name: str) -> str | None:
    """The split that a word of this name stands for, as in `seg_train` or `TestImages`."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    splits = {SPLIT_NAMES[word.lower()] for word in words if word.lower() in SPLIT_NAMES}
    return splits.pop() if len(splits) == 1 else None


def counted(names: list[str], what: str) -> str:
    """A note on some images."""
    return f"{len(names):,} image{'s' * (len(names) != 1)} {what}: {some(names, 3)}"


def option(name: str, value: object) -> str:
    """An option of the data, as it can be pasted into a shell."""
    return f"data.{name}={shlex.quote(str(value))}"


def as_text(content: bytes, name: object) -> str:
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError(f"{name} is not UTF-8 text; save it as UTF-8") from None


def read_class_list(path: Path) -> list[str]:
    """One class a line. ImageNet's lists follow each ID with its meaning, which is dropped."""
    try:
        text = as_text(path.read_bytes(), path)
    except OSError as error:
        raise UserError(
            f"data.classes names a file with one class a line; cannot read {path}: {error.strerror}"
        ) from None
    lines = filter(None, map(str.strip, text.splitlines()))
    if names := [re.sub(r"^(n\d{8})[\s,;:].*", r"\1", line) for line in lines]:
        return list(dict.fromkeys(names))
    raise UserError(f"data.classes: {path} is empty; list one class on each line")


def match_classes(names: Iterable[str], classes: list[str]) -> dict[str, str]:
    """The class that each name means: itself, or else the only one spelled almost alike."""
    alike, exact = _alike(classes), set(classes)
    fits = {name: [name] if name in exact else alike[loosely(name)] for name in names}
    return {name: own[0] for name, own in fits.items() if len(own) == 1}


def _alike(classes: list[str]) -> defaultdict[str, list[str]]:
    alike = defaultdict(list)
    for name in classes:
        alike[loosely(name)].append(name)
    return alike
