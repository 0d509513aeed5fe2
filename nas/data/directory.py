"""A folder or an archive: its classes come from its folders or from the label tables in it."""

import os
import posixpath
import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from nas.data.folders import NoClassFolders, list_folders
from nas.data.labelling import (
    NoPictureColumn,
    TableRows,
    corresponds,
    list_rows,
    read_rows,
    split_of_path,
)
from nas.data.listing import Found, counted, option
from nas.data.locating import Locator
from nas.data.settings import DataSettings
from nas.data.tables import TABLE_SUFFIXES
from nas.data.tree import EXCLUDED, HIDDEN, File, Tree, contents, excluding, only
from nas.errors import UserError, some

UNREAD_TABLES = (".xlsx", ".xls", ".ods", ".parquet")
_MOST_TABLES_IN_A_FOLDER = 20
"""More are notes on single pictures."""
_SMALLEST_TABLE = 0.1
"""Of the largest one's rows. A shorter table is about the classes, not the pictures."""


def likely_tables(tree: Tree) -> dict[str, File]:
    """The text files that mention the pictures, in the tree and (as `../NAME`) beside it."""
    files = {n: file for n, file in tree.others.items() if n.lower().endswith(TABLE_SUFFIXES)}
    if tree.root.is_dir():
        with suppress(OSError), os.scandir(tree.root / "..") as beside:
            for entry in beside:
                is_table = entry.name.lower().endswith(TABLE_SUFFIXES) and entry.is_file()
                if is_table and not entry.name.startswith(HIDDEN) and os.access(entry, os.R_OK):
                    files[f"../{entry.name}"] = entry.path
    crowds = Counter(map(posixpath.dirname, files))
    names = [n for n in sorted(files) if crowds[posixpath.dirname(n)] <= _MOST_TABLES_IN_A_FOLDER]
    if not names:
        return {}
    known = {name.rpartition("/")[2].rpartition(".")[0].lower() for name in tree.pictures}
    return {name: files[name] for name in names if _mentions(contents(files[name], 2**13), known)}


def _mentions(start: bytes, stems: set[str]) -> bool:
    """Whether most of these lines name a picture. Any encoding will do: reading will check it."""
    text = start.replace(b"\0", b"").decode(errors="ignore").lower()
    cells = [cell.strip() for cell in re.split(r'[,;\t|"/\\\r\n]', text)]
    words = {*cells, *(word for cell in cells for word in cell.split())}
    named = stems & (words | {word.rpartition(".")[0] for word in words})
    lines = len(set(text.splitlines()))
    return len(named) >= min(20, max(2, lines / 4))


def list_tree(
    tree: Tree, tables: dict[str, File], settings: DataSettings, wanted: list[str] | None
) -> Found:
    if tree.broken:
        name, fault = next(iter(tree.broken.items()))
        raise UserError(
            f"in {tree.root}, {name} {fault}; mend it, or leave it out with "
            f"{excluding(settings.exclude, *map(only, tree.broken))}"
        )
    locator = Locator(tree.root, lambda: tree, settings.exclude)
    beside = {name: file for name, file in tables.items() if name.startswith("../")}
    inside = {name: file for name, file in tables.items() if name not in beside}
    if settings.label_column is not None:
        found = _from_tables(inside, locator, settings)
        if found is None:
            raise UserError(f"{tree.root} holds no table of its pictures for data.label_column")
    else:
        found = _from_folders_or_tables(tree, inside, beside, locator, settings, wanted)

    accounted = {name for name, *_ in (*found.entries, *found.left_out)}
    unlisted = [name for name in tree.pictures if name not in accounted]
    note_unlisted(found, unlisted)
    excluded = [name for name in tree.excluded if name not in accounted]
    found.left_out += [(name, "", EXCLUDED) for name in excluded]
    found.left_out += [(name, "", "not an image") for name in tree.others]
    classes = {entry.label for entry in found.entries}
    if others := [n for n in tree.others if classes.intersection(n.split("/")[:-1])]:
        found.notes.insert(0, f"other files in the class folders are not used: {some(others, 3)}")
    return found


def note_unlisted(found: Found, names: list[str]) -> None:
    found.left_out += [(name, "", "not in the table") for name in names]
    found.notes += [counted(names, "left out for not being in the table")] if names else []


def _from_folders_or_tables(
    tree: Tree,
    inside: dict[str, File],
    beside: dict[str, File],
    locator: Locator,
    settings: DataSettings,
    wanted: list[str] | None,
) -> Found:
    unread = [name for name in tree.others if name.lower().endswith(UNREAD_TABLES)]
    try:
        found = list_folders(tree, settings, wanted)
    except UserError as refusal:
        is_flat = isinstance(refusal, NoClassFolders)
        if is_flat and (from_tables := _from_tables(inside, locator, settings)):
            return from_tables
        if not (names := [*inside, *beside, *unread]):
            raise
        raise UserError(
            f"{refusal}. Or are the classes in {some(names, 4)}? {_table_advice(tree, names)}"
        ) from None

    by_folders = "; data.level=1 takes the classes from the folders"
    if unread and settings.level is None:
        raise UserError(
            f"in {tree.root}, are the classes in {some(unread)}? "
            f"{_table_advice(tree, unread)}{by_folders}"
        )
    if not inside and any(settings.columns):
        raise UserError(f"{tree.root} holds no table of its pictures, so it has no columns")
    try:
        _add_tables(found, _read_all(inside, locator, settings), tree, locator, settings)
    except UserError as refusal:
        if any(settings.columns) and settings.level is not None:
            raise
        if settings.level is None:
            raise UserError(f"{refusal}{by_folders}") from None
        found.notes.append(f"the classes are the folders, and {some(list(inside))} not used")
    for name, file in beside.items() if settings.level is None else ():
        if _contradicts(found, name, file, tree, settings):
            raise UserError(
                f"{_disagreement(tree, name)}. {_table_advice(tree, [name])}{by_folders}"
            )
    return found


