"""Pictures and their classes from label tables: one table, or one for each split or folder."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field

from nas.data.columns import (
    Columns,
    by_names,
    choices,
    clean_labels,
    could_be_classes,
    find_column,
    one_hot_labels,
    question_about_ids,
    read_splits,
    unused_note,
)
from nas.data.listing import SPLIT_NAMES, Entry, Found, counted, split_in
from nas.data.locating import Locator
from nas.data.settings import DataSettings
from nas.data.tables import Table, read_table
from nas.data.tree import EXCLUDED, Exclusion, File, contents, has_suffix
from nas.errors import UserError


class NoPictureColumn(UserError):
    """No column of the table names the pictures."""


@dataclass
class TableRows:
    """The rows of one or more tables, each with the name of its picture."""

    names: list[str] = field(default_factory=list)
    columns: Columns = field(default_factory=dict)
    """All but that of the pictures."""
    tables: list[str] = field(default_factory=list)
    lines: list[int] = field(default_factory=list)
    has_header: bool = False
    header: list[str] = field(default_factory=list)
    """All columns of the first table, in its order."""

    def where(self, row: int) -> str:
        return f"{self.tables[row]}, line {self.lines[row]}"

    def extend(self, more: TableRows) -> None:
        before, added = len(self.names), len(more.names)
        for name in self.columns | more.columns:
            cells = self.columns.setdefault(name, [""] * before)
            cells += more.columns.get(name) or [""] * added
        self.names += more.names
        self.tables += more.tables
        self.lines += more.lines
        self.has_header |= more.has_header
        self.header = self.header or more.header


def split_of_path(name: str) -> str | None:
    """As its last part that names one says: `train.txt`, `test/metadata.csv`."""
    return next(filter(None, map(split_in, reversed(name.split("/")))), None)


def read_rows(name: str, file: File, locator: Locator, settings: DataSettings) -> TableRows:
    """`name` is the table's path from the locator's root."""
    table = read_table(contents(file), name, settings, locator.is_picture)
    folder, columns = posixpath.dirname(name), dict(table.columns)
    cells = columns.pop(_picture_column(table, name, locator, settings))
    if "" in cells:
        raise UserError(f"{name}, line {table.lines[cells.index('')]} has no path")

    def hints(row: int) -> list[str]:
        own = [column[row] for column in columns.values()]
        named = [SPLIT_NAMES.get(cell.lower(), "") for cell in own]
        return [*own, *named, split_of_path(name) or "", *folder.split("/")]

    names = locator.names(cells, folder, hints)
    return TableRows(
        names, columns, [name] * len(names), table.lines, table.has_header, list(table.columns)
    )


def _picture_column(table: Table, name: str, locator: Locator, settings: DataSettings) -> str:
    columns, folder = table.columns, posixpath.dirname(name)
    evident = [n for n, cells in columns.items() if any(map(has_suffix, cells[:20]))]
    if not evident:  # ids, then; they differ from row to row
        varied = [n for n, cells in columns.items() if 2 * len(set(cells)) > len(cells)]
        evident = [n for n in varied if locator.share_found(columns[n], folder) >= 0.5]
    chosen = find_column("image", columns, by_names(settings, list(columns)), evident)
    if chosen is None:
        raise NoPictureColumn(
            f"no column of {name} names pictures in {locator.root}; write their paths from the "
            "table's folder, or give as data.path a folder that holds both"
        )
    if evident and chosen not in evident and not locator.share_found(columns[chosen], folder):
        raise UserError(
            f"the column {chosen!r} of {name} names no pictures; "
            f"give {choices('image', columns, evident)}"
        )
    return chosen


def list_rows(
    rows: TableRows, locator: Locator, settings: DataSettings, by_folder: Sequence[str] = ()
) -> Found:
    """`by_folder` has each row's class folder, if there are such; then the labels are optional."""
    unused, settings = dict(rows.columns), by_names(settings, rows.header)
    group = find_column("group", unused, settings)
    groups = unused.pop(group) if group else [""] * len(rows.names)
    labels = _labels(rows, unused, settings, by_folder)
    splits = _splits(rows, unused, labels, settings)

    found = Found([], notes=unused_note([name for name in unused if any(unused[name])]))
    found.question = "" if group else question_about_ids(unused, labels, settings)
    exclusion = Exclusion(settings.exclude) if settings.exclude else None
    entries: dict[tuple[str, str], Entry] = {}
    repeated = []
    for row, (name, label, split, own) in enumerate(
        zip(rows.names, labels, splits, groups, strict=True)
    ):
        if exclusion and exclusion.covers(name):
            found.left_out.append((name, label, EXCLUDED))
            continue
        if "\n" in label + own + name:
            raise UserError(f"{rows.where(row)} has a cell of several lines; is a quote left open?")
        if label and label not in found.typed_at:
            found.typed_at[label] = rows.where(row)
        entry = Entry(name, label, split, own, locator.file(name))
        if (earlier := entries.setdefault((name, split), entry)) != entry:
            raise UserError(f"{rows.where(row)} lists {name!r} again, with another class or group")
        if earlier is not entry:
            repeated.append(name)
            found.left_out.append((name, label, f"listed again ({rows.where(row)})"))
    found.notes[:0] = [counted(repeated, "listed again but used once")] if repeated else []
    found.entries = sorted(entries.values(), key=lambda entry: (entry.name.split("/"), entry.split))
    return found


