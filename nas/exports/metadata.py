"""An export's files by name, and its `metadata.json`, which can be read without torch."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from nas.data.preprocessing import Preprocessing
from nas.errors import UserError
from nas.exports.decisions import Aim
from nas.exports.tallies import Tally

FORMAT = 1
ARCHITECTURE, WEIGHTS, METADATA = "architecture.json", "model.safetensors", "metadata.json"
TIMM_CONFIG, ONNX, PROGRAM, CARD = "config.json", "model.onnx", "model.pt2", "README.md"
INT8 = "model.int8.onnx"


@dataclass(frozen=True)
class Target:
    """The recall or the precision that one class is to reach."""

    positive: str
    aim: Aim
    wanted: float


@dataclass(frozen=True)
class OperatingPoint(Target):
    """A target, and the calibrated probability from which its class is the answer."""

    threshold: float


@dataclass(frozen=True, kw_only=True)
class Figures:
    """What one ONNX file was measured to do. Accuracies are in the run's metric."""

    bytes: int
    latency_ms: float | None
    """None unless there are two files to compare."""
    val_accuracy: float
    test_accuracy: float
    by_class: list[Tally]
    """On the test split. Like the accuracies, it is of the likeliest class, without a threshold."""
    at_threshold: dict[str, Tally]
    """The operating point's class, on `val` and on `test`."""
    calibration_error: tuple[float, float]
    """On the test split, without the temperature and with it."""


@dataclass(frozen=True, kw_only=True)
class Metadata:
    """The part of `metadata.json` that it takes to use a network and to judge it."""

    classes: list[str]
    preprocessing: Preprocessing
    metric: str = "accuracy"
    augmentation: dict[str, Any] | None = None
    temperature: float | None = None
    """What the logits are divided by. None until the network has been calibrated."""
    operating_point: OperatingPoint | None = None
    measured: dict[str, Figures] | None = None
    """By the file's name."""

    def __post_init__(self) -> None:
        if self.operating_point and self.operating_point.positive not in self.classes:
            raise ValueError(f"{self.operating_point.positive!r} is not one of its classes")
        if self.temperature is not None and not self.temperature > 0:
            raise ValueError("its temperature must be above 0")


_ADAPTER = TypeAdapter(Metadata)


def as_metadata(written: Mapping[str, Any]) -> Metadata:
    return _ADAPTER.validate_python(written)


def read_metadata(folder: Path) -> Metadata:
    if not (folder / METADATA).is_file():
        raise FileNotFoundError(f"{folder} has no {METADATA}; exports are in RUN/export, e.g. best")
    try:
        written = json.loads((folder / METADATA).read_bytes())
        if written["format"] != FORMAT:
            raise ValueError(f"it has format {written['format']}; this release reads {FORMAT}")
        return as_metadata(written)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = ": ".join([METADATA, *map(str, problem["loc"]), problem["msg"]])
    except (ValueError, KeyError, TypeError) as error:
        reason = str(error)
    raise UserError(f"cannot load the export {folder}: {reason}")
