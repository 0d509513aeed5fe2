"""Reading images as release 0.2.0 did, for its runs to go on with the data that they began with.

This is the half of `nas.run.migration` that needs the insides of this package.
"""

import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from nas.data.cache import building, key, open_entry
from nas.data.dataset import PIXELS, SPLITS, Dataset, map_pixels
from nas.data.decoding import UNREADABLE, Picture, decode, readable, unpack
from nas.data.finding import Source, cache_of, find_source, is_table, path_of, stamps
from nas.data.groups import name_groups, number_groups
from nas.data.labels import loosely
from nas.data.listing import Found, Listing
from nas.data.pictures import read_picture
from nas.data.settings import DataSettings
from nas.data.sources import FORMAT, opened, store
from nas.data.splits import Splits
from nas.errors import UserError, some

HEADER_OF_0_2 = ["name", "class", "split", "left out"]
_MOST_SPARSE_BITS = 14

Record = list[list[str]]
"""The rows of a run's `splits.csv`."""


def load_as_recorded(
    settings: DataSettings, largest: int, record: Record, run: Path
) -> tuple[Dataset, list[str]]:
    """The data set with the classes and splits of the run's `record`, and a note that says so."""
    size = largest if settings.size == "auto" else settings.size
    origin = key(settings.name, settings.hub, str(path_of(settings)), "recorded")
    with ExitStack() as closing:
        source = _source(settings, record, closing)
        state = key(FORMAT, source.state, record, settings.group, settings.columns)
        entry, scratch = closing.enter_context(open_entry(cache_of(settings), origin, state))
        if not (sized := entry / f"{size}px").exists():
            listing = _listing(source, record, settings, scratch, run)
            pictures, bits = _as_read_then(unpack(listing.pictures, scratch))
            with building(sized, scratch) as built:
                decoded = decode(pictures, list(range(len(pictures))), size, built / PIXELS, bits)
                if lost := [listing.names[row] for row, _ in decoded.unreadable]:
                    raise UserError(f"run={run} has images that are gone or damaged: {some(lost)}")
                names = name_groups(listing, settings.group)
                rows = {name: np.flatnonzero(np.array(listing.splits) == name) for name in SPLITS}
                splits = Splits(rows, number_groups(names, listing.names)[0], names, {}, [])
                with building(built / "recorded", scratch) as folder:
                    pixels = map_pixels(built / PIXELS, decoded.shape)
                    store(folder, listing, decoded, pixels, splits)
        return opened(sized / "recorded")


def _source(settings: DataSettings, record: Record, closing: ExitStack) -> Source:
    path = path_of(settings)
    try:
        return find_source(settings, None, closing)
    except UserError:
        if path is None or not is_table(path):
            raise
    # Today's rules refuse the table, but the record names its pictures.
    return Source(stamps([path.parent / row[0] for row in record]), lambda _: Found([]))


def _listing(
    source: Source, record: Record, settings: DataSettings, scratch: Path, run: Path
) -> Listing:
    path = path_of(settings)
    has_files = source.file_named is not None or is_table(path)
    try:
        found = source.find(scratch)
    except UserError:
        if not has_files:
            raise
        found = Found([])

    recorded = {row[0]: row[1] for row in record}
    for name, label, split, *_ in found.entries:
        # Of folders, today's rules may take other ones for the classes.
        is_relabelled = not source.file_named and _plain(recorded.get(name, "")) != _plain(label)
        if label and split == "train" and (name not in recorded or is_relabelled):
            raise UserError(
                f"run={run} was started with other images or labels, such as {name!r}; "
                "name a new folder"
            )

    used = [row for row in record if row[2]]
    names, today = [row[0] for row in used], {entry.name: entry for entry in found.entries}
    classes = list(dict.fromkeys(row[1] for row in used))  # files were sorted by class
    groups = [
        today[name].group if name in today and not source.file_named else "" for name in names
    ]
    if source.file_named:
        pictures = list(map(source.file_named, names))
    elif path is not None and has_files:
        pictures = [str(path.parent / name) for name in names]
    else:
        pictures = [today[name].picture if name in today else None for name in names]
        by_value = sorted(sorted(classes), key=lambda name: int(name) if name.isdecimal() else -1)
        classes = [name for name in found.named_classes if name in classes] or by_value
    numbers = {name: number for number, name in enumerate(classes)}
    labels, splits = [numbers[row[1]] for row in used], [row[2] for row in used]
    note = "this run is from an earlier release, and keeps the classes and splits in its splits.csv"
    return Listing(names, labels, splits, groups, pictures, classes, [], [note])


def _plain(label: str) -> str:
    return re.sub(r"\.0+$", "", loosely(label))


def _as_read_then(pictures: list[Picture]) -> tuple[list[Picture], int]:
    """Arrays as 0.2.0 scaled them, and the bits that it found 16-bit grey files to fill."""
    if arrays := [picture for picture in pictures if isinstance(picture, np.ndarray)]:
        if arrays[0].dtype != np.uint8:
            peak = max(float(array.max()) for array in arrays)
            white = 1 if peak <= 1.001 else 255 if peak <= 255 else 2 ** int(peak).bit_length() - 1
            arrays = [(array * (255 / white)).round().astype(np.uint8) for array in arrays]
        return [Image.fromarray(a) if a.shape[2] == 4 else a for a in arrays], 16

    def peak_of(picture: Any) -> int:
        try:
            values = read_picture(readable(picture), pillow_only=True)
        except UNREADABLE:  # decoding names it
            return 0
        return int(values.max()) if isinstance(values, np.ndarray) else 0

    if not any(map(peak_of, pictures[:: 1 + len(pictures) // 20])):
        return pictures, 16
    bits = max(map(peak_of, pictures)).bit_length()
    return pictures, max(8, bits) if bits <= _MOST_SPARSE_BITS else 16