def _labels(
    rows: TableRows, unused: Columns, settings: DataSettings, by_folder: Sequence[str]
) -> list[str]:
    """Takes the columns that it uses out of `unused`."""
    if name := find_column("label", unused, settings):
        return clean_labels(unused.pop(name))
    offered = [name for name, cells in unused.items() if could_be_classes(cells)]
    if by_folder and any(corresponds(unused[name], by_folder) for name in offered):
        return list(by_folder)
    if by_folder and settings.level is not None:
        return list(by_folder)
    labels, marked = one_hot_labels(unused, rows.where)
    if marked:
        for name in marked:
            del unused[name]
        return labels
    _, of_splits = read_splits(unused, [""] * len(rows.names), settings, rows.where)
    others = [name for name in unused if name not in of_splits and any(unused[name])]
    if by_folder and not set(offered).intersection(others):
        return list(by_folder)
    if not others:  # a list of paths only
        return [posixpath.basename(posixpath.dirname(name)) for name in rows.names]
    if len(others) == 1 and not rows.has_header:
        return clean_labels(unused.pop(others[0]))
    others.sort(key=lambda name: name not in offered)
    raise UserError(
        f"which column of {rows.tables[0]} has the classes? "
        f"Give {'one of ' if len(others) > 1 else ''}{choices('label', unused, others)}"
    )


def corresponds(labels: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether the labels are just other names for the classes."""
    pairs = {pair for pair in zip(labels, classes, strict=True) if all(pair)}
    return 0 < len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})


def _splits(
    rows: TableRows, unused: Columns, labels: list[str], settings: DataSettings
) -> list[str]:
    """From a column, else from the tables' names, else from the pictures' folders."""
    splits, used = read_splits(unused, labels, settings, rows.where)
    for name in used:
        del unused[name]
    of_table = {table: split_of_path(table) or "train" for table in set(rows.tables)}
    if len(set(of_table.values())) > 1:
        named = [of_table[table] for table in rows.tables]
        # The table of train may set some of its rows aside.
        pairs = zip(named, splits or named, strict=True)
        return [own if of_file == "train" else of_file for of_file, own in pairs]
    if splits or settings.split_column is not None:
        return splits or ["train"] * len(labels)
    folders = [name.rpartition("/")[0] for name in rows.names]
    of_folder = {folder: split_of_path(folder) or "" for folder in set(folders)}
    splits = [of_folder[folder] for folder in folders]
    are_given = {"train"} < set(splits) and all(splits) and not corresponds(labels, splits)
    return splits if are_given else ["train"] * len(labels)
