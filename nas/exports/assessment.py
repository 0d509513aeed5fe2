"""Calibrating an export, choosing its threshold and measuring its ONNX files.

Validation images choose; test images only measure.
"""

import json
from collections import Counter
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from nas.data.dataset import Dataset, Images
from nas.data.preprocessing import Preprocessing
from nas.errors import UserError, some, users_fault
from nas.exports import latency
from nas.exports.decisions import (
    calibration_error,
    decide,
    fit_temperature,
    pick_threshold,
    to_probabilities,
)
from nas.exports.folder import write_card
from nas.exports.metadata import (
    INT8,
    METADATA,
    ONNX,
    Figures,
    Metadata,
    OperatingPoint,
    Target,
    read_metadata,
)
from nas.exports.runtime import batches, runner
from nas.exports.tallies import Tally, accuracy, tally
from nas.files import write_json, write_whole
from nas.machine import cpu_cores

_HELD_OUT = ("val", "test")
_INT8_IMAGES = 256


def assess(
    folder: Path,
    dataset: Dataset,
    target: Target | Literal["stored"] | None = "stored",
    *,
    int8: bool = False,
) -> None:
    """Store the temperature, the operating point and each ONNX file's figures, and renew the card.

    `dataset` is the one that it was trained on. `int8` writes that file; one that is there stays.
    """
    metadata, fp32 = read_metadata(folder), (folder / ONNX).read_bytes()
    preprocessing = metadata.preprocessing
    splits = {name: dataset.split(name) for name in _HELD_OUT}
    labels = {name: images.labels for name, images in splits.items()}

    def logits_of(content: bytes) -> dict[str, NDArray[Any]]:
        return {name: _logits(content, own, preprocessing) for name, own in splits.items()}

    files, logits = {ONNX: fp32}, {ONNX: logits_of(fp32)}
    temperature = fit_temperature(logits[ONNX]["val"], labels["val"])
    point = metadata.operating_point if target else None
    if isinstance(target, Target):
        probabilities = to_probabilities(logits[ONNX]["val"], temperature)
        point = _operating_point(target, probabilities, labels["val"], metadata.classes)

    if int8:
        from nas.exports.int8 import to_int8

        files[INT8] = to_int8(fp32, sample(dataset.split("train"), preprocessing, _INT8_IMAGES))
    elif (folder / INT8).exists():
        files[INT8] = (folder / INT8).read_bytes()
    latencies: dict[str, float] = {}
    if INT8 in files:
        logits[INT8] = logits_of(files[INT8])
        latencies = latency.of_files(files, sample(splits["val"], preprocessing, 1))

    measured = {
        name: Figures(
            bytes=len(content),
            latency_ms=latencies.get(name),
            **_scores(logits[name], labels, metadata, temperature, point),
        )
        for name, content in files.items()
    }
    if int8:
        write_whole(folder / INT8, files[INT8])
    additions = {
        "temperature": temperature,
        "operating_point": point and asdict(point),
        "measured": {name: asdict(figures) for name, figures in measured.items()},
    }
    write_json(folder / METADATA, json.loads((folder / METADATA).read_bytes()) | additions)
    write_card(folder)


def is_unmeasured(folder: Path) -> bool:
    """Whether it has an ONNX file whose figures are still to be taken."""
    return (folder / ONNX).exists() and not read_metadata(folder).measured


def sample(images: Images, preprocessing: Preprocessing, count: int) -> NDArray[np.float32]:
    """Up to this many images as the network's input, the same ones every time."""
    rows = np.random.default_rng(0).permutation(images.rows)[:count]
    return preprocessing.normalize(images.pixels[rows])


def _logits(content: bytes, images: Images, preprocessing: Preprocessing) -> NDArray[Any]:
    run = runner(content, threads=1)

    def of_batch(rows: NDArray[np.int64]) -> NDArray[Any]:
        return run(preprocessing.normalize(images.pixels[rows]))

    with ThreadPoolExecutor(cpu_cores()) as threads:
        return np.concatenate(list(threads.map(of_batch, batches(images.rows, preprocessing.size))))


def _operating_point(
    target: Target,
    probabilities: NDArray[np.float64],
    labels: NDArray[np.int64],
    classes: list[str],
) -> OperatingPoint:
    positive = classes.index(target.positive)
    if positive not in labels:
        present = [classes[label] for label in np.unique(labels)]
        raise UserError(
            f"the validation split has no image of {target.positive!r} to choose a threshold on; "
            f"it has {some(present)}"
        )
    with users_fault(f"{target.aim}={target.wanted:g} is out of reach on validation data: "):
        scores = probabilities[:, positive]
        threshold = pick_threshold(scores, labels == positive, target.aim, target.wanted)
    return OperatingPoint(target.positive, target.aim, target.wanted, threshold)


def _scores(
    logits: Mapping[str, NDArray[Any]],
    labels: Mapping[str, NDArray[np.int64]],
    metadata: Metadata,
    temperature: float,
    point: OperatingPoint | None,
) -> dict[str, Any]:
    """The fields of `Figures` that follow from one file's logits."""
    probabilities = {name: to_probabilities(own, temperature) for name, own in logits.items()}

    def tallies(split: str, *rule: Any) -> list[Tally]:
        answers = decide(probabilities[split], *rule).tolist()
        pairs = zip(labels[split].tolist(), answers, strict=True)
        return tally(Counter(pairs), len(metadata.classes))

    at_threshold = {}
    if point:
        positive = metadata.classes.index(point.positive)
        at_threshold = {s: tallies(s, positive, point.threshold)[positive] for s in _HELD_OUT}
    balanced = metadata.metric == "balanced_accuracy"
    return {
        "val_accuracy": accuracy(tallies("val"), balanced=balanced),
        "test_accuracy": accuracy(tallies("test"), balanced=balanced),
        "by_class": tallies("test"),
        "at_threshold": at_threshold,
        "calibration_error": (
            calibration_error(to_probabilities(logits["test"], 1), labels["test"]),
            calibration_error(probabilities["test"], labels["test"]),
        ),
    }
