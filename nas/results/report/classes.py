"""The report's table of classes, and its pictures of mistakes."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from nas.results.mistakes import taken_for, thumbnail_path, worst_first
from nas.results.tables import majority_score
from nas.run.records import Mistake, Mistakes, Results


class ClassView(NamedTuple):
    """What the report says of each class."""

    labels: list[int]
    """Of the classes that have test images, the first column's worst first."""
    columns: dict[str, Sequence[float | None]]
    export: str | None
    """That of the first column, which `taken_for` and `surest` are about."""
    taken_for: dict[int, str]
    surest: list[tuple[Mistake, str | None]]
    """Each with its picture as a data URL, if that may be shown."""
    majority: str


def class_view(
    results: Results,
    run: Path,
    exports: Mapping[str, Mistakes],
    means: Mapping[str, Sequence[float | None]],
    *,
    shows_images: bool,
) -> ClassView | None:
    """Columns for these exports' own figures, then for these entrants' means over seeds."""
    columns: dict[str, Sequence[float | None]] = {
        **{f"export/{name}": own.per_class for name, own in exports.items()},
        **{f"{name} (mean)": scores for name, scores in means.items() if scores},
    }
    if not columns:
        return None
    labels, majority = worst_first(next(iter(columns.values()))), majority_score(results)
    if not exports:
        return ClassView(labels, columns, None, {}, [], majority)
    name, mistakes = next(iter(exports.items()))
    surest = [
        (mistake, _data_url(thumbnail_path(run, name, place)) if shows_images else None)
        for place, mistake in enumerate(mistakes.surest)
    ]
    answers = taken_for(mistakes, results.data.classes)
    return ClassView(labels, columns, name, answers, surest, majority)


def _data_url(path: Path) -> str | None:
    if not path.exists():  # only the results were copied
        return None
    return f"data:image/jpeg;base64,{b64encode(path.read_bytes()).decode()}"
