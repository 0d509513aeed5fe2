"""Decoded, split images, in a folder that every worker maps into memory."""

from __future__ import annotations

import hashlib
import json
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from nas.data.preprocessing import Preprocessing
from search_spaces import Task

SPLITS = ("train", "val", "test")


class Images(NamedTuple):
    pixels: NDArray[np.uint8]
    """[image, row, column, channel]"""
    labels: NDArray[np.int64]

    def select(self, which: NDArray[np.intp] | NDArray[np.bool_]) -> Images:
        return Images(self.pixels[which], self.labels[which])


@dataclass(frozen=True)
class Dataset:
    folder: Path
    classes: tuple[str, ...]
    preprocessing: Preprocessing

    @staticmethod
    def store(splits: dict[str, Images], classes: tuple[str, ...], cache: Path) -> Dataset:
        """Save the splits under a name that follows from their contents."""
        digest = hashlib.sha256(json.dumps(classes).encode())
        for name in SPLITS:
            for array in splits[name]:
                digest.update(repr(array.shape).encode())
                digest.update(np.ascontiguousarray(array).data)
        folder = cache / "decoded" / digest.hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
        for name in SPLITS:
            for field, array in splits[name]._asdict().items():
                if not (path := folder / f"{name}_{field}.npy").exists():
                    # Renamed into place, because another run may be reading or writing it too.
                    with tempfile.TemporaryDirectory(dir=folder) as scratch:
                        np.save(Path(scratch, path.name), array)
                        Path(scratch, path.name).replace(path)
        return Dataset(folder, classes, Preprocessing.fit(splits["train"].pixels))

    def split(self, name: str) -> Images:
        paths = (self.folder / f"{name}_{field}.npy" for field in Images._fields)
        return Images(*(np.load(path, mmap_mode="c") for path in paths))

    @property
    def fingerprint(self) -> str:
        return self.folder.name

    @property
    def task(self) -> Task:
        return Task(self.preprocessing.size, len(self.preprocessing.mean), len(self.classes))

    def summary(self) -> dict[str, object]:
        return {
            "classes": list(self.classes),
            **{name: len(self.split(name).labels) for name in SPLITS},
            "fingerprint": self.fingerprint,
            "preprocessing": asdict(self.preprocessing),
        }
