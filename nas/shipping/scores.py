"""Answers against labels: by class, and the same for each value of other columns."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from nas.data.labels import in_natural_order
from nas.exports.tallies import Confusions, Tally, accuracy, percent, tally
from nas.results.tables import aligned

HEADER = ("column", "value", "class", "images", "precision", "recall", "taken for")
_MOST_ROWS, _MOST_CONFUSIONS = 24, 3


class Scores:
    """Counts only, so that it stays small however many pictures there are."""

    def __init__(self, classes: list[str]) -> None:
        self._classes, self._all = classes, Confusions()
        self._parts: defaultdict[str, defaultdict[str, Confusions]] = defaultdict(
            lambda: defaultdict(Counter)
        )

    def add(self, label: int, answer: int, cells: Mapping[str, str]) -> None:
        self._all[label, answer] += 1
        for column, value in cells.items():
            self._parts[column][value][label, answer] += 1

    def __len__(self) -> int:
        return self._all.total()

    def rows(self) -> Iterator[tuple[object, ...]]:
        """The whole of it, for a CSV file."""
        yield HEADER
        parts = [(name, value, own) for name in self._parts for value, own in self._values(name)]
        for column, value, confusions in [("", "", self._all), *parts]:
            for name, own, mistakes in self._by_class(confusions):
                shares = (None if s is None else round(s, 4) for s in (own.precision, own.recall))
                taken_for = "; ".join(f"{other} ({count})" for other, count in mistakes)
                yield column, value, name, own.images, *shares, taken_for

    def __str__(self) -> str:
        tallies = tally(self._all, len(self._classes))
        lines = [
            f"On {len(self):,} labelled pictures, accuracy is {accuracy(tallies):.1%} and "
            f"balanced accuracy {accuracy(tallies, balanced=True):.1%}."
        ]
        rows = self._class_rows(self._all)
        lines += aligned([HEADER[2:], *rows[:_MOST_ROWS]], left=(0, 4))
        if len(rows) > _MOST_ROWS:
            lines.append(f"  and {len(rows) - _MOST_ROWS:,} classes with a higher recall")
        for column in self._parts:
            lines += ["", f"By {column!r}", *self._by_column(column)]
        return "\n".join(lines)

    def _by_column(self, column: str) -> Iterator[str]:
        """Each value's classes, or its accuracy alone if those would not fit a screen."""
        values = self._values(column)
        rows = [(repr(value), *row) for value, own in values for row in self._class_rows(own)]
        if len(rows) <= _MOST_ROWS:
            yield from aligned([HEADER[1:], *rows], left=(0, 1, 5))
            return
        scored = [(accuracy(tally(own, len(self._classes))), value, own) for value, own in values]
        scored.sort(key=lambda each: each[0])
        rows = [(repr(value), f"{own.total():,}", percent(score)) for score, value, own in scored]
        yield from aligned([("value", "images", "accuracy"), *rows[:_MOST_ROWS]])
        if len(rows) > _MOST_ROWS:
            yield f"  and {len(rows) - _MOST_ROWS:,} values with a higher accuracy"

    def _values(self, column: str) -> list[tuple[str, Confusions]]:
        parts = self._parts[column]
        return [(value, parts[value]) for value in in_natural_order(parts)]

    def _class_rows(self, confusions: Confusions) -> list[tuple[str, ...]]:
        return [
            (
                repr(name),
                f"{own.images:,}",
                percent(own.precision),
                percent(own.recall),
                ", ".join(f"{other!r} ({n:,})" for other, n in mistakes[:_MOST_CONFUSIONS]),
            )
            for name, own, mistakes in self._by_class(confusions)
        ]

    def _by_class(self, confusions: Confusions) -> list[tuple[str, Tally, list[tuple[str, int]]]]:
        """The classes that occur, lowest recall first, each with what it was taken for."""
        mistakes = defaultdict(list)
        for (label, answer), count in confusions.most_common():
            if label != answer:
                mistakes[label].append((self._classes[answer], count))
        found = [
            (self._classes[label], own, mistakes[label])
            for label, own in enumerate(tally(confusions, len(self._classes)))
            if own.images or own.answered
        ]
        return sorted(found, key=lambda each: (not each[1].images, each[1].recall or 0))
