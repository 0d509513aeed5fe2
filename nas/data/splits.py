"""Completing train, validation and test, with no image or group on two sides."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas.data.copies import Rows, find_near_copies
from nas.data.decoding import Decoded
from nas.data.groups import hold_out_groups, joined, name_groups, named_after, number_groups
from nas.data.listing import Listing, counted
from nas.data.settings import DataSettings
from nas.errors import UserError, some

FEW_IMAGES = 100
FEW_NEAR_COPIES = 0.06
HARMLESS_COPIES = 0.05
HELD_OUT_SHARE = 0.15
MOST_HELD_OUT = {"test": 10_000, "val": 5_000}
ENOUGH_TO_CHOOSE_BY = 1_000
_NEARLY = 0.8


class Splits(NamedTuple):
    """Which images are in train, val and test."""

    rows: dict[str, Rows]
    groups: Rows | None
    """Equal for images that belong together, if any do."""
    group_names: list[str]
    """The user's name for each image's group, else that of its first near-copy, else ""."""
    left_out: dict[int, str]
    """The reason, by row."""
    notes: list[str]
    """On anything that the user might not expect."""


def complete_splits(
    listing: Listing, decoded: Decoded, pixels: NDArray[np.uint8], settings: DataSettings
) -> Splits:
    labels, given = np.array(listing.labels), np.array(listing.splits)
    identities = np.array(decoded.identities)
    names = name_groups(listing, settings.group)
    groups, notes = number_groups(names, listing.names)
    left_out = {row: f"unreadable ({reason})" for row, reason in decoded.unreadable}
    usable = np.delete(np.arange(len(labels)), list(left_out))
    rows = {name: usable[given[usable] == name] for name in sorted(set(listing.splits))}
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
    together, sets = groups, identities
    if settings.near_copies:
        kept = np.sort(np.concatenate(list(rows.values())))
        sets = _near_copies(listing, pixels, identities, kept, notes)
        has_copy = np.bincount(sets[kept], minlength=len(sets))[sets] > 1
        if has_copy.any():
            together = sets if groups is None else joined(groups, sets)
        names = list(names)
        for row in np.flatnonzero(has_copy).tolist():
            names[row] = names[row] or listing.names[sets[row]]

    def remove_copies() -> None:
        remove_shared(identities, "identical to one in another split")
        remove_shared(sets, "a near-copy of one in another split")

    given_val = len(rows.get("val", ()))
    # A few near-copies must not reshuffle the rest, or runs at two sizes, which may each find
    # one more, would have different splits. So the images are cut as if there were none.
    if together is None or (groups is None and _are_few(together, rows, labels)):
        cut = _cut_missing(rows, labels, settings, followed=together)
    else:
        remove_copies()
        cut = _cut_missing(rows, labels, settings, groups=together)
    remove_copies()
    if given_val and (added := len(rows["val"]) - given_val) > 0:
        notes.append(
            f"the {given_val:,} validation images are too few to choose by, or lack classes, so "
            f"{added:,} join them from train; data.top_up=false leaves them as they are"
        )
    sizes = np.bincount(sets[np.concatenate(list(rows.values()))])
    if settings.near_copies and (count := int((sizes > 1).sum())):
        notes.append(
            f"{sizes[sizes > 1].sum():,} images are near-copies, in {count:,} sets that are each "
            "kept in one split; splits.csv shows them as groups"
        )

    _refuse_gaps(rows, cut if together is not None else [], listing, groups, together)
    notes += _remarks(rows, listing, identities, usable)
    return Splits(rows, together, names, left_out, notes)


def _near_copies(
    listing: Listing, pixels: NDArray[np.uint8], identities: Rows, rows: Rows, notes: list[str]
) -> Rows:
    """For every image, the first of its set of copies and near-copies among these `rows`."""
    found = find_near_copies(pixels, rows, np.array(listing.labels)[rows])
    alike = np.arange(len(identities))
    alike[rows] = rows[found.firsts]
    if uniform := [listing.classes[label] for label in found.uniform_classes]:
        notes.append(
            f"nearly all pictures of {some(uniform)} are alike, so the scores say nothing about "
            "other scenes"
        )
    return joined(alike, identities, named_after(listing.names))


def _lacking(rows: dict[str, Rows], splits: list[str], listing: Listing) -> list[str]:
    """The classes that one of these splits has no image of."""
    labels = np.array(listing.labels)
    counts = [np.bincount(labels[rows[name]], minlength=len(listing.classes)) for name in splits]
    return [listing.classes[label] for label in np.flatnonzero(np.min(counts, 0) == 0)]


def _refuse_gaps(
    rows: dict[str, Rows],
    cut: list[str],
    listing: Listing,
    groups: Rows | None,
    together: Rows | None,
) -> None:
    """Train needs every class, and so do the splits in `cut`."""
    if missing := _lacking(rows, ["train", *cut], listing):
        what = "distinct images" if groups is None else "groups of distinct images"
        advice = "add images, or list the other classes in a file and give data.classes=FILE"
        if groups is not None:
            advice += "; if a group may lie in several splits, give data.group=none"
        if together is not groups:
            advice += "; if near-copies may lie in several splits, give data.near_copies=false"
        raise UserError(
            f"too few {what} to fill train, validation and test in: {some(missing)}; {advice}"
        )
    if not len(rows["val"]):
        raise UserError("every validation image is a copy of a test image, or in its group")


def _remarks(rows: dict[str, Rows], listing: Listing, identities: Rows, usable: Rows) -> list[str]:
    notes, labels = [], np.array(listing.labels)
    for name in MOST_HELD_OUT:
        if missing := _lacking(rows, [name], listing):
            notes.append(f"the {name} split has no image of {some(missing)}")
    disputed = identities[usable][labels[usable] != labels[identities[usable]]]
    if len(twins := usable[np.isin(identities[usable], disputed)]):
        names = [listing.names[row] for row in twins[np.argsort(identities[twins], kind="stable")]]
        notes.append(counted(names, "identical to one of another class"))
    if min(len(rows[name]) for name in MOST_HELD_OUT) < FEW_IMAGES:
        notes.append(
            f"with under {FEW_IMAGES} images to validate or test on, scores are mostly luck"
        )
    return notes


def _drop_many_copies(rows: dict[str, Rows], identities: Rows, labels: Rows) -> list[int]:
    """An image with many copies would nearly always be held out, and then be lost to training."""
    kinds = identities * (labels.max() + 1) + labels
    firsts = {
        name: own[np.sort(np.unique(kinds[own], return_index=True)[1])]
        for name, own in rows.items()
    }
    copies = [
        row for name, own in rows.items() for row in own[~np.isin(own, firsts[name])].tolist()
    ]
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


def _are_few(sets: Rows, rows: dict[str, Rows], labels: Rows) -> bool:
    """Whether few of each class's training images are in a set with others."""
    train, sizes = rows["train"], np.bincount(sets[np.concatenate(list(rows.values()))])
    in_sets = np.bincount(labels[train], sizes[sets[train]] > 1)
    return bool((in_sets <= FEW_NEAR_COPIES * np.bincount(labels[train])).all())


