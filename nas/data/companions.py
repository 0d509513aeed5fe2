"""Pictures that only accompany the data: its masks, or a second copy of it.

Names raise the suspicion, and a sample of the pictures must bear it out.
"""

import glob
import os
import random
import re
import warnings
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas.data.decoding import UNREADABLE, readable
from nas.data.pictures import read_picture
from nas.data.settings import DataSettings
from nas.data.tree import File, Tree, excluding, only
from nas.errors import UserError

_SAMPLE, _NAMES_SAMPLED, _MOST_NAMESAKES = 10, 1000, 5
_SMALLEST_MASK_SHARE, _SMALLEST_COPY_SHARE = 0.02, 0.1
_SIDE = 48
_WORD = re.compile(r"(?<![^\W_])[^\W\d_]+(?![^\W_])")


def refuse_companions(
    tree: Tree, splits: dict[str, str], settings: DataSettings, classes: Collection[str]
) -> None:
    """`splits` has each picture's split, or "". A folder among `classes` is above suspicion."""
    suspects = _Suspects(tree, splits)
    if masks := suspects.masks(classes):
        pattern, mask, original = masks
        raise UserError(
            f"{tree.root} has masks among its pictures, such as {mask!r} for {original!r}; "
            f"{excluding(settings.exclude, pattern)} leaves them out"
        )
    if settings.near_copies and (second := suspects.second_copy(classes)):
        folder, copy, original = second
        raise UserError(
            f"in {tree.root}, {folder!r} is a second copy of other pictures ({copy!r} is "
            f"{original!r}); {excluding(settings.exclude, only(folder))} leaves it out"
        )


class _Suspects:
    """Looks for pictures that only accompany others, as masks and second copies do."""

    def __init__(self, tree: Tree, splits: dict[str, str]) -> None:
        self._splits = splits
        self._look = cache(lambda name: _thumbnail(tree.pictures[name]))
        names = list(tree.pictures)
        self._sample = random.Random(0).sample(names, min(len(names), _NAMES_SAMPLED))
        self._namesakes = defaultdict(list)
        core_of = cache(_core)
        for name in names:
            self._namesakes[core_of(name.rpartition("/")[2])].append(name)

    def masks(self, classes: Collection[str]) -> tuple[str, str, str] | None:
        """The glob of a family of masks, one of them, and the picture that it belongs to."""
        marked = defaultdict(list)
        for name in self._sample:
            for marker in _markers(name):
                marked[marker].append(name)
        # Suffixes come last: all masks may be PNGs, but so may some pictures.
        for marker in sorted(marked, key=lambda m: (m.startswith("*."), -len(marked[m]), m)):
            members = marked[marker]
            if len(members) < max(3, _SMALLEST_MASK_SHARE * len(self._sample)) or marker in classes:
                continue
            for name in members[:_SAMPLE]:
                others = [other for other in self._nearest(name) if marker not in _markers(other)]
                if not others or _flatness(self._look(name)) < 0.97:
                    break
                originals = (other for other in others if 0 <= _flatness(self._look(other)) < 0.8)
                if (original := next(originals, None)) is None:
                    break
            else:
                return _narrowed(marker, members), name, str(original)
        return None

    def second_copy(self, classes: Collection[str]) -> tuple[str, str, str] | None:
        """A folder whose pictures are elsewhere too, one of them, and its original."""
        inside = defaultdict(list)
        for name in self._sample:
            for slash in re.finditer("/", name):
                inside[name[: slash.start()]].append(name)

        def likelihood(folder: str) -> tuple[bool, int, int]:
            return not self._splits[inside[folder][0]], len(inside[folder]), len(folder)

        for folder in sorted(inside, key=likelihood, reverse=True):
            members = inside[folder]
            is_small = len(members) < max(3, _SMALLEST_COPY_SHARE * len(self._sample))
            if is_small or folder.rpartition("/")[2] in classes:
                continue
            for name, fellow in pairwise(members[: _SAMPLE + 1]):
                # Copies across splits are not refused: they leave train.
                others = [
                    other
                    for other in self._nearest(name, outside=f"{folder}/")
                    if self._splits[name] in ("", self._splits[other])
                ]
                originals = (other for other in others if self._is_copy(name, other, fellow))
                if (original := next(originals, None)) is None:
                    break
            else:
                return folder, name, str(original)
        return None

    def _nearest(self, name: str, outside: str = "/") -> list[str]:
        """A few namesakes, those first whose paths have most in common with this one."""
        others = self._namesakes[_core(name.rpartition("/")[2])]
        others = [other for other in others if other != name and not other.startswith(outside)]
        markers = _markers(name)
        others = sorted(others[:_NAMES_SAMPLED], key=lambda other: -len(markers & _markers(other)))
        return others[:_MOST_NAMESAKES]

    def _is_copy(self, name: str, other: str, fellow: str) -> bool:
        """Whether the two are alike, and far more so than a picture and its fellows are."""
        distance = _distance(self._look(name), self._look(other))
        return distance < 0.05 and distance < _distance(self._look(name), self._look(fellow)) / 10


def _core(file: str) -> str:
    """What a file's name shares with its companions': `a12_mask.png` has that of `img_a12.jpg`."""
    stem = file.rpartition(".")[0].lower()
    if stem.isdecimal():
        return stem
    parts = re.findall(r"[^\W_]+", stem) or [stem]
    return " ".join(part for part in parts if not part.isalpha()) or parts[0]


def _markers(name: str) -> set[str]:
    """Globs that may set a family of files apart: its folders, words and suffix."""
    *folders, file = name.split("/")
    stem, _, suffix = file.rpartition(".")
    return {*map(glob.escape, folders), *(f"*{w}*" for w in _WORD.findall(stem)), f"*.{suffix}"}


def _narrowed(marker: str, members: list[str]) -> str:
    """`*_mask.png` for `*mask*`, if all these names end so."""
    if not marker.endswith("*"):
        return marker
    ending = os.path.commonprefix([name[::-1] for name in members])[::-1]  # noqa: RUF071
    tail = re.search(rf"[^/]?{marker.strip('*')}[^/]*$", ending)
    return f"*{glob.escape(tail[0])}" if tail else f"{marker}.*"


def _thumbnail(file: File) -> NDArray[np.float32] | None:
    """Grey values at a grid of points, which keeps a mask's edges sharp."""
    picture: Any
    try:
        with warnings.catch_warnings(action="ignore"):
            picture = read_picture(readable(file))
    except UNREADABLE:
        return None
    if isinstance(picture, np.ndarray):
        picture = Image.fromarray(np.nan_to_num(np.ma.getdata(picture).mean(2, np.float32)))
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).convert("F"))


def _flatness(values: NDArray[np.float32] | None) -> float:
    """The share of a picture that lies in even areas. That of a JPEG mask is black or white."""
    if values is None:
        return -1
    if len(np.unique(values)) <= 16:
        return 1
    return float(np.mean((values < 12) | (values > 243))) if values.max() <= 255 else 0


def _distance(one: NDArray[np.float32] | None, other: NDArray[np.float32] | None) -> float:
    if one is None or other is None:
        return 1
    blurred = np.stack([one, other]).reshape(2, 12, _SIDE // 12, 12, -1).mean((2, 4)).reshape(2, -1)
    return 1 - float(np.corrcoef(*blurred)[0, 1]) if blurred.std(1).all() else 1
