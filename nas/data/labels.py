"""Labels as text: their order, their spellings, and cells that are not one class's name."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

from nas.errors import UserError, some

NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")
# No letter or digit at all, a spreadsheet's error, or a program's word for nothing.
_NO_VALUE = re.compile(
    r"[ -/:-@\[-`{-~\u2013\u2014]+|#[A-Z/0_]+[!?]?|NA|<NA>|None|\\N|(?i:n/a|n\.a\.|-?nan|null)"
)
_LIST = re.compile(r".*[|;].*|\[.*,.*\]")
_OR_LIST_THEM = "or list the real classes in a file, one a line, and give data.classes=FILE"


def in_natural_order(names: Iterable[str]) -> list[str]:
    """By name, with numbers by their value: 2 comes before 10, and `grade2` before `grade10`."""
    names = sorted(names)
    if all(NUMBER.fullmatch(name) for name in names):
        return sorted(names, key=Decimal)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda run: run[0].zfill(20), name))


def loosely(name: str) -> str:
    """The name without what people do not see or mind: case, spacing and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def same_numbers(labels: Collection[str], listed: Sequence[str]) -> dict[str, str]:
    """Each label's class: `1`, `01` and `1.00` are one, unless several of them are `listed`."""
    spellings = defaultdict(list)
    for label in sorted({*listed, *labels}, key=lambda name: (name not in listed, len(name), name)):
        if NUMBER.fullmatch(label):
            spellings[Decimal(label)].append(label)
    plain = {label: label for label in labels}
    for value, (first, *others) in spellings.items():
        if others and value != int(value) and not listed:  # 1.10 may be the code after 1.9
            raise UserError(
                f"are {some([first, *others])} one class? Spell them alike, {_OR_LIST_THEM}"
            )
        plain |= {label: first for label in others if label not in listed}
    return plain


def refuse_doubtful(typed_at: dict[str, str]) -> None:
    """Refuse a label that may not be a class. `typed_at` says where each label first stands."""
    first_spelling: dict[str, str] = {}
    for label, where in typed_at.items():
        # Beside 1 alone, -1 is the other of two classes.
        if _NO_VALUE.fullmatch(label) or (label == "-1" and "0" in typed_at):
            raise UserError(
                f"{where}: is {label!r} a class, or a missing label? "
                f"Empty the cell, {_OR_LIST_THEM}"
            )
        if _LIST.fullmatch(label) or _is_made_of(label, typed_at):
            raise UserError(
                f"{where}: {label!r} looks like several labels, and a picture can have only one. "
                f"Keep one, {_OR_LIST_THEM}"
            )
        if (other := first_spelling.setdefault(loosely(label), label)) != label:
            raise UserError(
                f"{where}: is {label!r} the same class as {other!r}? Spell them alike, "
                f"{_OR_LIST_THEM}"
            )


def _is_made_of(label: str, labels: Collection[str]) -> bool:
    """Whether the label is two or more of the others, as `dent rust` is."""
    for separator in re.finditer(r"[\s,/+&]+", label):
        head, rest = label[: separator.start()], label[separator.end() :]
        if head in labels and (rest in labels or _is_made_of(rest, labels)):
            return True
    return False
