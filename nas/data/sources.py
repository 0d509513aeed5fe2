"""From the `data.*` options to a stored data set."""

import json
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nas.data.cache import building, key, open_entry
from nas.data.dataset import PIXELS, SPLITS, SPLITS_TABLE, Dataset, Images, map_pixels
from nas.data.decoding import Decoded, decode, typical_side, unpack
from nas.data.finding import cache_of, find_source, path_of
from nas.data.listing import Listing, arrange, counted, read_class_list
from nas.data.preprocessing import Preprocessing
from nas.data.settings import DataSettings
from nas.data.splits import Splits, complete_splits
from nas.data.window import WHOLE_RANGE
from nas.errors import UserError, some, users_fault
from nas.files import write_csv, write_json, write_whole

FORMAT = 4
"""Part of every cache key: raise it when the same files would be read or split differently."""


def load_dataset(
    settings: DataSettings, largest: int, wanted: list[str] | None = None
) -> tuple[Dataset, list[str]]:
    """The data set and notes for the user.

    `largest` caps an image size that was left to us. `wanted` stands in for `data.classes`.
    """
    if wanted is None and settings.classes:
        wanted = read_class_list(Path(settings.classes).expanduser())
    origin = key(settings.name, settings.hub, str(path_of(settings)), wanted)
    choices = (settings.columns, settings.level, settings.exclude, settings.group)

    # Three steps are cached, each inside the last: listing, decoding at a size, and splitting.
    with ExitStack() as closing:
        source = find_source(settings, wanted, closing)
        state = key(FORMAT, source.state, choices, settings.near_copies)
        entry, scratch = closing.enter_context(open_entry(cache_of(settings), origin, state))
        if _is_damaged(entry):
            print("Note: the cached images are damaged, and are read again", file=sys.stderr)
            entry.replace(scratch / "damaged")
            entry.mkdir()

        @cache
        def read() -> Listing:
            found = source.find(scratch)
            listing = arrange(found, wanted)
            if found.question:
                raise UserError(found.question)
            missing = [row for row, picture in enumerate(listing.pictures) if picture is None]
            _refuse_unreadable(listing, dict.fromkeys(missing, "missing"), settings, entry)
            return replace(listing, pictures=unpack(listing.pictures, scratch))

        if not (entry / "side.json").exists():
            side = typical_side([read().pictures[row] for row in _trained(read())])
            write_whole(entry / "listing.json", json.dumps(vars(replace(read(), pictures=[]))))
            write_json(entry / "side.json", side)
        size = min(largest, _json(entry / "side.json"))
        size = size if settings.size == "auto" else settings.size

        decoded = None
        if not (sized := entry / f"{size}px").exists():
            with building(sized, scratch) as built:
                decoded = decode(read().pictures, _trained(read()), size, built / PIXELS)
                write_whole(built / "decoded.json", json.dumps(decoded))

        folder = sized / key(settings.split_seed, settings.skip_unreadable, settings.top_up is True)
        if not folder.exists():
            listing = read() if decoded else Listing(**_json(entry / "listing.json"))
            decoded = decoded or Decoded(*_json(sized / "decoded.json"))
            _refuse_unreadable(listing, dict(decoded.unreadable), settings, sized)
            pixels = map_pixels(sized / PIXELS, decoded.shape)
            splits = complete_splits(listing, decoded, pixels, settings)
            with building(folder, scratch) as built:
                store(built, listing, decoded, pixels, splits)
        return opened(folder)


