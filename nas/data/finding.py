"""Which kind of source the `data.*` options name, and whether it has changed."""

import os
import posixpath
import re
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from nas.data import hub
from nas.data.archives import open_archive
from nas.data.arrays import list_built_in, list_npz
from nas.data.directory import UNREAD_TABLES, likely_tables, list_tree, note_unlisted
from nas.data.labelling import NoPictureColumn, list_rows, read_rows
from nas.data.listing import SPLIT_NAMES, Found, split_in
from nas.data.locating import Locator
from nas.data.settings import DataSettings
from nas.data.tables import TABLE_SUFFIXES
from nas.data.tree import EXCLUDED, HIDDEN, Exclusion, Tree, has_suffix, scan
from nas.errors import UserError


class Source(NamedTuple):
    """Where a data set's images are, before any has been read."""

    state: object
    """Changes whenever the images or their labels do."""
    find: Callable[[Path], Found]
    """Takes a scratch folder. May be slow, and is called only if the cache lacks something."""
    file_named: Callable[[str], Any] | None = None
    """For a folder or an archive: the picture at a path in it, whatever its class."""


def path_of(settings: DataSettings) -> Path | None:
    return Path(settings.path).expanduser().absolute() if settings.path else None


def cache_of(settings: DataSettings) -> Path:
    return Path(settings.cache).expanduser().absolute()


