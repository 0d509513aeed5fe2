"""Hugging Face data sets, by name or as Parquet files."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from nas.data.arrays import class_names, distinct, group_name, in_natural_order
from nas.data.cache import check_space
from nas.data.decoding import spool
from nas.data.listing import SPLIT_NAMES, Entry, Listing, arrange
from nas.data.settings import DataSettings
from nas.data.tables import choose_columns, split_named, unused_columns
from nas.errors import UserError, some


def fetch(name: str) -> dict[str, Any]:
    """The tables of NAME or NAME:CONFIGURATION by split, through the library's own cache."""
    repository, _, configuration = name.partition(":")
    library = _library()
    try:
        return dict(library.load_dataset(repository, configuration or None))
    except Exception as error:  # the library and its HTTP client share no base class
        raise UserError(f"cannot load data.hub={name}: {_reason(error)}") from None


def read_parquet(paths: list[str], root: Path, scratch: Path) -> dict[str, Any]:
    """The tables by split, which a word in each file's path below `root` names."""
    files = defaultdict(list)
    for path in paths:
        words = re.findall("[a-z]+", str(Path(path).relative_to(root)).lower())
        split = next((word for word in reversed(words) if word in SPLIT_NAMES), None)
        files[split or Path(path).stem.partition("-")[0]].append(path)
    if len(files) == 1 or not files.keys() & SPLIT_NAMES.keys():
        files = defaultdict(list, train=paths)
    for split, own in files.items():
        if len(folders := sorted({str(Path(path).parent) for path in own})) > 1:
            raise UserError(f"{some(folders)} each hold a {split} split; give one as data.path")
    library = _library()
    check_space(scratch, sum(Path(path).stat().st_size for path in paths), f"reading {root}")
    # The library takes paths for patterns, and would misread brackets in them.
    links = {path: scratch / f"{number}.parquet" for number, path in enumerate(paths)}
    for path, link in links.items():
        link.symlink_to(path)
    try:
        return {
            split: library.Dataset.from_parquet(
                [str(links[path]) for path in own], cache_dir=str(scratch)
            )
            for split, own in files.items()
        }
    except Exception as error:
        raise UserError(f"cannot read {some(paths, 3)}: {_reason(error)}") from None


def list_tables(
    tables: dict[str, Any], settings: DataSettings, wanted: list[str] | None, scratch: Path
) -> Listing:
    known = {name: table for name, table in tables.items() if name.lower() in SPLIT_NAMES}
    splits = {SPLIT_NAMES[name.lower()]: table for name, table in sorted(known.items())}
    if "train" not in splits or len(splits) < len(known):
        raise UserError(
            f"the splits must be train and optionally val and test, not {some(list(tables))}"
        )
    library, features = _library(), splits["train"].features
    typed = {
        role: [name for name, feature in features.items() if isinstance(feature, kind)]
        for role, kind in (("image", library.Image), ("label", library.ClassLabel))
    }
    columns = choose_columns(list(features), settings, typed)
    image, label = columns["image"], columns["label"]
    if len(splits) > 1:  # they are the splits, then
        columns.pop("split", None)
    notes = unused_columns(list(features), columns)

    entries: list[Entry] = []
    for split, table in splits.items():
        rows = _rows(table, image, [columns.get(role) for role in ("label", "split", "group")])
        names = distinct(getattr(table.features.get(label), "names", []))
        labels = class_names([row[1] for row in rows], names)
        for number, (path, _, own, group) in enumerate(rows):
            name = f"{split}/{number}" + (f"/{Path(path).name}" if path else "")
            own = split_named(str(own), name) if "split" in columns else split
            entries.append((name, labels[number], own, group_name(group), (split, number)))
    order = distinct(getattr(features[label], "names", [])) or in_natural_order(entries)
    if unused := [name for name in tables if name not in known]:
        notes.append(f"splits not used: {some(unused)}")
    listing = arrange(entries, wanted, notes, order)

    size = sum(table.data.nbytes for table in splits.values())
    check_space(scratch, size * len(listing.pictures) // len(entries), "unpacking the images")
    contents = _contents(splits, image, set(listing.pictures), settings.hub is not None)
    return replace(listing, pictures=spool(contents, len(listing.pictures), scratch))


def _rows(table: Any, image: str, others: list[str | None]) -> list[tuple[Any, ...]]:
    """Each image's file name and other cells, without its bytes."""
    import pyarrow

    arrow, absent = table.data.table, [None] * len(table)
    cells = [arrow[name].to_pylist() if name in table.features else absent for name in others]
    flat = arrow.select([image] if image in table.features else []).flatten()
    if f"{image}.path" in flat.column_names:
        return list(zip(flat[f"{image}.path"].to_pylist(), *cells, strict=True))
    if flat.schema.types in ([pyarrow.binary()], [pyarrow.large_binary()]):
        return list(zip(absent, *cells, strict=True))
    raise UserError(f"the column {image!r} holds no images; for a table of paths, use a CSV")


def _contents(
    splits: dict[str, Any], image: str, kept: set[tuple[str, int]], may_link: bool
) -> Iterator[bytes]:
    from datasets.utils.file_utils import xopen

    for split, table in splits.items():
        for number, scalar in enumerate(table.data.table[image]):
            if (split, number) not in kept:
                continue
            cell = scalar.as_py()
            if isinstance(cell, dict) and cell["bytes"] is None and cell["path"]:
                if not may_link:
                    raise UserError(f"the column {image!r} holds paths, not images; use a CSV")
                with xopen(cell["path"], "rb") as file:  # may lie in a downloaded archive
                    yield file.read()
            else:
                yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""


def _library() -> Any:
    try:
        import datasets
    except ImportError:
        raise UserError('Hugging Face data needs the hub extra: pip install ".[hub]"') from None
    return datasets


def _reason(error: BaseException) -> str:
    return " ".join(str(error.__cause__ or error).split())
