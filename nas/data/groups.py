"""Images that belong together, such as those of one patient, and cuts that keep them so."""

import re
import unicodedata
from collections import Counter, defaultdict

import numpy as np
from numpy.typing import NDArray

from nas.data.listing import Listing, counted
from nas.errors import UserError, some


def find_groups(
    listing: Listing, pattern: str | None
) -> tuple[NDArray[np.int64] | None, list[str]]:
    """Each image's group as a number, if there are groups, and notes."""
    groups = listing.groups
    if pattern is not None:
        if any(groups):
            raise UserError("give data.group or a group column, not both")
        names = listing.names if "/" in pattern else [n.rpartition("/")[2] for n in listing.names]
        search = re.compile(_composed(pattern)).search
        matches = (search(_composed(name)) for name in names)
        groups = ["/".join(filter(None, m.groups() or [m[0]])) if m else "" for m in matches]
        if not any(groups):
            raise UserError(f"data.group={pattern} matches no name, such as {some(names[:3])}")
    if not any(groups):
        return None, []

    first: dict[str, int] = {}
    numbers = [first.setdefault(_composed(g), row) if g else row for row, g in enumerate(groups)]
    notes = [f"{len(first):,} groups, each kept in one split: {some(list(first), 3)}"]
    if alone := [name for name, group in zip(listing.names, groups, strict=True) if not group]:
        notes.append(counted(alone, "in no group"))
    return np.array(numbers), notes


def hold_out_groups(
    labels: NDArray[np.int64],
    groups: NDArray[np.int64],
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
