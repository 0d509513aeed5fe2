"""What an exported network gets wrong on the test split: as a record, a table and thumbnails."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas.data.dataset import Dataset
from nas.data.recorded import read_splits_table
from nas.files import staged_folder, write_csv
from nas.results.verdicts import per_class
from nas.run.records import Confusion, Mistake, Mistakes
from nas.training.job import Outcome

PREDICTIONS = "predictions"
MOST_PICTURED = 24
_CONFUSIONS_PER_CLASS = 3
_LARGEST_THUMBNAIL = 160


def store_predictions(run: Path, export: str, outcome: Outcome, dataset: Dataset) -> Mistakes:
    """Write what a tested training answered into the run, and return where it was wrong."""
    recall = per_class([outcome.hits], dataset)
    if not outcome.test_answers:  # trained by an earlier release
        return Mistakes(recall, [], [])
    pixels, rows, labels = dataset.split("test")
    # The table lists images in the order of their rows.
    listed = [name for name, _, split, *_ in read_splits_table(run)[1:] if split == "test"]
    names = [listed[place] for place in rows.argsort().argsort()]
    answers = list(
        zip(names, labels.tolist(), outcome.test_answers, outcome.test_confidences, strict=True)
    )
    table = [
        (name, dataset.classes[answer], confidence, dataset.classes[label])
        for name, label, answer, confidence in answers
    ]
    header = "path", "prediction", "confidence", "label"
    write_csv(run / PREDICTIONS / f"{export}.csv", [header, *table])

    wrong = {
        row: Mistake(name, label, answer, confidence)
        for row, (name, label, answer, confidence) in zip(rows.tolist(), answers, strict=True)
        if answer != label
    }
    surest = sorted(wrong, key=lambda row: -wrong[row].confidence)[:MOST_PICTURED]
    with staged_folder(run / PREDICTIONS / export) as folder:
        for place, row in enumerate(surest):
            _thumbnail(pixels[row]).save(folder / f"{place}.jpg", quality=90)
    return Mistakes(recall, _confusions([*wrong.values()]), [wrong[row] for row in surest])


def thumbnail_path(run: Path, export: str, place: int) -> Path:
    """That of the mistake which has this place in the export's `surest`."""
    return run / PREDICTIONS / export / f"{place}.jpg"


def worst_first(recall: Sequence[float | None]) -> list[int]:
    """The labels of the classes that have test images."""
    tested = {label: score for label, score in enumerate(recall) if score is not None}
    return sorted(tested, key=tested.__getitem__)


def taken_for(mistakes: Mistakes, classes: Sequence[str]) -> dict[int, str]:
    """By label, the commonest wrong answers, each with its number of images."""
    texts: dict[int, list[str]] = {}
    for each in mistakes.confusions:
        texts.setdefault(each.label, []).append(f"{classes[each.answer]} ({each.images:,})")
    return {label: ", ".join(own) for label, own in texts.items()}


def _confusions(mistakes: Sequence[Mistake]) -> list[Confusion]:
    counts: dict[int, Counter[int]] = {}
    for mistake in mistakes:
        counts.setdefault(mistake.label, Counter())[mistake.answer] += 1
    return [
        Confusion(label, answer, images)
        for label in sorted(counts)
        for answer, images in counts[label].most_common(_CONFUSIONS_PER_CLASS)
    ]


def _thumbnail(pixels: NDArray[np.uint8]) -> Image.Image:
    """Of an image that is neither grey nor RGB, the first bands."""
    image = Image.fromarray(pixels[..., :3] if pixels.shape[-1] >= 3 else pixels[..., 0])
    image.thumbnail((_LARGEST_THUMBNAIL, _LARGEST_THUMBNAIL))
    return image
