"""Small made-up data sets, and ways to look at what was made of them."""

import csv
import re
import shlex

import numpy as np
import pytest
from helpers import settings_for
from PIL import Image

from nas.data.dataset import SPLITS_TABLE
from nas.data.sources import load_dataset
from nas.errors import UserError

_SEEDS = iter(range(10**9))


@pytest.fixture(autouse=True)
def same_scenes_in_every_test():
    global _SEEDS
    _SEEDS = iter(range(10**9))


def scene(side=24):
    """A soft picture unlike any before it, with values from about 20 to 235."""
    blots = np.random.default_rng(next(_SEEDS)).integers(20, 236, (6, 6, 3), np.uint8)
    return np.array(Image.fromarray(blots).resize((side, side), Image.Resampling.BILINEAR))


def put(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene() if pixels is None else pixels).save(path, **options)


def folders(root, *names, count=8):
    for name in names:
        for number in range(count):
            put(root / name / f"{number}.png")
    return root


def lines(path, *rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{row}\n" for row in rows), "utf-8")
    return path


def read(path, *options):
    return load_dataset(settings_for(f"data.path={path}", *options).data, 64)[0]


def rows_of(dataset):
    """The rows of its splits.csv, by name."""
    with (dataset.folder / SPLITS_TABLE).open(encoding="utf-8-sig", newline="") as file:
        return {row["name"]: row for row in csv.DictReader(file)}


def used(dataset, column="class"):
    return {name: row[column] for name, row in rows_of(dataset).items() if row["split"]}


def pixels_by_name(dataset):
    pixels = dataset.split("train").pixels
    return {name: pixels[row] for row, name in enumerate(list(rows_of(dataset))[: len(pixels)])}


def splits_of_each(dataset, group_of):
    """The most splits that one group lies in."""
    splits = {}
    for name, split in used(dataset, "split").items():
        splits.setdefault(group_of(name), set()).add(split)
    return max(map(len, splits.values()))


def refusal(path, *options):
    with pytest.raises(UserError) as caught:
        read(path, *options)
    return str(caught.value)


def advice(message):
    """The options in a message, as a shell would pass them on if they were pasted."""
    options = re.findall(r"data\.\w+=(?:'[^']*'|[^\s;]*[^\s;,.])", message)
    return [shlex.split(option)[0] for option in options]
