"""What the columns of any table mean: the image, its class, its split and its group."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from nas.data.listing import SPLIT_NAMES, option, split_in
from nas.data.settings import NONE, DataSettings
from nas.errors import UserError, some

Columns = dict[str, list[str]]
"""The cells of each column, by its name."""
Where = Callable[[int], str]
"""Says, for a message, where a row stands."""

# The second pattern of a role counts only if no column fits the first.
_USUAL_NAMES = {
    "image": (r"(image|img|photo)s?|(image|img|file|photo)?(path|file|name)s?", r"(image|img)id"),
    "label": (r"(label|class|category|target)(s|name)?", r"(label|class|category)(id|idx|index)"),
    "split": (r"split|set|subset|partition",),
    "group": (r"group(id)?",),
}
_TRUE = re.compile(r"true|yes|1(\.0+)?(e\+0+)?", re.IGNORECASE)
_FALSE = re.compile(r"false|no|0(\.0+)?(e\+0+)?|", re.IGNORECASE)
_FEWEST_IDS, _FEWEST_EVIDENT_IDS, _REPEATED_SHARE = 10, 4, 0.05
_MOST_UNMARKED, _MOST_ODD = 0.1, 0.1


def as_cell(value: Any) -> str:
    """A value of JSON, Parquet or an array, as a CSV would have it."""
    if isinstance(value, list):
        return "|".join(map(as_cell, value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or value != value else str(value).strip()


def fitting(header: Sequence[str], role: str, settings: DataSettings) -> list[str]:
    """The columns that the role's option names, or else that have one of its usual names."""
    chosen = getattr(settings, f"{role}_column")
    if chosen in header:
        return [chosen]
    patterns = _USUAL_NAMES[role] if chosen is None else (re.escape(_plain(chosen)),)
    fits = ([name for name in header if re.fullmatch(p, _plain(name))] for p in patterns)
    return next(filter(None, fits), [])


def by_names(settings: DataSettings, header: list[str]) -> DataSettings:
    """The settings with each column's number, counted from 0, replaced by its name."""
    named = {str(number): name for number, name in enumerate(header) if str(number) not in header}
    options = {f"{role}_column": getattr(settings, f"{role}_column") for role in _USUAL_NAMES}
    changes: dict[str, Any] = {name: named.get(own, own) for name, own in options.items()}
    return replace(settings, **changes)


def find_column(
    role: str, columns: Columns, settings: DataSettings, evident: Sequence[str] = ()
) -> str | None:
    """By its option, else by its name, else the one whose contents are `evident`ly of this role."""
    chosen, header = getattr(settings, f"{role}_column"), list(columns)
    if chosen == NONE and role in ("split", "group"):
        return None
    fits = fitting(header, role, settings)
    if chosen is not None and not fits:
        raise UserError(
            f"{option(f'{role}_column', chosen)} names no column that is free; "
            f"give one of {choices(role, columns, header)}"
        )
    # A column called "name" need not hold the paths, but one called "label" is the label.
    if chosen is None and evident and (len(fits) != 1 or role == "image"):
        fits = [name for name in fits if name in evident] or list(evident)
    if len(fits) > 1:
        raise UserError(f"which is the {role} column? Give one of {choices(role, columns, fits)}")
    return fits[0] if fits else None


def choices(role: str, columns: Columns, names: Sequence[str]) -> str:
    """The option for each of these columns, with what it holds."""
    offers = []
    for name in names[:12]:
        values = [value[:40] for value in dict.fromkeys(columns[name]) if value]
        offers.append(option(f"{role}_column", name) + (f" ({some(values, 2)})" if values else ""))
    return "; ".join(offers)


def clean_labels(cells: list[str]) -> list[str]:
    # One empty cell makes pandas write all the whole numbers of its column as 1.0.
    clean = {
        cell: re.sub(r"^(-?\d+)\.0+$", r"\1", unicodedata.normalize("NFC", cell))
        for cell in set(cells)
    }
    return [clean[cell] for cell in cells]


def one_hot_labels(columns: Columns, where: Where) -> tuple[list[str], list[str]]:
    """Labels from one 0/1 column for each class, and those columns; nothing if there are none."""
    marks = {name: truths for name in columns if (truths := _truths(columns, name, where))}
    rows = range(len(next(iter(marks.values()), ())))
    if any(sum(own[row] for own in marks.values()) > 1 for row in rows):
        marks = {name: own for name, own in marks.items() if not split_in(name)}
    if len(marks) < 2 or all(map(split_in, marks)):
        return [], []
    labels, unmarked = [], []
    for row in rows:
        marked = [name for name, own in marks.items() if own[row]]
        if len(marked) > 1:
            raise UserError(
                f"{where(row)} has several labels, {some(marked)}, and a picture can have only "
                f"one; to learn one column, give {option('label_column', marked[0])}"
            )
        labels.append(marked[0] if marked else "")
        unmarked += [row] if not marked and any(columns[name][row] for name in marks) else []
    if len(unmarked) > _MOST_UNMARKED * len(labels):
        raise UserError(
            f"{where(unmarked[0])} and {len(unmarked) - 1:,} more rows have none of "
            f"{some(list(marks))}. If they are a class, add a column for it; to learn one column, "
            f"give {option('label_column', next(iter(marks)))}"
        )
    return labels, list(marks)


