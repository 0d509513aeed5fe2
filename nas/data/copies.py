"""Finding near-copies: frames of one clip, and pictures saved again, mirrored, turned or retouched.

No distance tells copies from lookalikes: two solar cells can be closer than two scans of one
photograph. What tells them apart is a gap. Copies are far closer to each other than to anything
else, while each lookalike has many more that are about as close.

The distance of two pictures is one minus the correlation of their coarse grey patterns, in the
best of the eight ways to mirror and turn one of them.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

Rows = NDArray[np.int64]
Floats = NDArray[np.float32]

FARTHEST = 0.1
"""The longest step between neighbours within a set of near-copies."""
GAP = 5
"""How many times farther than its longest step the nearest outsider must be."""
_ROUNDING = 2e-5
_FREQUENCIES, _COARSE_FREQUENCIES = 12, 7
_BUCKET = 64
_FEWEST_ROUNDS, _MOST_ROUNDS, _IMAGES_IN_ALL_ROUNDS = 4, 16, 80_000
_AT_ONCE, _THREADS = 2**19, 2
_FEWEST_LOOKALIKES, _MOST_OF_A_CLASS, _ONE_CLASS = 10, 0.8, 0.9


class NearCopies(NamedTuple):
    """Which pictures look nearly the same."""

    firsts: Rows
    """For each picture, the first of its set of near-copies; for most, itself."""
    uniform_classes: list[int]
    """Classes whose pictures are nearly all alike, and so cannot be kept apart."""


def find_near_copies(pixels: NDArray[np.uint8], rows: Rows, labels: Rows) -> NearCopies:
    """Among `pixels[rows]`, which have these `labels`. The answer counts along `rows`."""
    with threadpool_limits(1):  # the products are small, and threads would only wait for each other
        patterns = _patterns(pixels, rows)
        pairs = _neighbours(patterns)
        distances = _distances(patterns, pairs)
    firsts, sizes, uniform = np.arange(len(rows)), np.bincount(labels), set()
    for members in _isolated_sets(len(rows), pairs, distances):
        if len(members) >= _FEWEST_LOOKALIKES:
            counts = np.bincount(labels[members], minlength=len(sizes))
            if counts.max() < _ONE_CLASS * len(members):
                continue  # one kind of part, with and without its defect
            if counts.max() > _MOST_OF_A_CLASS * sizes[counts.argmax()]:
                uniform.add(int(counts.argmax()))
                continue
        firsts[members] = min(members)
    return NearCopies(firsts, sorted(uniform))


def _patterns(pixels: NDArray[np.uint8], rows: Rows) -> Floats:
    """Each picture's lowest cosine frequencies [down, across], less its brightness and contrast."""
    _, size, _, channels = pixels.shape
    count = min(_FREQUENCIES, size)
    waves = np.cos(np.pi / size * np.outer(np.arange(count), np.arange(size) + 0.5), dtype="f4")
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    across = waves.T.repeat(channels, axis=0)  # also sums the channels

    def of(some: Rows) -> Floats:
        lines = pixels[some].reshape(-1, size * channels).astype(np.float32)
        patterns = waves @ (lines @ across).reshape(-1, size, count)
        patterns[:, 0, 0] = 0
        lengths = np.sqrt(np.einsum("nij,nij->n", patterns, patterns))
        # Of an even picture only rounding errors are left, which must not pass for a pattern.
        return patterns / np.where(lengths < 1, np.inf, lengths)[:, None, None]

    return _in_parts(of, rows, 1 + _AT_ONCE // pixels[0].size)


def _in_parts(work: Callable[[Any], NDArray[Any]], items: NDArray[Any], most: int) -> NDArray[Any]:
    """The results for all items, worked out on threads in parts that fit a processor's cache."""
    parts = [items[start : start + most] for start in range(0, len(items), most)]
    with ThreadPoolExecutor(_THREADS) as threads:
        return np.concatenate(list(threads.map(work, parts or [items])))


def _neighbours(patterns: Floats) -> Rows:
    """Pairs [2, pair] that probably hold the shortest steps, in about linear time.

    Each round sorts similar pictures into small buckets, and spans each bucket by a tree.
    """
    points = _in_parts(_unturned, patterns, 2048)
    count = len(points)

    def one_round(seed: Rows) -> Rows:
        buckets = _buckets(points, np.random.default_rng(seed))
        parts = np.array_split(buckets, 1 + len(buckets) // 512)
        one, other = np.hstack([_spanning_trees(points, part) for part in parts])
        return np.minimum(one, other) * count + np.maximum(one, other)

    rounds = np.clip(_IMAGES_IN_ALL_ROUNDS // count, _FEWEST_ROUNDS, _MOST_ROUNDS)
    codes = np.sort(_in_parts(one_round, np.arange(rounds), 1))
    pairs = np.stack(np.divmod(codes[np.diff(codes, prepend=-1) > 0], count))
    return pairs[:, pairs[0] != pairs[1]]


def _unturned(patterns: Floats) -> Floats:
    """A few numbers for each pattern, which stay the same if the picture is mirrored or turned."""
    # Mirroring changes only the signs of frequencies, and turning swaps down and across.
    down, across = np.triu_indices(_COARSE_FREQUENCIES)
    upper, lower = np.abs(patterns[:, down, across]), np.abs(patterns[:, across, down])
    points = np.hstack([np.maximum(upper, lower), np.minimum(upper, lower)[:, down != across]])
    return np.ascontiguousarray(points / np.linalg.norm(points, axis=1)[:, None].clip(1e-6))


def _buckets(points: Floats, generator: np.random.Generator) -> Rows:
    """[bucket, member], by halving again and again, each part along a direction of its own."""
    halvings = (len(points) // _BUCKET).bit_length()
    size = -(-len(points) // 2**halvings)
    buckets = np.resize(generator.permutation(len(points)), (1, size * 2**halvings))
    for _ in range(halvings):
        ends = points[buckets[:, generator.integers(buckets.shape[1], size=2)]]
        heights = points.take(buckets, axis=0) @ (ends[:, 0] - ends[:, 1])[..., None]
        half = buckets.shape[1] // 2
        order = heights[..., 0].argpartition(half, axis=1)
        buckets = np.take_along_axis(buckets, order, axis=1).reshape(-1, half)
    return buckets


def _spanning_trees(points: Floats, buckets: Rows) -> tuple[Rows, Rows]:
    """The ends of the edges of each bucket's minimum spanning tree: Prim's, for all at once."""
    members = points.take(buckets, axis=0)
    likeness = members @ members.transpose(0, 2, 1)
    every, newest = np.arange(len(buckets)), np.zeros(len(buckets), np.int64)
    best, source = np.zeros(buckets.shape, np.float32), np.zeros_like(buckets)
    outside = np.ones(buckets.shape, bool)
    for _ in range(buckets.shape[1] - 1):
        outside[every, newest], best[every, newest] = False, -1
        offered = likeness[every, newest]
        closer = (offered > best) & outside
        best, source = np.where(closer, offered, best), np.where(closer, newest[:, None], source)
        newest = best.argmax(1)
    return buckets.ravel(), np.take_along_axis(buckets, source, axis=1).ravel()


def _distances(patterns: Floats, pairs: Rows) -> Floats:
    side = patterns.shape[1]
    kept_or_mirrored = np.stack([np.ones(side), (-1) ** np.arange(side)]).astype(np.float32)
    signs = np.kron(kept_or_mirrored, kept_or_mirrored)

    def of(some: Rows) -> Floats:
        one, other = patterns.take(some.T, axis=0)
        products = (one * other, one * other.transpose(0, 2, 1))
        return 1 - np.vstack([signs @ each.reshape(-1, side**2).T for each in products]).max(0)

    return _in_parts(of, pairs.T, _AT_ONCE // side**2 // 2)


def _isolated_sets(count: int, pairs: Rows, distances: Floats) -> list[list[int]]:
    """The sets with a gap around them, inner ones first: Kruskal's algorithm, watching each set."""
    close = np.flatnonzero(distances <= FARTHEST)
    close = close[distances[close].argsort(kind="stable")]
    owner = list(range(count))
    sets: dict[int, list[int]] = {}
    gap_from = [np.inf] * count  # a set is isolated if its nearest outsider is farther than this
    isolated = []
    for one, other, step in zip(*pairs[:, close].tolist(), distances[close].tolist(), strict=True):
        large, small = owner[one], owner[other]
        if large == small:
            continue
        kept, added = sets.pop(large, None) or [large], sets.pop(small, None) or [small]
        if step > gap_from[large]:
            isolated.append(kept.copy())
        if step > gap_from[small]:
            isolated.append(added.copy())
        if len(kept) < len(added):
            large, kept, added = small, added, kept
        for member in added:
            owner[member] = large
        kept += added
        sets[large], gap_from[large] = kept, GAP * (step + _ROUNDING)

    owners = np.array(owner)[pairs]
    leaving = owners[0] != owners[1]
    nearest = np.full(count, np.inf, np.float32)
    for ends in owners:
        np.minimum.at(nearest, ends[leaving], distances[leaving])
    return isolated + [own for name, own in sets.items() if nearest[name] > gap_from[name]]