def store(
    folder: Path, listing: Listing, decoded: Decoded, pixels: NDArray[np.uint8], splits: Splits
) -> None:
    """Save the data set, its notes and its table of splits."""
    notes = list(listing.notes)
    if unreadable := [f"{listing.names[row]} ({reason})" for row, reason in decoded.unreadable]:
        notes.append(counted(unreadable, "skipped as unreadable"))
    notes += splits.notes
    if decoded.window and tuple(decoded.window) != WHOLE_RANGE:
        low, high = decoded.window
        if high - low > 1:  # the window of 0 to 1 reaches half a level beyond them
            low, high = round(low, 2) or 0, round(high, 2)
        notes.append(f"the pixels' values from {low:g} to {high:g} become black to white")
    write_json(folder / "notes.json", notes)

    labels = np.array(listing.labels, np.int64)
    images = {name: Images(pixels, own, labels[own]) for name, own in splits.rows.items()}
    scale = Preprocessing.fit(pixels, splits.rows["train"], decoded.bits, decoded.window)
    Dataset.store(folder, images, splits.groups, listing.classes, decoded.original_size, scale)

    placed = {row: name for name, own in splits.rows.items() for row in own.tolist()}
    rows = enumerate(zip(listing.names, listing.labels, splits.group_names, strict=True))
    table = [("name", "class", "split", "left out", "group")]
    table += [
        (name, listing.classes[label], placed.get(row, ""), splits.left_out.get(row, ""), group)
        for row, (name, label, group) in rows
    ]
    table += [(name, label, "", reason, "") for name, label, reason in listing.left_out]
    write_csv(folder / SPLITS_TABLE, table)


def opened(folder: Path) -> tuple[Dataset, list[str]]:
    return Dataset.open(folder), _json(folder / "notes.json")


def _is_damaged(entry: Path) -> bool:
    """Whether a data set in it has a file that is cut short or missing."""
    try:
        for folder in entry.glob("*px/*/"):
            if not (entry / "side.json").read_bytes().endswith(b"\n"):  # a cut number is one still
                return True
            splits = map(opened(folder)[0].split, SPLITS)
            if any(rows.max(initial=0) >= len(pixels) for pixels, rows, _ in splits):
                return True
    except ValueError, EOFError, FileNotFoundError:
        return True
    return False


def _trained(listing: Listing) -> list[int]:
    return [row for row, split in enumerate(listing.splits) if split == "train"]


def _refuse_unreadable(
    listing: Listing, reasons: dict[int, str], settings: DataSettings, folder: Path
) -> None:
    """Leaving them out is offered, and done, only if every class and split keeps an image."""
    if not reasons:
        return
    kept = [row for row in range(len(listing.names)) if row not in reasons]
    trained = {listing.labels[row] for row in kept if listing.splits[row] == "train"}
    lost_classes = [name for label, name in enumerate(listing.classes) if label not in trained]
    lost_splits = sorted(set(listing.splits) - {listing.splits[row] for row in kept})
    if settings.skip_unreadable and not lost_classes and not lost_splits:
        return

    if set(reasons.values()) == {"missing"}:
        problem, names = "are missing", [listing.names[row] for row in reasons]
    else:
        problem = "cannot be read"
        names = [f"{listing.names[row]} ({reason})" for row, reason in reasons.items()]
    listed = some(names, 5)
    if len(names) > 5:
        write_csv(
            folder / "unreadable.csv", ((listing.names[r], why) for r, why in reasons.items())
        )
        listed += f" (all are in {folder / 'unreadable.csv'})"
    if not kept and problem == "are missing":
        advice = "that is all of them: a table's paths must lead from its folder to the pictures"
    elif not kept:
        advice = "that is all of them"
    elif lost_splits:
        advice = f"that is all of the {lost_splits[0]} split: restore them, or remove that split"
    elif lost_classes:
        advice = (
            f"that is all of {some(lost_classes)}: restore them, or list the other classes in a "
            "file and give data.classes=FILE"
        )
    else:
        advice = "data.skip_unreadable=true leaves them out"
    raise UserError(f"these images {problem}: {listed}; {advice}")


def _json(path: Path) -> Any:
    with users_fault(f"the cache's {path} is damaged; delete its folder: "):
        return json.loads(path.read_bytes())
