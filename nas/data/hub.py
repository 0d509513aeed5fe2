"""Hugging Face data sets, by name or as Parquet files."""

import re
from collections import defaultdict
from functools import partial
from pathlib import Path
from typing import Any

from nas.data.arrays import class_names, distinct
from nas.data.cache import check_space
from nas.data.columns import (
    Columns,
    as_cell,
    by_names,
    choices,
    find_column,
    one_hot_labels,
    question_about_ids,
    read_splits,
    unused_note,
)
from nas.data.decoding import Packed
from nas.data.listing import SPLIT_NAMES, Entry, Found
from nas.data.settings import DataSettings
from nas.errors import UserError, some

Shards = dict[str, list[Any]]
"""The library's tables by split. Each may number its classes in its own way."""


def fetch(name: str) -> Shards:
    """The tables of NAME or NAME:CONFIGURATION by split, through the library's own cache."""
    repository, _, configuration = name.partition(":")
    library = _library()
    try:
        tables = library.load_dataset(repository, configuration or None)
        return {split: [table] for split, table in tables.items()}
    except Exception as error:  # the library and its HTTP client share no base class
        raise UserError(f"cannot load data.hub={name}: {_reason(error)}") from None


def read_parquet(paths: list[str], given: Path, scratch: Path) -> Shards:
    """The tables by split, which a word in each file's path below `given` names."""
    root = given if given.is_dir() else given.parent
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
    if given.is_dir():
        _refuse_missing_shards(paths)
    library = _library()
    check_space(scratch, sum(Path(path).stat().st_size for path in paths), f"reading {root}")
    # The library takes paths for patterns, and would misread brackets in them.
    links = {path: scratch / f"{number}.parquet" for number, path in enumerate(paths)}
    for path, link in links.items():
        link.symlink_to(path)
    try:
        return {
            split: [
                library.Dataset.from_parquet(str(links[p]), cache_dir=str(scratch)) for p in own
            ]
            for split, own in files.items()
        }
    except Exception as error:
        raise UserError(f"cannot read {some(paths, 3)}: {_reason(error)}") from None


def _refuse_missing_shards(paths: list[str]) -> None:
    series = defaultdict(list)
    for path in paths:
        if shard := re.fullmatch(r"(.*)-\d+-of-(\d+).*", path):
            series[shard[1], int(shard[2])].append(path)
    for (name, count), present in series.items():
        if len(present) < count:
            raise UserError(
                f"only {len(present)} of the {count} shards of {name} are there; fetch the rest, "
                "or rename these without `-of-` to use only them"
            )


def list_shards(shards: Shards, settings: DataSettings) -> Found:
    known = {name: own for name, own in shards.items() if name.lower() in SPLIT_NAMES}
    by_split = {SPLIT_NAMES[name.lower()]: own for name, own in sorted(known.items())}
    if "train" not in by_split or len(by_split) < len(known):
        raise UserError(
            f"the splits must be train and optionally val and test, not {some(list(shards))}"
        )
    library, features = _library(), by_split["train"][0].features
    settings = by_names(settings, list(features))
    images, classed = (
        [name for name, feature in features.items() if isinstance(feature, kind)]
        for kind in (library.Image, library.ClassLabel)
    )
    header: Columns = {name: [] for name in features}
    if (image := find_column("image", header, settings, images)) is None:
        raise UserError(f"which is the image column? Give {choices('image', header, list(header))}")
    label = find_column("label", header, settings, classed)

    names, splits, labels, pictures = list[str](), list[str](), list[str](), list[Packed]()
    plain = [name for name in features if name not in (image, label) and _is_plain(features[name])]
    unused: Columns = {name: [] for name in plain}
    classes: dict[str, None] = {}
    for split, tables in by_split.items():
        first = len(names)
        for table in tables:
            for path, picture in _pictures(table, image, len(names), settings.hub is not None):
                names.append(
                    f"{split}/{len(names) - first}" + (f"/{Path(path).name}" if path else "")
                )
                pictures.append(picture)
            own_classes = distinct(getattr(table.features.get(label), "names", []))
            classes |= dict.fromkeys(own_classes)
            labels += class_names(_cells(table, label), own_classes)
            splits += [split] * len(table)
            for name, cells in unused.items():
                cells += map(as_cell, _cells(table, name))

    found = Found([], named_classes=list(classes), is_ordered=True)
    group = find_column("group", unused, settings)
    groups = unused.pop(group) if group else [""] * len(names)
    used: list[str] = []
    if label is None:
        labels, used = one_hot_labels(unused, names.__getitem__)
        if not used:
            labels = [""] * len(names)
            found.question = f"which column has the classes? Give {choices('label', unused, plain)}"
    if len(by_split) == 1:  # otherwise they are the splits
        rest = {name: cells for name, cells in unused.items() if name not in used}
        by_column, of_splits = read_splits(rest, labels, settings, names.__getitem__)
        splits, used = by_column or splits, used + of_splits
    unused = {name: cells for name, cells in unused.items() if name not in used}
    found.entries = list(map(Entry, names, labels, splits, groups, pictures, strict=True))
    found.columns = unused | ({group: groups} if group else {})
    if not classes:
        found.typed_at = {own: name for name, own in zip(names, labels, strict=True) if own}
    if not group and not found.question:
        free = {name: cells for name, cells in unused.items() if name not in classed}
        found.question = question_about_ids(free, labels, settings)
    found.notes = unused_note([n for n in features if n not in (image, label, group, *used)])
    if others := [name for name in shards if name not in known]:
        found.notes.append(f"splits not used: {some(others)}")
    for name in others:
        count = sum(map(len, shards[name]))
        found.left_out += [(f"{name}/{n}", "", "in a split that is not used") for n in range(count)]
    return found


def _is_plain(feature: Any) -> bool:
    library = _library()
    return isinstance(feature, library.Value | library.ClassLabel) and "binary" not in feature.dtype


def _cells(table: Any, name: str | None) -> list[Any]:
    return table.data.table[name].to_pylist() if name in table.features else [None] * len(table)


def _pictures(
    table: Any, image: str, first: int, may_link: bool
) -> list[tuple[str | None, Packed]]:
    """Each image's file name and the way to its bytes. `first` is the table's first row in all."""
    import pyarrow

    flat = table.data.table.select([image] if image in table.features else []).flatten()
    if f"{image}.path" in flat.column_names:
        paths = flat[f"{image}.path"].to_pylist()
    elif flat.schema.types in ([pyarrow.binary()], [pyarrow.large_binary()]):
        paths = [None] * len(table)
    else:
        raise UserError(f"the column {image!r} holds no images; for a table of paths, use a CSV")
    column = table.data.table[image]

    def read(row: int) -> bytes:
        from datasets.utils.file_utils import xopen

        cell = column[row].as_py()
        if not isinstance(cell, dict):
            return cell or b""
        if cell["bytes"] is None and cell["path"]:
            if not may_link:
                raise UserError(f"the column {image!r} holds paths, not images; use a CSV")
            with xopen(cell["path"], "rb") as file:  # may lie in a downloaded archive
                return file.read()
        return cell["bytes"] or b""

    size = column.nbytes // max(1, len(table))
    return [(path, Packed(size, first + n, partial(read, n))) for n, path in enumerate(paths)]


def _library() -> Any:
    try:
        import datasets
    except ImportError:
        raise UserError('Hugging Face data needs the hub extra: pip install ".[hub]"') from None
    return datasets


def _reason(error: BaseException) -> str:
    return " ".join(str(error.__cause__ or error).split())
