"""A CSV of paths and labels, and what the columns of any table mean."""

import csv
import io
import posixpath
import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from nas.data.folders import SUFFIXES
from nas.data.listing import SPLIT_NAMES, Entry, Listing, arrange, counted, read_text
from nas.data.settings import DataSettings
from nas.errors import UserError, some

_USUAL_NAMES = {
    "image": r"(image|img|photo)s?|(image|img|file|photo)?(path|file|name)s?",
    "label": r"(label|class|category|target)(s|name)?",
    "split": r"split|set|subset|partition",
    "group": r"group(id)?",
}
_NO_VALUE = ("NA", "N/A", "#N/A", "n/a", "nan", "NaN", "NULL", "null")
_MOST_TITLE_ROWS = 20
_Rows = Iterator[tuple[int, list[str]]]


def choose_columns(
    header: Sequence[str], settings: DataSettings, typed: dict[str, list[str]] | None = None
) -> dict[str, str]:
    """The column for each role: by option, else by its name, else by its type, if `typed` tells."""
    columns = {}
    for role in _USUAL_NAMES:
        option, chosen = f"data.{role}_column", getattr(settings, f"{role}_column")
        fits = _fitting(header, role, settings)
        if chosen is None and len(fits) != 1:
            fits = (typed or {}).get(role) or fits
        if len(fits) > 1:
            raise UserError(f"is the {role} column {some(fits)}? Choose one with {option}=NAME")
        if fits:
            columns[role] = fits[0]
        elif chosen is not None or role in ("image", "label"):
            raise UserError(f"name the {role} column with {option}, one of {some(list(header))}")
    return columns


def unused_columns(header: Sequence[str], columns: dict[str, str]) -> list[str]:
    """A note, if there are any: one of them may have been meant for the groups."""
    unused = [name for name in header if name and name not in columns.values()]
    return [f"columns not used: {some(unused)}"] if unused else []


def split_named(name: str, where: str) -> str:
    if (split := SPLIT_NAMES.get(name.strip().lower())) is None:
        raise UserError(f"{where}: the split must be train, val or test, not {name!r}")
    return split


def list_csv(path: Path, settings: DataSettings, wanted: list[str] | None) -> Listing:
    header, rows = _read(path, settings)
    columns = choose_columns(header, settings)
    entries: dict[tuple[str, str], Entry] = {}
    repeated, folder = [], path.parent
    for line, cells in rows:
        where = f"{path}, line {line}"
        if any(cells[len(header) :]):
            raise UserError(f"{where} has more cells than the header; quote cells with separators")
        named = dict(zip(header, cells + [""] * len(header), strict=False))
        row = {role: named[column] for role, column in columns.items()}
        if any("\n" in cell for cell in row.values()):
            raise UserError(f"{where} ends a cell of several lines; is a quote left open?")
        if not row["image"]:
            raise UserError(f"{where} has no path")
        name = _as_on_disk(posixpath.normpath(row["image"].replace("\\", "/")), folder)
        # One empty cell makes pandas write all the whole numbers of its column as 1.0.
        label = re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", row["label"]))
        if label in _NO_VALUE:
            raise UserError(
                f"{where}: is {label!r} a class, or a missing label? Rename it, or empty the cell"
            )
        split = split_named(row.get("split", "train"), where) if label else "train"
        entry = (name, label, split, row.get("group", ""), posixpath.join(folder, name))
        if (earlier := entries.setdefault((name, split), entry)) != entry:
            raise UserError(f"{where} lists {name!r} again, with another class or group")
        if earlier is not entry:
            repeated.append(name)

    notes = [counted(repeated, "listed again but used once")] if repeated else []
    notes += unused_columns(header, columns)
    return arrange(sorted(entries.values(), key=lambda e: (e[0].split("/"), e[2])), wanted, notes)


def _fitting(header: Sequence[str], role: str, settings: DataSettings) -> list[str]:
    chosen = getattr(settings, f"{role}_column")
    pattern = _USUAL_NAMES[role] if chosen is None else re.escape(_plain(chosen))
    return [name for name in header if re.fullmatch(pattern, _plain(name))]


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def _read(path: Path, settings: DataSettings) -> tuple[list[str], _Rows]:
    """The header and the numbered rows. The separator is the one that sets an image column off."""
    text = read_text(path)
    for separator in ",;\t|":
        rows = _rows(text, separator, path)
        for skipped, (_, cells) in enumerate(islice(rows, _MOST_TITLE_ROWS)):
            if len(filled := [cell for cell in cells if cell]) < 2:
                continue
            paths = [cell for cell in filled if cell.lower().endswith(SUFFIXES)]
            if paths == cells[:1] and filled == cells[:2] and not skipped:
                return ["path", "label"], _rows(text, separator, path)
            if not paths and _fitting(filled, "image", settings):
                return cells, rows
    raise UserError(
        f"{path} needs a header such as path,label; if its column of paths has another name, "
        "give data.image_column=NAME"
    )


def _rows(text: str, separator: str, path: Path) -> _Rows:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}") from None


def _as_on_disk(name: str, folder: Path) -> str:
    """macOS stores an accent as a character of its own, and keyboards do not type it so."""
    if name.isascii():
        return name
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((spelling for spelling in spellings if (folder / spelling).exists()), name)
