"""Decoded, split images, in a folder that every worker maps into memory."""

import hashlib
import json
import mmap
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas.data.cache import mark_used
from nas.data.preprocessing import Preprocessing
from nas.files import write_json, write_whole
from search_spaces import Task

SPLITS = ("train", "val", "test")
PIXELS = "pixels"
"""The file of raw bytes, which lies beside the folders of all data sets split from it."""
SPLITS_TABLE = "splits.csv"
_TEST_GROUPS = "test_groups.npy"


class Images(NamedTuple):
    """One split's pictures and labels."""

    pixels: NDArray[np.uint8]
    """[image, row, column, channel], of all splits."""
    rows: NDArray[np.int64]
    """Which of those images are in this split."""
    labels: NDArray[np.int64]
    """One for each of `rows`."""


@dataclass(frozen=True)
class Dataset:
    """Decoded and split images, in a folder that any process can open."""

    folder: Path
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    fingerprint: str
    original_size: str

    @staticmethod
    def store(
        folder: Path,
        splits: dict[str, Images],
        groups: NDArray[np.int64] | None,
        classes: Sequence[str],
        original_size: str,
        preprocessing: Preprocessing,
    ) -> None:
        """Save all but the pixels, in a folder that is to lie beside their file."""
        for name, images in splits.items():
            np.save(folder / f"{name}.npy", np.stack([images.rows, images.labels]))
        if groups is not None:
            np.save(folder / _TEST_GROUPS, groups[splits["test"].rows])
        about = {
            "classes": classes,
            "preprocessing": preprocessing.to_dict(),
            "fingerprint": _fingerprint(splits, classes),
            "original_size": original_size,
        }
        write_json(folder / "dataset.json", about)

    @staticmethod
    def open(folder: Path | str) -> Dataset:
        about = json.loads(Path(folder, "dataset.json").read_bytes())
        about["classes"] = tuple(about["classes"])
        about["preprocessing"] = Preprocessing(**about["preprocessing"])
        return Dataset(Path(folder).absolute(), **about)

    def split(self, name: str) -> Images:
        mark_used(self.folder.parents[1])
        size, channels = self.preprocessing.size, len(self.preprocessing.mean)
        pixels = map_pixels(self.folder.with_name(PIXELS), (-1, size, size, channels))
        return Images(pixels, *np.load(self.folder / f"{name}.npy"))

    def test_groups(self) -> NDArray[np.int64] | None:
        """A number for each test image, equal for those that belong together."""
        path = self.folder / _TEST_GROUPS
        return np.load(path) if path.exists() else None

    @property
    def task(self) -> Task:
        return Task(self.preprocessing.size, len(self.preprocessing.mean), len(self.classes))

    def summary(self) -> dict[str, object]:
        labels = {name: self.split(name).labels for name in SPLITS}
        return {
            "classes": list(self.classes),
            **{name: len(labels[name]) for name in SPLITS},
            "class_counts": {
                name: np.bincount(labels[name], minlength=len(self.classes)).tolist()
                for name in SPLITS
            },
            "fingerprint": self.fingerprint,
            "preprocessing": self.preprocessing.to_dict(),
        }

    def write_splits(self, path: Path) -> None:
        """A CSV of every image's name, class, split and group, or why it was left out."""
        write_whole(path, (self.folder / SPLITS_TABLE).read_bytes())


def map_pixels(path: Path, shape: Sequence[int]) -> NDArray[np.uint8]:
    """Copy-on-write, because torch warns of read-only arrays and the file must never change."""
    with path.open("rb") as file:
        if sys.platform == "linux":
            try:
                # Without NORESERVE, Linux refuses such a mapping if it is larger than memory.
                mapped = mmap.mmap(file.fileno(), 0, mmap.MAP_PRIVATE | mmap.MAP_NORESERVE)
            except OSError:  # as it does in any case where overcommitting is forbidden
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        else:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    return np.frombuffer(mapped, np.uint8).reshape(shape)


def _fingerprint(splits: dict[str, Images], classes: Sequence[str]) -> str:
    """Runs record this, and cannot continue if it changes for the same images."""
    digest = hashlib.sha256(json.dumps(classes).encode())
    for pixels, rows, labels in (splits[name] for name in SPLITS):
        digest.update(repr((len(rows), *pixels.shape[1:])).encode())
        step = 1 + 2**20 // pixels[0].size
        for start in range(0, len(rows), step):
            digest.update(pixels[rows[start : start + step]].data)
        digest.update(repr(labels.shape).encode() + labels.tobytes())
    return digest.hexdigest()[:16]
