"""The pictures that `nas.predict` was given, with whatever their source says about them.

Unlike training, this takes a single picture, any layout of folders, and data without labels.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nas.data.archives import open_archive
from nas.data.columns import Columns, by_names, clean_labels, find_column, one_hot_labels
from nas.data.directory import likely_tables
from nas.data.finding import cache_of, find_source, is_table, path_of
from nas.data.labelling import NoPictureColumn, TableRows, read_rows
from nas.data.listing import Found, match_classes, split_in
from nas.data.locating import Locator
from nas.data.settings import NONE, DataSettings
from nas.data.tree import Exclusion, Tree, has_suffix, scan
from nas.errors import UserError, some

OWN_COLUMNS = ("prediction", "confidence")
"""A table that has these was written by `nas.predict`."""


@dataclass
class Inputs:
    """The lists are aligned. A label or a split that is not known is ""."""

    names: list[str]
    pictures: list[Any]
    labels: list[str]
    splits: list[str]
    columns: Columns = field(default_factory=dict)
    """The other columns of their table."""
    notes: list[str] = field(default_factory=list)

    def only(self, rows: Sequence[int]) -> Inputs:
        def picked(cells: list[Any]) -> list[Any]:
            return [cells[row] for row in rows]

        lists = self.names, self.pictures, self.labels, self.splits
        names, pictures, labels, splits = map(picked, lists)
        columns = {name: picked(cells) for name, cells in self.columns.items()}
        return Inputs(names, pictures, labels, splits, columns, self.notes)


def find_inputs(settings: DataSettings, classes: list[str], closing: ExitStack) -> Inputs:
    """Labels are spelled as the `classes` that they mean. Pictures last until `closing` ends."""
    path = path_of(settings)
    if path is None or not path.exists() or path.suffix.lower() in (".npz", ".parquet"):
        inputs = _as_for_training(settings, closing)
    elif path.is_file() and has_suffix(path.name):
        inputs = Inputs([path.name], [str(path)], [""], [""])
    elif is_table(path):
        inputs = _from_table(path, settings, classes)
    else:
        tree = scan(path, cache_of(settings)) if path.is_dir() else open_archive(path, closing)
        tree.exclude(settings.exclude)
        if not tree.pictures and any(name.lower().endswith(".parquet") for name in tree.others):
            inputs = _as_for_training(settings, closing)
        else:
            inputs = _from_tree(tree, settings, classes)
    if not inputs.names:
        raise UserError(f"data.path: {path} holds no images")
    meant = match_classes(set(inputs.labels), classes)
    inputs.labels = [meant.get(label, label) for label in inputs.labels]
    return inputs


def _as_for_training(settings: DataSettings, closing: ExitStack) -> Inputs:
    source = find_source(settings, None, closing)
    found: Found = source.find(Path(closing.enter_context(TemporaryDirectory())))
    names, labels, splits, _, pictures = ([e[part] for e in found.entries] for part in range(5))
    # Whatever has no splits is called train, for want of another name.
    splits = splits if len(set(splits)) > 1 else [""] * len(names)
    return Inputs(names, pictures, labels, splits, found.columns)


def _from_table(path: Path, settings: DataSettings, classes: list[str]) -> Inputs:
    if settings.level is not None:
        raise UserError("data.level chooses among folders, and this data has none")
    locator = Locator(path.parent, lambda: scan(path.parent, cache_of(settings)), settings.exclude)
    rows = read_rows(path.name, str(path), locator, settings)
    labels, columns = _labels_and_columns(rows, settings, classes)
    pictures = list(map(locator.file, rows.names))
    labels = labels or _by_folders(rows.names, settings, classes)
    inputs = Inputs(rows.names, pictures, labels, _splits(rows.names, columns, settings), columns)
    exclusion = Exclusion(settings.exclude or "")
    return inputs.only([row for row, name in enumerate(rows.names) if not exclusion.covers(name)])


def _from_tree(tree: Tree, settings: DataSettings, classes: list[str]) -> Inputs:
    """Every picture. Class folders label them, unless there are none or a column is named."""
    names = list(tree.pictures)
    by_folders = _by_folders(names, settings, classes)
    needs_table = settings.label_column is not None or not any(by_folders)
    in_tables, columns, notes = dict[str, str](), dict[str, dict[str, str]](), []
    for rows in _tables_in(tree, settings):
        if not needs_table and not rows.has_header:
            continue
        labels, others = _labels_and_columns(rows, settings, classes)
        for name, cells in others.items():
            columns.setdefault(name, {}).update(zip(rows.names, cells, strict=True))
        if needs_table and match_classes(set(labels), classes):
            notes.append(f"the labels are those in {rows.tables[0]!r}")
            for name, label in zip(rows.names, labels, strict=True):
                if label and in_tables.setdefault(name, label) != label:
                    raise UserError(
                        f"the tables in {tree.root} give {name!r} two labels; "
                        "give the right table as data.path"
                    )
    if settings.label_column not in (None, NONE) and not in_tables:
        raise UserError(
            f"no table in {tree.root} has any of the classes {some(classes, 5)} in "
            f"data.label_column={settings.label_column}"
        )
    notes += [f"{name!r} is skipped: it {fault}" for name, fault in tree.broken.items()]
    labels = [in_tables.get(name, "") for name in names] if needs_table else by_folders
    aligned = {title: [cells.get(name, "") for name in names] for title, cells in columns.items()}
    splits = _splits(names, aligned, settings)
    return Inputs(names, list(tree.pictures.values()), labels, splits, aligned, notes)


def _tables_in(tree: Tree, settings: DataSettings) -> Iterator[TableRows]:
    locator = Locator(tree.root, lambda: tree, settings.exclude)
    for name, file in likely_tables(tree).items() if tree.others else ():
        if name.startswith("../"):
            continue
        try:
            rows = read_rows(name, file, locator, settings)
        except NoPictureColumn:
            continue
        if not set(OWN_COLUMNS) <= set(rows.header):
            yield rows


def _labels_and_columns(
    rows: TableRows, settings: DataSettings, classes: list[str]
) -> tuple[list[str], Columns]:
    """A table need not have labels. A column of nothing but the classes is taken for them."""
    columns = {name: cells for name, cells in rows.columns.items() if name not in OWN_COLUMNS}
    if settings.label_column == NONE:
        return [], columns

    def holds_classes(cells: list[str]) -> bool:
        values = set(clean_labels(cells)) - {""}
        return 0 < len(values) == len(match_classes(values, classes))

    evident = [name for name, cells in columns.items() if holds_classes(cells)]
    if name := find_column("label", columns, by_names(settings, rows.header), evident):
        return clean_labels(columns.pop(name)), columns
    named = {name: columns[name] for name in match_classes(columns, classes)}
    labels, marked = one_hot_labels(named, rows.where)
    return labels, {name: cells for name, cells in columns.items() if name not in marked}


def _by_folders(names: list[str], settings: DataSettings, classes: list[str]) -> list[str]:
    """The innermost folder that is named for a class, or else one that lies beside such a folder.

    The classes say which level is meant, so `data.level` is not needed.
    """
    if settings.label_column == NONE:
        return [""] * len(names)
    paths = {folder: folder.split("/") for folder in set(_folders(names)) - {""}}
    known = match_classes({part for parts in paths.values() for part in parts}, classes)
    labels, parents = {}, set()
    for folder, parts in paths.items():
        if depths := [depth for depth, part in enumerate(parts) if part in known]:
            labels[folder] = parts[depths[-1]]
            parents.add(tuple(parts[: depths[-1]]))
    for folder in paths.keys() - labels.keys():
        parts = paths[folder]
        beside = [part for depth, part in enumerate(parts) if tuple(parts[:depth]) in parents]
        labels[folder] = beside[-1] if beside else ""
    return [labels.get(folder, "") for folder in _folders(names)]


def _splits(names: list[str], columns: Columns, settings: DataSettings) -> list[str]:
    """From a column, which leaves `columns`, or else from the folders."""

    @cache
    def named_in(text: str) -> str:
        return next(filter(None, map(split_in, text.split("/"))), "")

    name = find_column("split", columns, settings)
    if name and any(map(named_in, columns[name])):
        return list(map(named_in, columns.pop(name)))
    return list(map(named_in, _folders(names)))


def _folders(names: Iterable[str]) -> Iterator[str]:
    return (name.rpartition("/")[0] for name in names)


def place_of(settings: DataSettings) -> str:
    """With a picture's name joined to it, this tells the picture from that of any other source."""
    if (path := path_of(settings)) is None:
        return settings.hub or settings.name
    return os.path.realpath(path.parent if is_table(path) or has_suffix(path.name) else path)