def _cut_missing(
    rows: dict[str, Rows],
    labels: Rows,
    settings: DataSettings,
    *,
    groups: Rows | None = None,
    followed: Rows | None = None,
) -> list[str]:
    """Cut the splits that are missing from train, and return their names.

    With `data.top_up`, a validation split that is there but will not do is filled up as well.
    The cut takes whole `groups`, or else single images. Images with the same number in `followed`
    then go where the first of them went.
    """
    generator = np.random.default_rng(settings.split_seed)
    total = len(rows["train"])
    missing = [name for name in MOST_HELD_OUT if name not in rows]
    wanted = {name: min(HELD_OUT_SHARE * total, MOST_HELD_OUT[name]) for name in missing}
    given = rows.get("val", rows["train"][:0])
    if settings.top_up is True and "val" in rows:
        wanted |= _shortfall(rows, labels)
    for done, (name, count) in enumerate(wanted.items()):
        train = rows["train"]
        share = count / max(1, len(train))
        if groups is None:
            held = _hold_out(labels[train], share, generator, spared=int(name not in missing))
        else:
            spared = len(wanted) - done
            held = hold_out_groups(labels[train], groups[train], share, spared, generator)
        rows["train"], rows[name] = train[~held], train[held]
    if followed is not None:
        _follow_firsts(rows, ["train", *wanted], followed)
    if len(given) and "val" in wanted:
        rows["val"] = np.sort(np.concatenate([given, rows["val"]]))
    return missing


def _shortfall(rows: dict[str, Rows], labels: Rows) -> dict[str, float]:
    """How many images the given validation split needs, if it is too small or lacks classes."""
    train, val = rows["train"], rows["val"]
    enough = min(HELD_OUT_SHARE * (len(train) + len(val)), ENOUGH_TO_CHOOSE_BY)
    if len(val) >= _NEARLY * enough and np.isin(labels[train], labels[val]).all():
        return {}
    return {"val": max(0, enough - len(val))}


def _follow_firsts(rows: dict[str, Rows], names: list[str], sets: Rows) -> None:
    """Move each image among these splits to that of the first image of its set."""
    split = np.full(len(sets), -1)
    for number, name in enumerate(names):
        split[rows[name]] = number
    members = np.flatnonzero(split >= 0)
    _, firsts, own = np.unique(sets[members], return_index=True, return_inverse=True)
    for number, name in enumerate(names):
        rows[name] = members[split[members[firsts[own]]] == number]


def _hold_out(
    labels: Rows, share: float, generator: np.random.Generator, spared: int = 0
) -> NDArray[np.bool_]:
    """The same share, and at least one image, of every class, but for `spared` of its images."""
    held = np.zeros(len(labels), dtype=bool)
    for members in np.split(np.argsort(labels, kind="stable"), np.bincount(labels).cumsum()[:-1]):
        count = min(max(1, round(share * len(members))), max(0, len(members) - spared))
        held[generator.permutation(members)[:count]] = True
    return held
