"""A table's file as columns of text: CSV with any usual separator, a plain list, or JSON."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from nas.data.columns import Columns, as_cell, fitting
from nas.data.listing import as_text
from nas.data.settings import DataSettings
from nas.data.tree import SUFFIXES, has_suffix
from nas.errors import UserError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".json")
_SEPARATORS = ",;\t| "
_MOST_TITLE_ROWS, _ROWS_SAMPLED = 20, 60
_PATH_THEN_REST = re.compile(
    rf"(.*?(?:{'|'.join(map(re.escape, SUFFIXES))}))\s+(.*)", re.IGNORECASE
)

_Row = tuple[int, list[str]]
"""A row's line in the file, and its cells."""


class Table(NamedTuple):
    """A table's cells as text."""

    columns: Columns
    """Those of a table without a header are called "0", "1" and so on."""
    lines: list[int]
    has_header: bool


def read_table(
    content: bytes, name: str, settings: DataSettings, is_picture: Callable[[str], bool]
) -> Table:
    """`name` is for messages. `is_picture` tells whether a cell names one of the pictures."""
    text = as_text(content, name)
    if name.lower().endswith((".json", ".jsonl")):
        return _read_json(text, name)
    separator = max(_SEPARATORS, key=lambda separator: _fit(text, separator, settings))
    rows = list(_rows(text, separator, name))
    _refuse_open_quotes(rows, separator, name)
    header, rows = _split_header(rows, settings, is_picture)
    if not rows:
        raise UserError(f"{name} has no rows")
    if separator == " " and len(header or "12") == 2 and len({len(cells) for _, cells in rows}) > 1:
        rows = [(line, _path_and_label(cells)) for line, cells in rows]

    widths = Counter(map(_width, (cells for _, cells in rows)))
    names = header or [str(number) for number in range(max(2, widths.most_common(1)[0][0]))]
    if max(widths) > len(names):
        line = next(line for line, cells in rows if _width(cells) > len(names))
        raise UserError(
            f"{name}, line {line} has more cells than the {'header' if header else 'other rows'}; "
            "quote cells with separators"
        )
    columns: Columns = {}
    for number, title in enumerate(names if header else names[: max(widths)]):
        unique = title if title and title not in columns else f"{title} ({number})".strip()
        columns[unique] = [cells[number] if number < len(cells) else "" for _, cells in rows]
    return Table(columns, [line for line, _ in rows], header is not None)


def _rows(text: str, separator: str, name: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(text, None), delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{name}, line {line}: {error}; is a quote left open?") from None


def _fit(text: str, separator: str, settings: DataSettings) -> tuple[bool, ...]:
    """How well a separator cuts the first rows: it sets the paths off, in rows of one width."""
    rows = [cells for _, cells in islice(_rows(text[: 2**16], separator, ""), _ROWS_SAMPLED)]
    cut = [cells for cells in rows if len(cells) > 1]
    with_paths = sum(any(map(has_suffix, cells)) for cells in cut)
    commonest = max(Counter(map(len, cut)).values(), default=0)
    return (
        any(_is_header(cells, settings) for cells in cut[:_MOST_TITLE_ROWS]) and separator != " ",
        2 * with_paths > len(rows),
        2 * len(cut) > len(rows),
        separator != " ",
        commonest == len(rows),
    )


def _is_header(cells: list[str], settings: DataSettings) -> bool:
    names = [cell for cell in cells if not cell.isdecimal()]  # `data.image_column=0` is no name
    return bool(fitting(names, "image", settings)) and not any(map(has_suffix, cells))


def _split_header(
    rows: list[_Row], settings: DataSettings, is_picture: Callable[[str], bool]
) -> tuple[list[str] | None, list[_Row]]:
    """The header, if there is one, and the rows below it. Titles above it are dropped."""
    top = [cells for _, cells in rows[:_ROWS_SAMPLED]]
    if not top:
        return None, []
    usual = Counter(map(_width, top)).most_common(1)[0][0]
    paths = (
        n for n, cells in enumerate(top[: _MOST_TITLE_ROWS + 2]) if any(map(has_suffix, cells))
    )
    first_path = next(paths, None)
    above = top[: _MOST_TITLE_ROWS if first_path is None else first_path]
    wide = [n for n, cells in enumerate(above) if sum(map(bool, cells)) >= min(2, usual)]
    if named := [n for n in wide if _is_header(top[n], settings) and len(top[n]) >= usual]:
        # Of several, the last: a title may have a word such as "images" in it.
        return top[named[-1]], rows[named[-1] + 1 :]
    if first_path is not None:
        is_header = first_path - 1 in wide and len(top[first_path - 1]) >= usual > 1
        return top[first_path - 1] if is_header else None, rows[first_path:]
    # With ids in place of paths, a header is a row that is unlike the rest.
    first = wide[0] if wide else 0
    below = {(number, cell) for cells in top[first + 1 :] for number, cell in enumerate(cells)}
    filled = [(number, cell) for number, cell in enumerate(top[first]) if cell]
    if below.intersection(filled) or any(is_picture(cell) for _, cell in filled):
        return None, rows[first:]
    return top[first], rows[first + 1 :]


def _width(cells: list[str]) -> int:
    """Spreadsheets pad rows with empty cells, which do not count."""
    width = len(cells)
    while not cells[width - 1]:
        width -= 1
    return width


def _path_and_label(cells: list[str]) -> list[str]:
    """Where spaces cut rows into different numbers of cells, paths or labels have spaces too."""
    match = _PATH_THEN_REST.fullmatch(" ".join(cells).strip())
    return list(match.groups()) if match else cells


def _refuse_open_quotes(rows: list[_Row], separator: str, name: str) -> None:
    """A cell may have several lines, but not ones that are rows."""
    for line, cells in rows:
        if "\n" not in "".join(cells):
            continue
        has_path = any(map(has_suffix, cells))
        for inner in (text for cell in cells for text in cell.split("\n")[1:]):
            parts = [part.strip(' "') for part in inner.split(separator)]
            is_row = any(map(has_suffix, parts)) if has_path else len(parts) >= len(cells)
            if is_row and len(parts) > 1:
                raise UserError(
                    f"{name}, line {line} opens a quote that swallows the rows after it; "
                    "close or remove it"
                )


def _read_json(text: str, name: str) -> Table:
    """One record a line, a list of records, or a label for each path."""
    records: list[tuple[int, Any]] = []
    is_lines = name.lower().endswith(".jsonl")
    for line, part in enumerate(text.split("\n") if is_lines else [text], start=1):
        try:
            records += [(line, json.loads(part))] if part.strip() else []
        except json.JSONDecodeError as error:
            raise UserError(f"{name}, line {line + error.lineno - 1}: {error.msg}") from None
    if not is_lines and records:
        whole = records[0][1]
        if isinstance(whole, dict) and not any(isinstance(v, dict | list) for v in whole.values()):
            whole = [{"path": path, "label": label} for path, label in whole.items()]
        records = list(enumerate(whole if isinstance(whole, list) else [None], start=1))
    if not records or not all(isinstance(record, dict) for _, record in records):
        raise UserError(f'{name} must hold records such as {{"path": "a.jpg", "label": "cat"}}')
    keys = dict.fromkeys(key for _, record in records for key in record)
    columns = {key: [as_cell(record.get(key)) for _, record in records] for key in keys}
    return Table(columns, [line for line, _ in records], has_header=True)
