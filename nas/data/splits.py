"""Completing train, validation and test, with no image or group on two sides."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas.data.decoding import Decoded
from nas.data.groups import find_groups, hold_out_groups
from nas.data.listing import Listing, counted
from nas.errors import UserError, some

FEW_IMAGES = 100
HARMLESS_COPIES = 0.05
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = {"test": 10_000, "val": 5_000}

Rows = NDArray[np.int64]


class Splits(NamedTuple):
    rows: dict[str, Rows]
    groups: Rows | None
    left_out: dict[int, str]
    """The reason, by row."""
    notes: list[str]
    """On anything that the user might not expect."""


def complete_splits(listing: Listing, decoded: Decoded, pattern: str | None, seed: int) -> Splits:
    labels, given = np.array(listing.labels), np.array(listing.splits)
    identities = np.array(decoded.identities)
    groups, notes = find_groups(listing, pattern)
    left_out = {row: f"unreadable ({reason})" for row, reason in decoded.unreadable}
    usable = np.delete(np.arange(len(labels)), list(left_out))
    rows = {name: usable[given[usable] == name] for name in sorted(set(listing.splits))}
    if emptied := [name for name in rows if not len(rows[name])]:
        raise UserError(f"no image in the {emptied[0]} split can be read")
    if "val" in rows and "test" not in rows:
        rows["test"] = rows.pop("val")
        notes.append("the val folder is the test split; validation is cut from train")

    def remove_shared(keys: Rows, reason: str) -> None:
        if removed := _keep_apart(rows, keys):
            left_out.update(dict.fromkeys(removed, reason))
            notes.append(f"{len(removed):,} images removed, each {reason}")

    if copies := _drop_many_copies(rows, identities, labels):
        left_out.update(dict.fromkeys(copies, "a copy"))
        notes.append(f"{len(copies):,} images removed, each a copy of one in its class and split")
    if groups is not None:
        remove_shared(groups, "of a group that is in another split")
    cut = _cut_missing(rows, labels, groups, seed)
    remove_shared(identities, "identical to one in another split")

    def lacking(*names: str) -> list[str]:
        counts = [np.bincount(labels[rows[n]], minlength=len(listing.classes)) for n in names]
        return [listing.classes[label] for label in np.flatnonzero(np.min(counts, 0) == 0)]

    if missing := lacking("train") if groups is None else lacking("train", *cut):
        what = "distinct images" if groups is None else "groups of distinct images"
        raise UserError(f"too few {what} to fill train, validation and test in: {some(missing)}")
    if not len(rows["val"]):
        raise UserError("every validation image is identical to a test image, or in its group")
    for name in MOST_HELD_OUT:
        if missing := lacking(name):
            notes.append(f"the {name} split has no image of {some(missing)}")
    disputed = identities[usable][labels[usable] != labels[identities[usable]]]
    if len(twins := usable[np.isin(identities[usable], disputed)]):
        names = [listing.names[row] for row in twins[np.argsort(identities[twins], kind="stable")]]
        notes.append(counted(names, "identical to one of another class"))
    if min(len(rows[name]) for name in MOST_HELD_OUT) < FEW_IMAGES:
        notes.append(
            f"with under {FEW_IMAGES} images to validate or test on, scores are mostly luck"
        )
    return Splits(rows, groups, left_out, notes)


def _drop_many_copies(rows: dict[str, Rows], identities: Rows, labels: Rows) -> list[int]:
    """An image with many copies would nearly always be held out, and then be lost to training."""
    firsts = {
        name: own[np.sort(np.unique([identities[own], labels[own]], axis=1, return_index=True)[1])]
        for name, own in rows.items()
    }
    copies = [row for name in rows for row in np.setdiff1d(rows[name], firsts[name]).tolist()]
    if len(copies) <= HARMLESS_COPIES * sum(map(len, rows.values())):
        return []
    rows.update(firsts)
    return copies


def _keep_apart(rows: dict[str, Rows], keys: Rows) -> list[int]:
    """Remove the rows that share a key with test, then those that share one with validation."""
    seen, removed = np.zeros(len(keys), dtype=bool), []
    for name in ("test", "val", "train"):
        if name in rows:
            shared = seen[keys[rows[name]]]
            removed += rows[name][shared].tolist()
            rows[name] = rows[name][~shared]
            seen[keys[rows[name]]] = True
    return removed


def _cut_missing(rows: dict[str, Rows], labels: Rows, groups: Rows | None, seed: int) -> list[str]:
    """Cut the splits that are missing from train, and return their names."""
    generator = np.random.default_rng(seed)
    total = len(rows["train"])
    missing = [name for name in MOST_HELD_OUT if name not in rows]
    for done, name in enumerate(missing):
        train = rows["train"]
        share = min(HELD_OUT_SHARE * total, MOST_HELD_OUT[name]) / max(1, len(train))
        if groups is None:
            held = _hold_out(labels[train], share, generator)
        else:
            spared = len(missing) - done
            held = hold_out_groups(labels[train], groups[train], share, spared, generator)
        rows["train"], rows[name] = train[~held], train[held]
    return missing


def _hold_out(labels: Rows, share: float, generator: np.random.Generator) -> NDArray[np.bool_]:
    """The same share, and at least one image, of every class."""
    held = np.zeros(len(labels), dtype=bool)
    for members in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        held[generator.permutation(members)[: max(1, round(share * len(members)))]] = True
    return held