def _from_tables(tables: dict[str, File], locator: Locator, settings: DataSettings) -> Found | None:
    rows = _read_all(tables, locator, settings)
    if not rows.names:
        return None
    found, used = list_rows(rows, locator, settings), list(dict.fromkeys(rows.tables))
    found.notes.insert(0, f"the labels are those in {some(used)}")
    return found


def _read_all(tables: dict[str, File], locator: Locator, settings: DataSettings) -> TableRows:
    """The rows of the tables that belong together: one for each split, or for each folder."""
    if any(split_of_path(name) == "train" for name in tables):
        tables = {name: file for name, file in tables.items() if split_of_path(name)}
    read = {}
    for name, file in tables.items():
        with suppress(NoPictureColumn):
            read[name] = read_rows(name, file, locator, settings)
    longest = max((len(rows.names) for rows in read.values()), default=0)
    together, places = TableRows(), dict[tuple[str, str | None], str]()
    for name in sorted(read, key=lambda name: split_of_path(name) != "train"):
        if not split_of_path(name) and len(read[name].names) < _SMALLEST_TABLE * longest:
            continue
        place = (posixpath.dirname(name), split_of_path(name))
        if (first := places.setdefault(place, name)) != name:
            raise UserError(
                f"in {locator.root}, are the labels in {first!r} or in {name!r}? Leave the other "
                f"out, as with {excluding(settings.exclude, only(name))}"
            )
        together.extend(read[name])
    return together


def _add_tables(
    found: Found, rows: TableRows, tree: Tree, locator: Locator, settings: DataSettings
) -> None:
    """Give the folders' pictures the splits and groups of tables that agree with the folders."""
    if not rows.names:
        return
    class_of = {entry.name: entry.label for entry in found.entries}
    table = list_rows(rows, locator, settings, [class_of.get(name, "") for name in rows.names])
    labels = [entry.label for entry in table.entries]
    folders = [class_of.get(entry.name, "") for entry in table.entries]
    if not corresponds(labels, folders):
        advice = _table_advice(tree, rows.tables[:1])
        raise UserError(f"{_disagreement(tree, rows.tables[0])}. {advice}")

    class_for = {label: own for label, own in zip(labels, folders, strict=True) if label and own}
    has_splits = len({entry.split for entry in table.entries}) > 1
    has_groups = any(entry.group for entry in table.entries)
    by_name = {entry.name: entry for entry in found.entries}
    for row in table.entries:
        # A row whose picture is not there is kept, so that it is reported as missing.
        if row.name not in by_name and (row.name in tree.pictures or row.label not in class_for):
            continue
        own = by_name.get(row.name) or row._replace(label="", group="")
        by_name[row.name] = row._replace(
            label=own.label or class_for.get(row.label, ""),
            split=row.split if has_splits and own.split == "train" else own.split,
            group=row.group if has_groups else own.group,
        )
    found.entries, found.question = list(by_name.values()), table.question
    if has_splits or has_groups:
        given = "splits" if has_splits else "groups"
        found.notes.append(f"the {given} are those of {some(list(dict.fromkeys(rows.tables)))}")


def _contradicts(found: Found, name: str, file: File, tree: Tree, settings: DataSettings) -> bool:
    """Whether a table beside the folder gives its pictures other classes than their folders do."""
    locator = Locator(
        Path(os.path.normpath(tree.root / "..")), lambda: _seen_from_above(tree), None
    )
    top = Path(os.path.normpath(tree.root)).name
    class_of = {f"{top}/{entry.name}": entry.label for entry in found.entries}
    try:
        rows = read_rows(name.removeprefix("../"), file, locator, settings)
        table = list_rows(rows, locator, settings, [class_of.get(own, "") for own in rows.names])
    except UserError:  # it may be about anything
        return False
    labelled = (entry for entry in table.entries if entry.label and class_of.get(entry.name))
    pairs = [(entry.label, class_of[entry.name]) for entry in labelled]
    return 2 * len(pairs) > len(class_of) and not corresponds(*zip(*pairs, strict=True))


def _seen_from_above(tree: Tree) -> Tree:
    top = Path(os.path.normpath(tree.root))
    return Tree(top.parent, {f"{top.name}/{name}": file for name, file in tree.pictures.items()})


def _disagreement(tree: Tree, table: str) -> str:
    return f"in {tree.root}, {table} gives the pictures other classes than their folders do"


def _table_advice(tree: Tree, names: Collection[str]) -> str:
    name = min(
        names, key=lambda name: (name.endswith(UNREAD_TABLES), split_of_path(name) != "train")
    )
    if name.lower().endswith(UNREAD_TABLES):
        return "Then save it as CSV, and give that as data.path"
    if tree.root.is_dir():
        return f"{option('path', os.path.normpath(tree.root / name))} takes them from the table"
    return "data.label_column=NAME, or a number from 0, takes them from the table"
