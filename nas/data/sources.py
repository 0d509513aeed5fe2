"""From the `data.*` options to a stored data set."""

import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nas.data import hub
from nas.data.archives import list_archive
from nas.data.arrays import list_built_in, list_npz
from nas.data.cache import building, key, open_entry
from nas.data.dataset import PIXELS, SPLITS_TABLE, Dataset, Images, map_pixels
from nas.data.decoding import Decoded, decode, typical_side
from nas.data.folders import files, list_tree, scan
from nas.data.listing import Listing, counted, read_class_list
from nas.data.settings import DataSettings
from nas.data.splits import complete_splits
from nas.data.tables import list_csv
from nas.errors import UserError, some
from nas.files import write_csv, write_json, write_whole

_FORMAT = 2
"""Part of every cache key: raise it when the same files would be read or split differently."""


class _Source(NamedTuple):
    state: object
    """Changes whenever the images or their labels do."""
    read: Callable[[Path], Listing]
    """Takes a scratch folder. May be slow, and is called only if the cache lacks something."""


def load_dataset(settings: DataSettings, largest: int) -> tuple[Dataset, list[str]]:
    """The data set and notes for the user. `largest` caps an image size that was left to us."""
    root = Path(settings.cache).expanduser().absolute()
    wanted = read_class_list(Path(settings.classes).expanduser()) if settings.classes else None
    path = Path(settings.path).expanduser().absolute() if settings.path else None
    source = _find(settings, path, root, wanted)
    origin = key(settings.name, settings.hub, str(path), wanted)

    # Three steps are cached, each inside the last: listing, decoding at a size, and splitting.
    with open_entry(root, origin, key(_FORMAT, source.state, settings.columns)) as (entry, scratch):
        read = cache(lambda: source.read(scratch))
        if not (entry / "side.json").exists():
            pairs = zip(read().pictures, read().splits, strict=True)
            side = typical_side([picture for picture, split in pairs if split == "train"])
            write_whole(entry / "listing.json", json.dumps(vars(replace(read(), pictures=[]))))
            write_json(entry / "side.json", side)
        size = min(largest, _json(entry / "side.json"))
        size = size if settings.size == "auto" else settings.size

        if not (sized := entry / f"{size}px").exists():
            with building(sized, scratch) as built:
                decoded = decode(read().pictures, size, built / PIXELS)
                write_whole(built / "decoded.json", json.dumps(decoded))

        folder = sized / key(settings.split_seed, settings.group, settings.skip_unreadable)
        if not folder.exists():
            with building(folder, scratch) as built:
                _split(sized, settings, built)
        return Dataset.open(folder), _json(folder / "notes.json")


def _find(
    settings: DataSettings, path: Path | None, root: Path, wanted: list[str] | None
) -> _Source:
    def parquet(paths: list[str], folder: Path) -> _Source:
        def read(scratch: Path) -> Listing:
            tables = hub.read_parquet(paths, folder, scratch)
            return hub.list_tables(tables, settings, wanted, scratch)

        return _Source((paths, _stamps(paths)), read)

    if settings.hub is not None:
        tables = hub.fetch(settings.hub)
        paths = [file["filename"] for table in tables.values() for file in table.cache_files]
        return _Source(paths, lambda scratch: hub.list_tables(tables, settings, wanted, scratch))
    if path is not None and path.is_dir():
        tree, paths = scan(path)
        # Parquet may come with a preview picture, and class folders with a table about them.
        if paths and len({name.rpartition("/")[0] for name, _ in files(tree)}) < 2:
            return parquet(paths, path)
    elif path is not None and not path.is_file():
        raise UserError(f"data.path: {path} is not a folder or a file")
    elif path is not None and path.suffix.lower() in (".csv", ".tsv", ".txt"):
        return _of_files(list_csv(path, settings, wanted), settings)
    elif path is not None and path.suffix.lower() == ".parquet":
        return parquet([str(path)], path.parent)

    if any(settings.columns):
        raise UserError("only a CSV, Parquet files or data.hub have columns to choose from")
    if path is None:
        return _Source(None, lambda _: list_built_in(settings.name, root / "downloads", wanted))
    arrange = partial(list_tree, root=path, wanted=wanted, grouped=settings.group is not None)
    if path.is_dir():
        return _of_files(arrange(tree), settings)
    if path.suffix.lower() == ".npz":
        return _Source(_stamps([str(path)]), lambda _: list_npz(path, wanted))
    return _Source(_stamps([str(path)]), lambda scratch: list_archive(path, arrange, scratch))


def _of_files(listing: Listing, settings: DataSettings) -> _Source:
    stamps = _stamps(listing.pictures)
    missing = [file for file, stamp in zip(listing.pictures, stamps, strict=True) if not stamp]
    if missing and not settings.skip_unreadable:
        raise _unreadable(f"are missing: {some(missing, 5)}")
    return _Source((vars(replace(listing, pictures=[])), stamps), lambda _: listing)


def _stamps(paths: list[str]) -> list[tuple[int, ...]]:
    stamps: list[tuple[int, ...]] = []
    for path in paths:
        try:
            status = os.stat(path)  # noqa: PTH116 (pathlib would double the time)
            # The mode counts, because a change of permissions can make an image readable.
            stamps.append((status.st_size, status.st_mtime_ns, status.st_mode))
        except (OSError, ValueError):
            stamps.append(())
    return stamps


def _split(sized: Path, settings: DataSettings, folder: Path) -> None:
    listing = Listing(**_json(sized.with_name("listing.json")))
    decoded = Decoded(*_json(sized / "decoded.json"))
    unreadable = [f"{listing.names[row]} ({reason})" for row, reason in decoded.unreadable]
    if unreadable and not settings.skip_unreadable:
        full = sized / "unreadable.csv"
        write_csv(full, ((listing.names[row], reason) for row, reason in decoded.unreadable))
        listed = f" (all are in {full})" if len(unreadable) > 10 else ""
        raise _unreadable(f"cannot be read: {some(unreadable, 10)}{listed}")
    rows, groups, left_out, notes = complete_splits(
        listing, decoded, settings.group, settings.split_seed
    )
    skipped = [counted(unreadable, "skipped as unreadable")] if unreadable else []
    if decoded.bits < 16:
        notes.append(f"the 16-bit images use only {decoded.bits} bits, and are scaled by those")
    write_json(folder / "notes.json", listing.notes + skipped + notes)

    pixels, labels = map_pixels(sized / PIXELS, decoded.shape), np.array(listing.labels, np.int64)
    splits = {name: Images(pixels, own, labels[own]) for name, own in rows.items()}
    Dataset.store(folder, splits, groups, listing.classes, decoded.original_size, decoded.bits)

    placed = {row: name for name, own in rows.items() for row in own.tolist()}
    table = [("name", "class", "split", "left out")]
    table += [
        (name, listing.classes[label], placed.get(row, ""), left_out.get(row, ""))
        for row, (name, label) in enumerate(zip(listing.names, listing.labels, strict=True))
    ]
    table += [(name, label, "", reason) for name, label, reason in listing.left_out]
    write_csv(folder / SPLITS_TABLE, table)


def _unreadable(which: str) -> UserError:
    return UserError(f"these images {which}; data.skip_unreadable=true leaves them out")


def _json(path: Path) -> Any:
    return json.loads(path.read_bytes())
