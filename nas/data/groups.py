"""Images that belong together, such as those of one patient, and cuts that keep them so."""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from nas.data.copies import Rows
from nas.data.listing import Listing, counted
from nas.data.settings import NONE
from nas.errors import UserError, some

_WHOLE_NAME = re.compile(r"(.*\d.*?)[._](?:jpe?g|png)[._-]", re.IGNORECASE)
_SEPARATOR, _DIGIT, _LETTER = map(re.compile, (r"[ ._-]+", r"\d", r"[^\W\d_]"))


def groups_by_pattern(names: list[str], pattern: str) -> list[str]:
    """What `data.group` finds in each name, or ""."""
    names = names if "/" in pattern else [name.rpartition("/")[2] for name in names]
    search = re.compile(_composed(pattern)).search
    matches = (search(_composed(name)) for name in names)
    return ["/".join(filter(None, m.groups() or [m[0]])) if m else "" for m in matches]


def name_groups(listing: Listing, pattern: str | None) -> list[str]:
    """Each image's group, or "": from `data.group`, or else as the source has them."""
    if pattern is None:
        return listing.groups
    if pattern == NONE:
        return [""] * len(listing.names)
    if any(listing.groups):
        raise UserError(
            "data.group and a column both give groups; drop it, or add data.group_column=none"
        )
    groups = groups_by_pattern(listing.names, pattern)
    if not any(groups):
        raise UserError(f"data.group={pattern} matches no name, such as {some(listing.names[:3])}")
    return groups


def number_groups(groups: list[str], names: list[str]) -> tuple[Rows | None, list[str]]:
    """Each image's group as its first row, if there are groups, and notes."""
    if not any(groups):
        return None, []
    first: dict[str, int] = {}
    numbers = [first.setdefault(_composed(g), row) if g else row for row, g in enumerate(groups)]
    notes = [f"{len(first):,} groups, each kept in one split: {some(list(first), 3)}"]
    if alone := [name for name, group in zip(names, groups, strict=True) if not group]:
        notes.append(counted(alone, "in no group"))
    return np.array(numbers), notes


def named_after(names: list[str]) -> Rows:
    """The row of the picture that each was made from, going by its name; for most, its own.

    `IMG_12_rot30.jpg` and `aug_IMG_12.jpg` are made from an `IMG_12.jpg` in their folder. This
    finds augmented copies that were changed too much to be found by their pixels.
    """
    stems = [name.rpartition(".")[0] for name in names]  # empty for the rows of an array
    rows = {stem: row for row, stem in enumerate(stems)}
    originals = np.arange(len(names))
    for row, stem in enumerate(stems):
        start = stem.rfind("/") + 1
        if not stem or stem[start:].isdecimal():
            continue
        # Some tools keep the whole name, as in `IMG_12_jpg.rf.3fa2.jpg`, but not the original.
        if whole := _WHOLE_NAME.match(stem, start):
            originals[row] = rows.setdefault(stem[: whole.end(1)], row)
            continue
        for separator in _SEPARATOR.finditer(stem, start):
            head, tail = stem[start : separator.start()], stem[separator.end() :]
            for kept, added in ((head, tail), (tail, head)):
                # Neither `scan_2` from `scan`, nor `12_3` from `12`: those are series.
                if stem[:start] + kept in rows and _DIGIT.search(kept) and _LETTER.search(added):
                    originals[row] = rows[stem[:start] + kept]
    return originals


def joined(*groupings: Rows) -> Rows:
    """Each image's group as its first row, where images that share any group are in one.

    A grouping gives each image the row of some image that it belongs with.
    """
    firsts = np.arange(len(groupings[0]))
    while True:
        before = firsts.copy()
        for others in groupings:
            np.minimum.at(firsts, firsts[others], firsts.copy())
            np.minimum.at(firsts, firsts.copy(), firsts[others])
        firsts = firsts[firsts]
        if (firsts == before).all():
            return firsts


def hold_out_groups(
    labels: Rows,
    groups: Rows,
    share: float,
    spared: int,
    generator: np.random.Generator,
) -> NDArray[np.bool_]:
    """Whole groups with about `share` of every class, leaving each class `spared` groups."""
    members: defaultdict[int, Counter[int]] = defaultdict(Counter)
    for group, label in zip(groups.tolist(), labels.tolist(), strict=True):
        members[group][label] += 1
    totals = np.bincount(labels).tolist()
    left = Counter(label for counts in members.values() for label in counts)
    held: Counter[int] = Counter()
    taken: set[int] = set()

    def take(group: int) -> None:
        if all(left[label] > spared for label in members[group]):
            taken.add(group)
            held.update(members[group])
            left.subtract(members[group].keys())

    def miss(label: int, more: int) -> float:
        return abs((held[label] + more) / totals[label] - share)

    order = generator.permutation(list(members)).tolist()
    for group in order:
        if sum(miss(label, n) - miss(label, 0) for label, n in members[group].items()) < 0:
            take(group)
    # A class whose groups are all too large for the share still needs one.
    for group in sorted(order, key=lambda group: members[group].total()):
        if group not in taken and not all(held[label] for label in members[group]):
            take(group)
    return np.isin(groups, list(taken))


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)