def read_splits(
    columns: Columns, labels: list[str], settings: DataSettings, where: Where
) -> tuple[list[str], list[str]]:
    """Each row's split, and the columns that say so; nothing if there are none."""
    evident = [name for name, cells in columns.items() if _holds_splits(cells)]
    name = find_column("split", columns, settings, evident)
    if name is not None and not (split_in(name) and _truths(columns, name, where)):
        splits = [SPLIT_NAMES.get(cell.lower(), "") for cell in columns[name]]
        for row, (split, label) in enumerate(zip(splits, labels, strict=True)):
            if label and not split:
                raise UserError(
                    f"{where(row)}: the split must be train, val or test, not "
                    f"{columns[name][row]!r}; data.split_column=none ignores the column {name!r}"
                )
        return [split or "train" for split in splits], [name]
    if settings.split_column == NONE:
        return [], []

    flags = [name] if name else [n for n in columns if split_in(n) and _truths(columns, n, where)]
    rest = "test" if any(split_in(flag) == "train" for flag in flags) else "train"
    splits = [rest] * len(labels)
    for flag in sorted(flags, key=lambda flag: split_in(flag) != "train"):
        truths, split = _truths(columns, flag, where), str(split_in(flag))
        if not name and split != "train" and 2 * sum(truths) > len(truths):
            raise UserError(
                f"most rows are true in the column {flag!r}: are they the {split} split? "
                f"{option('split_column', flag)} says yes, data.split_column=none says no"
            )
        splits = [split if is_true else own for is_true, own in zip(truths, splits, strict=True)]
    return (splits, flags) if flags else ([], [])


def question_about_ids(unused: Columns, labels: list[str], settings: DataSettings) -> str:
    """Ask about the columns whose values repeat as those of patients do, unless that is settled."""
    if settings.group is not None or settings.group_column is not None:
        return ""
    suspects = [name for name, cells in unused.items() if _repeats_like_ids(name, cells, labels)]
    if not suspects:
        return ""
    suspects.sort(key=lambda name: not _plain(name).endswith("id"))
    return (
        f"values repeat like ids in {some(suspects)}. If pictures with the same value show one "
        f"patient or part, keep them in one split with {choices('group', unused, suspects)}; "
        "if not, give data.group_column=none"
    )


def unused_note(names: Collection[str]) -> list[str]:
    return [f"columns not used: {some(list(names))}"] if names else []


def could_be_classes(cells: list[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return 2 <= len(set(filled)) <= len(filled) / 2


def _repeats_like_ids(name: str, cells: list[str], labels: list[str]) -> bool:
    pairs = [(cell, label) for cell, label in zip(cells, labels, strict=True) if cell and label]
    counts = Counter(cell for cell, _ in pairs)
    repeated = sum(count for count in counts.values() if count > 1)
    # A column that one value fills for the most part is a remark, not an id.
    if repeated <= _REPEATED_SHARE * len(pairs) or 2 * max(counts.values()) > len(pairs):
        return False
    combinations = len(set(pairs))
    if combinations == len({label for _, label in pairs}):  # another name for the class
        return False
    if any(re.fullmatch(r"-?\d*\.\d*[1-9]\d*", cell) for cell in list(counts)[:20]):  # a measure
        return False
    is_evident = (
        _plain(name).endswith("id")
        or combinations == len(counts)
        or all(re.fullmatch(r"\D+\d+", cell) for cell in counts)
    )
    return len(counts) >= (_FEWEST_EVIDENT_IDS if is_evident else _FEWEST_IDS)


def _holds_splits(cells: list[str]) -> bool:
    splits = {SPLIT_NAMES.get(cell.lower()) for cell in set(cells) - {""}}
    return "train" in splits and len(splits) > 1 and None not in splits


def _truths(columns: Columns, name: str, where: Where) -> list[bool]:
    """The cells as true or false; nothing unless the column is of that kind, and some are true."""
    cells, counts = columns[name], Counter(columns[name])
    true = set(filter(_TRUE.fullmatch, counts))
    odd = [cell for cell in counts if cell not in true and not _FALSE.fullmatch(cell)]
    if not true or sum(counts[cell] for cell in odd) > _MOST_ODD * (len(cells) - counts[""]):
        return []
    if odd:
        raise UserError(
            f"{where(cells.index(odd[0]))}: the column {name!r} holds {odd[0]!r}, "
            "where other rows have true or false, or 1 or 0"
        )
    return [cell in true for cell in cells]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
