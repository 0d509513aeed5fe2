"""Which of the pictures to label a network has met before, and in which split."""

from collections.abc import Sequence
from pathlib import Path
from posixpath import join, normpath

from nas.data.dataset import SPLITS
from nas.data.recorded import read_splits_table
from nas.data.settings import DataSettings
from nas.run.config import raw_config
from nas.run.images import data_options, run_around
from nas.shipping.inputs import place_of


def splits_in_runs(names: list[str], settings: DataSettings, exports: Sequence[Path]) -> list[str]:
    """Each picture's split in the runs that these exports lie in, or "". Train counts first."""
    here, splits = place_of(settings), [""] * len(names)
    for run in {run_around(export) for export in exports}:
        if run is None:
            continue
        there = place_of(DataSettings(**data_options(raw_config(run) or {})))
        listed = {normpath(join(there, row[0])): row[2] for row in read_splits_table(run)[1:]}
        for row, name in enumerate(names):
            both = splits[row], listed.get(normpath(join(here, name)))
            splits[row] = next((split for split in SPLITS if split in both), "")
    return splits