def is_table(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in TABLE_SUFFIXES and path.is_file()


def find_source(settings: DataSettings, wanted: list[str] | None, closing: ExitStack) -> Source:
    """Its pictures can be read until `closing` ends."""
    path = path_of(settings)
    if path is not None and path.is_dir():
        return _folder(path, settings, wanted)
    if path is not None and not path.is_file():
        raise UserError(f"data.path: {path} is not a folder or a file")
    suffix = path.suffix.lower() if path else ""
    if path is not None and suffix not in (*TABLE_SUFFIXES, ".parquet", ".npz"):
        return _archive(path, settings, wanted, closing)
    if settings.level is not None:
        raise UserError("data.level chooses among folders, and this data has none")
    if path is not None and is_table(path):
        return _tables(path, settings)
    if path is not None and suffix == ".parquet":
        return _parquet([str(path)], path, settings)
    if settings.exclude is not None:
        raise UserError("data.exclude leaves out files, and this data has none")
    if settings.hub is not None:
        shards = hub.fetch(settings.hub)
        files = [file["filename"] for own in shards.values() for file in own[0].cache_files]
        return Source(files, lambda _: hub.list_shards(shards, settings))
    if any(settings.columns[:3]) or (settings.group_column and path is None):
        raise UserError("only a table, Parquet files or data.hub have columns to choose from")
    if path is None:
        return Source(
            None, lambda _: list_built_in(settings.name, cache_of(settings) / "downloads")
        )
    return Source(stamps([path]), lambda _: list_npz(path, settings))


def stamps(paths: list[Any]) -> list[tuple[int, ...]]:
    """What tells that a file has changed; nothing for one that is not there."""
    found: list[tuple[int, ...]] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
            # The mode counts, because a change of permissions can make an image readable.
            found.append((status.st_size, status.st_mtime_ns, status.st_mode))
        except OSError, ValueError:
            found.append(())
    return found


def _folder(path: Path, settings: DataSettings, wanted: list[str] | None) -> Source:
    tree = scan(path, cache_of(settings))
    tree.exclude(settings.exclude)
    shards = sorted(str(f) for name, f in tree.others.items() if name.lower().endswith(".parquet"))
    # Parquet may come with a preview picture, and class folders with a table about them.
    if shards and len(set(map(posixpath.dirname, tree.pictures))) < 2 and not tree.broken:
        return _parquet(shards, path, settings)
    tables = likely_tables(tree)
    files = {**tree.pictures, **tables}
    # Logs come and go at the top of `data.path=.`, and runs below it; neither changes the data.
    others = [*tree.others, *tree.excluded]
    others = [name for name in others if "/" in name or name.lower().endswith(UNREAD_TABLES)]
    folders = [name for name in tree.folders if not any(o.startswith(name) for o in tree.ours)]
    marks = stamps(list(files.values()))

    def find(_: Path) -> Found:
        return _with_missing(list_tree(tree, tables, settings, wanted), list(files), marks)

    return Source((list(files), marks, others, folders, tree.broken), find, tree.pictures.get)


def _archive(
    path: Path, settings: DataSettings, wanted: list[str] | None, closing: ExitStack
) -> Source:
    @cache
    def tree() -> Tree:
        opened = open_archive(path, closing)
        opened.exclude(settings.exclude)
        return opened

    return Source(
        stamps([path]),
        lambda _: list_tree(tree(), likely_tables(tree()), settings, wanted),
        lambda name: tree().pictures.get(name),
    )


def _parquet(paths: list[str], given: Path, settings: DataSettings) -> Source:
    def find(scratch: Path) -> Found:
        return hub.list_shards(hub.read_parquet(paths, given, scratch), settings)

    return Source((paths, stamps(paths)), find)


def _tables(path: Path, settings: DataSettings) -> Source:
    exclusion = Exclusion(settings.exclude or "")

    def tree() -> Tree:
        scanned = scan(path.parent, cache_of(settings))
        kept = {name: file for name, file in scanned.pictures.items() if not exclusion.covers(name)}
        # Ids of excluded pictures must still be found, unless another picture has the same.
        stems = {Path(name).stem for name in kept}
        scanned.pictures = {
            name: file
            for name, file in scanned.pictures.items()
            if name in kept or Path(name).stem not in stems
        }
        return scanned

    locator = Locator(path.parent, tree, settings.exclude)
    rows = read_rows(path.name, str(path), locator, settings)
    tables = [path, *(own for own in _other_splits(path) if not exclusion.covers(own.name))]
    for table in tables[1:]:
        with suppress(NoPictureColumn):
            rows.extend(read_rows(table.name, str(table), locator, settings))
    marks = stamps(list(map(locator.file, rows.names)))

    def find(_: Path) -> Found:
        found = _with_missing(list_rows(rows, locator, settings), rows.names, marks)
        if len(used := list(dict.fromkeys(rows.tables))) > 1:
            found.notes.insert(0, f"the splits are those of {', '.join(map(repr, used))}")
        unlisted = _pictures_beside(rows.names, path.parent)
        found.left_out += [(name, "", EXCLUDED) for name in unlisted if exclusion.covers(name)]
        note_unlisted(found, [name for name in unlisted if not exclusion.covers(name)])
        return found

    return Source((rows.names, marks, stamps(tables)), find)


def _other_splits(table: Path) -> list[Path]:
    """Beside `train.txt`, the lists whose names differ from it only in the split."""
    if split_in(table.stem) != "train":
        return []
    name = table.name.lower()
    siblings = {
        name[: found.start()] + word + name[found.end() :]
        for found in re.finditer("train(ing)?", name)  # `strain_train.csv` has two
        for word, split in SPLIT_NAMES.items()
        if split != "train"
    }
    return sorted(path for path in table.parent.iterdir() if path.name.lower() in siblings)


def _pictures_beside(listed: list[str], root: Path) -> list[str]:
    """Those that share a folder with listed ones, and are not listed."""
    known, unlisted = set(listed), []
    for folder in sorted({name.rpartition("/")[0] for name in listed}):
        with suppress(OSError, ValueError):
            files = sorted(os.listdir(root / folder))  # noqa: PTH208 (pathlib is slower)
            prefix = f"{folder}/" if folder else ""
            names = (prefix + f for f in files if has_suffix(f) and not f.startswith(HIDDEN))
            unlisted += [name for name in names if name not in known]
    return unlisted


def _with_missing(found: Found, names: list[str], marks: list[tuple[int, ...]]) -> Found:
    """Put None for each picture that is not on the disk. These `names` have these stamps."""
    present = {name for name, mark in zip(names, marks, strict=True) if mark}
    for row, entry in enumerate(found.entries):
        if entry.name not in present and not Path(entry.picture).is_file():
            found.entries[row] = entry._replace(picture=None)
    return found
