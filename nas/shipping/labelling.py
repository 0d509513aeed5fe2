"""One run of `nas.predict`: which pictures it takes, the rows of its CSV, and its summary."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from nas.config.shipping import PredictSettings
from nas.data.decoding import Packed, with_progress
from nas.errors import UserError, some
from nas.exports.decisions import decide
from nas.machine import cpu_cores
from nas.shipping.ensemble import Ensemble
from nas.shipping.inputs import OWN_COLUMNS, Inputs
from nas.shipping.scores import HEADER, Scores
from nas.shipping.seen import splits_in_runs

_HEADER = ("path", *OWN_COLUMNS)
_MOST_VALUES = 20
"""A column with more is scored only if `by=` names it."""
_FEW = 10


def output_files(option: str) -> tuple[Path, Path]:
    """For the answers and for the scores. Only earlier such files are ever replaced."""
    out = Path("predictions.csv" if option == "auto" else option).expanduser()
    if out.is_dir() or not out.name:
        raise UserError(f"out={out} is a folder; name a file, such as {out / 'predictions.csv'}")
    files = out, out.with_suffix(".scores.csv")
    for file, header in zip(files, (_HEADER, HEADER), strict=True):
        if file.exists() and not _may_be_replaced(file, ",".join(header)):
            raise UserError(f"{file} exists and is not from nas.predict; give another out=")
    return files


def _may_be_replaced(file: Path, header: str) -> bool:
    if not file.is_file():
        return False
    with file.open(encoding="utf-8-sig", errors="replace") as text:
        return text.read(len(header)) in (header, "")


class Labelling:
    """Iterating over `rows` does the work; `scores` and `summary` then tell of it."""

    def __init__(self, ensemble: Ensemble, inputs: Inputs, settings: PredictSettings) -> None:
        self._ensemble, self._rule = ensemble, ensemble.rule(settings.threshold)
        self._threads = cpu_cores() if settings.workers == "auto" else settings.workers
        exports = [member.folder for member in ensemble.members]
        self._are_the_runs_splits = False
        if any(splits := splits_in_runs(inputs.names, settings.data.for_reading(), exports)):
            inputs.splits, self._are_the_runs_splits = splits, True
        self._inputs = inputs = _in_reading_order(_of_split(inputs, settings.split))
        self._columns = _chosen_columns(inputs, settings.by)
        self.scores = Scores(ensemble.classes)
        self.unreadable = 0
        self._answers: Counter[str] = Counter()
        self._first_lines: list[str] = []

    def __len__(self) -> int:
        return len(self._inputs.names)

    def rows(self) -> Iterator[list[object]]:
        inputs, classes = self._inputs, self._ensemble.classes
        numbers = {name: number for number, name in enumerate(classes)}
        known = {"label": inputs.labels, "split": inputs.splits}
        copied = {name: cells for name, cells in known.items() if any(cells)}
        taken = {*_HEADER, *copied, "error"}
        copied |= {name: cells for name, cells in self._columns.items() if name not in taken}
        yield [*_HEADER, *copied, "error"]

        answers = self._ensemble.answers(inputs.pictures, self._threads)
        for row, probabilities in enumerate(with_progress(answers, len(self), "Labelling")):
            name, cells = inputs.names[row], [column[row] for column in copied.values()]
            if isinstance(probabilities, str):
                self.unreadable += 1
                said = f"unreadable: {probabilities}"
                yield [name, "", "", *cells, said]
            else:
                answer = int(decide(probabilities[None], *self._rule or ())[0])
                confidence = float(probabilities[answer])
                self._answers[classes[answer]] += 1
                if (label := numbers.get(inputs.labels[row])) is not None:
                    self.scores.add(label, answer, {n: c[row] for n, c in self._columns.items()})
                said = f"{classes[answer]!r}, {confidence:.1%}"
                yield [name, classes[answer], round(confidence, 6), *cells, ""]
            if row < _FEW:
                self._first_lines.append(f"  {name!r}: {said}")

    def summary(self) -> Iterator[str]:
        if len(self) <= _FEW:
            yield from self._first_lines
        elif self._answers and not self.scores:
            commonest = self._answers.most_common(_FEW)
            yield "Commonest answers: " + ", ".join(f"{name!r} ({n:,})" for name, n in commonest)
        if self._rule:
            positive, threshold = self._rule
            name = self._ensemble.classes[positive]
            yield f"The answer is {name!r} from a probability of {threshold:.4g} on."
        if self.scores:
            yield f"\n{self.scores}\n"
        yield from (f"Note: {note}" for note in [*self._inputs.notes, *self._notes()])

    def _notes(self) -> Iterator[str]:
        inputs, ensemble = self._inputs, self._ensemble
        if self.unreadable:
            yield f"{self.unreadable:,} could not be read; the column `error` says why"
        if unknown := sorted(set(inputs.labels) - {"", *ensemble.classes}):
            count = sum(map(set(unknown).__contains__, inputs.labels))
            yield f"{count:,} are not scored, because the network has no class {some(unknown, 5)}"
        seen = inputs.splits.count("train") + inputs.splits.count("val")
        if seen and self.scores and self._are_the_runs_splits:
            yield (
                f"the network was trained or chosen on {seen:,} of these pictures, so the scores "
                "flatter it; split=test takes only those that it has not seen"
            )
        if not all(member.metadata.temperature for member in ensemble.members):
            yield "the confidences are not calibrated; python -m nas.export does that"
        if self._rule and len(ensemble.members) * ensemble.crops > 1:
            yield "a threshold is chosen for one network and one view, and averaging moves recall"


def _of_split(inputs: Inputs, split: str) -> Inputs:
    if split == "all":
        return inputs
    if rows := [row for row, own in enumerate(inputs.splits) if own == split]:
        return inputs.only(rows)
    raise UserError(
        f"none of these pictures is known to be in the {split} split. The splits come from the "
        "splits.csv of the run that the export lies in, or else from the data's own"
    )


def _in_reading_order(inputs: Inputs) -> Inputs:
    """A compressed archive can be read quickly from front to back only."""
    pictures = inputs.pictures
    if not all(isinstance(picture, Packed) for picture in pictures):
        return inputs
    return inputs.only(sorted(range(len(pictures)), key=lambda row: pictures[row].position))


def _chosen_columns(inputs: Inputs, option: str | None) -> dict[str, list[str]]:
    """Those that `by=` names, or else all that sort the pictures into a few kinds."""
    columns = inputs.columns | ({"split": inputs.splits} if any(inputs.splits) else {})
    if option is None:
        most = min(_MOST_VALUES, len(inputs.names) // 2)
        return {name: cells for name, cells in columns.items() if 1 < len(set(cells)) <= most}
    names = [option] if option in columns else option.strip("[]").split(",")
    names = [name for name in map(str.strip, names) if name in columns or name not in ("", "none")]
    if unknown := [name for name in names if name not in columns]:
        offers = f"the other columns are {some(list(columns))}" if columns else "there is no table"
        raise UserError(f"by={unknown[0]} names no column; {offers}")
    return {name: columns[name] for name in names}
