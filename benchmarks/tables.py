"""Tables of trained networks: reading them, generating them and scoring a search on them."""

import csv
import hashlib
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

MEASURES = ("flops", "acc_0", "acc_1", "acc_2")
KNOB_PREFIXES = ("cat_", "ord_")
BUDGET_COUNT = 16
# Layers and widths per layer, as in NATS-Bench's size space and in Channel-Bench-Macro.
SHAPES = {"widths": (5, 8), "channels": (7, 4)}


class TableError(ValueError):
    """A table that cannot be used. The message names the cause."""


@dataclass(frozen=True)
class Table:
    """One row per network. `levels` holds each knob's rank among that knob's distinct values."""

    knobs: tuple[str, ...]
    levels: NDArray[np.int64]
    flops: NDArray[np.float64]
    accuracies: NDArray[np.float64]

    @property
    def cost_range(self) -> tuple[float, float]:
        return float(np.percentile(self.flops, 1)), float(np.median(self.flops))

    def fingerprint(self) -> str:
        arrays = (self.levels, self.flops, self.accuracies)
        content = ",".join(self.knobs).encode() + b"".join(array.tobytes() for array in arrays)
        return hashlib.sha256(content).hexdigest()[:16]

    def front_score(self, tried: Sequence[int]) -> float:
        """The mean, over budgets, of the held-out accuracy of the tried row that looked best."""
        rows = np.asarray(tried, dtype=int)
        held_out = self.accuracies[:, 1:].mean(axis=1)
        budgets = np.geomspace(*self.cost_range, BUDGET_COUNT)
        fallback = np.median(held_out[self.flops <= budgets[0]])
        scores = []
        for budget in budgets:
            within = rows[self.flops[rows] <= budget]
            if within.size:
                scores.append(held_out[within[self.accuracies[within, 0].argmax()]])
            else:
                scores.append(fallback)
        return float(np.mean(scores))


def read_table(path: Path) -> Table:
    """Read `cat_*` and `ord_*` knob columns, `flops` and `acc_0` to `acc_2` from a CSV file."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise TableError(f"cannot be read: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise TableError("is not UTF-8 text; save it as 'CSV UTF-8'") from error
    start, delimiter, header = _find_header(lines)
    knobs = sorted(name for name in header if name.startswith(KNOB_PREFIXES))
    if not knobs:
        raise TableError("has no knob columns; their names start with cat_ or ord_")
    names = [*knobs, *MEASURES]
    for name in names:
        if header.count(name) != 1:
            raise TableError(f"needs one column {name}, but has {header.count(name)}")

    rows = []
    for number, line in enumerate(lines[start + 1 :], start + 2):
        cells = _split(line, delimiter)
        if not any(cells):
            continue
        named = [
            (name, cell) for name, cell in itertools.zip_longest(header, cells) if name or cell
        ]
        if any(not name or cell is None for name, cell in named):
            raise TableError(f"line {number}: its cells do not match the header's columns")
        values = {name: _parse(cell, name, number) for name, cell in named if name in names}
        rows.append([values[name] for name in names])
    if not rows:
        raise TableError("has a header but no rows")
    return _assemble(knobs, np.array(rows))


def _split(line: str, delimiter: str) -> list[str]:
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise TableError(f"is not CSV: {error}") from error
    return [cell.strip() for cell in cells]


def _find_header(lines: Sequence[str]) -> tuple[int, str, list[str]]:
    """Find the first line with two known column names; a title may come before it."""
    for index, line in enumerate(lines):
        for delimiter in ",;\t|":
            header = [cell.lower() for cell in _split(line, delimiter)]
            if sum(name in MEASURES or name.startswith(KNOB_PREFIXES) for name in header) > 1:
                return index, delimiter, header
    raise TableError(f"has no header line naming cat_* or ord_* knobs and {', '.join(MEASURES)}")


def _parse(cell: str, name: str, line_number: int) -> float:
    try:
        value = float(cell)
    except ValueError:
        value = math.nan
    if name == "flops":
        valid, expected = 0 < value < math.inf, "a positive number, like 1500000"
    elif name in MEASURES:
        valid, expected = 0 <= value <= 100, "a percentage, like 91.5"
    else:
        valid, expected = value.is_integer(), "an integer"
    if not valid:
        raise TableError(f"line {line_number}: {name} is {cell!r}; expected {expected}")
    return value


def _assemble(knobs: Sequence[str], rows: NDArray[np.float64]) -> Table:
    columns = rows[:, : len(knobs)].T
    levels = np.column_stack([np.unique(column, return_inverse=True)[1] for column in columns])
    _, first, counts = np.unique(levels, axis=0, return_index=True, return_counts=True)
    if counts.max() > 1:
        repeated = zip(knobs, columns[:, first[counts.argmax()]], strict=True)
        raise TableError("has several rows for " + ", ".join(f"{k}={v:g}" for k, v in repeated))
    combinations = math.prod(int(top) + 1 for top in levels.max(axis=0))
    if len(levels) != combinations:
        raise TableError(f"has {len(levels)} rows for {combinations} combinations of its knobs")
    return Table(tuple(knobs), levels, rows[:, len(knobs)], rows[:, len(knobs) + 1 :])


def write_table(table: Table, path: Path) -> None:
    rows = np.column_stack([table.levels, table.flops, table.accuracies])
    header = ",".join([*table.knobs, *MEASURES])
    np.savetxt(path, rows, fmt="%.12g", delimiter=",", header=header, comments="")


def generate_table(shape: str, seed: int) -> Table:
    """Invent a table of layer widths, with diminishing returns, interactions and noise."""
    layers, choices = SHAPES[shape]
    generator = np.random.default_rng([seed, layers, choices])
    levels = np.array(list(itertools.product(range(choices), repeat=layers)))
    widths = (levels + 1) / choices
    # A layer costs the product of its input and output widths.
    inputs = np.column_stack([np.full(len(widths), 0.2), widths[:, :-1]])
    flops = np.round(2e7 * (inputs * widths) @ generator.lognormal(0, 0.7, layers))

    importance = generator.lognormal(0, 0.7, layers)
    starvation = widths ** -generator.uniform(0.3, 1.0, layers) @ importance
    bottleneck = 1 / (widths * generator.uniform(0.6, 1.4, layers)).min(axis=1)
    log_widths = np.log(widths)
    narrowing = np.maximum(-np.diff(log_widths), 0) ** 2 @ generator.uniform(0, 1, layers - 1)
    centred = log_widths - log_widths.mean()
    pairs = ((centred @ np.triu(generator.normal(size=(layers, layers)), 1)) * centred).sum(axis=1)
    # No model can predict a network's own quirk, yet all three of its accuracies share it.
    quirk = generator.normal(size=len(widths))
    effects = ((1.0, starvation), (0.3, bottleneck), (0.3, narrowing), (0.3, pairs), (0.08, quirk))
    log_error = 0.2 * sum(weight * (part - part.mean()) / part.std() for weight, part in effects)
    accuracy = 100 - 10 * np.exp(log_error)
    accuracies = np.round(accuracy[:, None] + generator.normal(0, 0.2, (len(widths), 3)), 2)
    return Table(tuple(f"ord_{layer}" for layer in range(layers)), levels, flops, accuracies)
