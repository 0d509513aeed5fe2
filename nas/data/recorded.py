"""The data of a run that goes on, with the splits that the run has recorded."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nas.data.cache import key
from nas.data.dataset import SPLITS, SPLITS_TABLE, Dataset, Images
from nas.data.groups import number_groups
from nas.data.migration import HEADER_OF_0_2, Record, load_as_recorded
from nas.data.preprocessing import Preprocessing
from nas.data.settings import DataSettings
from nas.data.sources import load_dataset
from nas.files import staged_folder

_PLACES = ("path", "cache", "classes")


def load_for_run(
    settings: DataSettings, largest: int, run: Path, stored: Mapping[str, Any]
) -> tuple[Dataset, list[str]]:
    """The data that this run was started with, if it can be had; the caller checks that.

    `stored` is the `data` part of the run's config.
    """
    fingerprint, (header, *record) = stored["fingerprint"], read_splits_table(run) or [[]]
    if header == HEADER_OF_0_2:
        return load_as_recorded(settings, largest, record, run)

    dataset, notes = load_dataset(settings, largest)
    options = {name: own for name, own in vars(settings).items() if name not in _PLACES}
    if dataset.fingerprint != fingerprint and options.items() <= stored.items():
        dataset = _with_recorded_splits(dataset, record)
    return dataset, notes


def read_splits_table(folder: Path) -> Record:
    """The rows of its `splits.csv`, from the header on; none if there is no such file."""
    try:
        text = (folder / SPLITS_TABLE).read_bytes().decode("utf-8-sig")
    except FileNotFoundError:
        return []
    rows = csv.reader(io.StringIO(text, newline=""))
    return [[re.sub(r"^'(?=[-=+@\t\r])", "", cell) for cell in row] for row in rows]


def _with_recorded_splits(today: Dataset, record: Record) -> Dataset:
    """Another processor rounds differently, and may find one near-copy more in the same images."""
    pixels = today.split("train").pixels
    record, listed = record[: len(pixels)], read_splits_table(today.folder)[1 : 1 + len(pixels)]
    if [row[:2] for row in record] != [row[:2] for row in listed]:
        return today
    if not (folder := today.folder.with_name(key(record))).exists():
        numbers = {name: number for number, name in enumerate(today.classes)}
        names, classes, splits, _, groups = map(list, zip(*record, strict=True))
        labels = np.array([numbers[name] for name in classes])
        rows = {name: np.flatnonzero(np.array(splits) == name) for name in SPLITS}
        images = {name: Images(pixels, own, labels[own]) for name, own in rows.items()}
        scale = today.preprocessing
        scale = Preprocessing.fit(pixels, rows["train"], scale.bits, scale.window)
        with staged_folder(folder) as built:
            together, _ = number_groups(groups, names)
            Dataset.store(built, images, together, today.classes, today.original_size, scale)
    return Dataset.open(folder)
