"""From a table's cell to the file that it means, with or without its folder and suffix."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cached_property
from pathlib import Path

from nas.data.listing import split_in
from nas.data.tree import File, Tree, excluding, has_suffix, only
from nas.errors import UserError, some

_SAMPLE = 40


class Locator:
    """Pictures are named by their path from `root`, which is a folder or an archive."""

    def __init__(self, root: Path, tree: Callable[[], Tree], excluded: str | None) -> None:
        """`tree` is called only if paths do not lead to the pictures as they stand."""
        self.root, self._list, self._excluded = root, tree, excluded
        self._on_disk, self._prefix = root.is_dir(), posixpath.join(root, "")

    def file(self, name: str) -> File | None:
        if self._on_disk:
            return name if name.startswith("/") else self._prefix + name
        return self._tree.pictures.get(name)

    def is_picture(self, cell: str) -> bool:
        return bool(self._search(_normalized(cell)))

    def share_found(self, cells: list[str], folder: str) -> float:
        """Of a sample of the cells of a table that lies in `folder`."""
        return self._best_start(cells, folder)[1]

    def names(
        self, cells: list[str], folder: str, hints: Callable[[int], Collection[str]]
    ) -> list[str]:
        """Each cell's picture. Where several fit, its row's `hints` may name the right folder."""
        start, _ = self._best_start(cells, folder)
        if start is not None:
            return [self._direct(start, cell) if cell else "" for cell in cells]
        names = []
        for row, cell in enumerate(map(_normalized, cells)):
            fits = self._search(cell)
            if len(fits) > 1:
                own = {hint.casefold() for hint in hints(row)}
                scores = [len(own & _folder_words(name)) for name in fits]
                fits = [
                    name for name, score in zip(fits, scores, strict=True) if score == max(scores)
                ]
            if len(fits) > 1:
                raise UserError(self._ambiguity(cell, fits))
            names.append(fits[0] if fits else cell)
        return names

    def _best_start(self, cells: list[str], folder: str) -> tuple[str | None, float]:
        """The folder that the paths start from, or None to search; and the share that is found."""
        filled = [cell for cell in cells if cell]
        sample = filled[:: 1 + len(filled) // _SAMPLE] or ["?"]
        starts = dict.fromkeys((folder, "", posixpath.normpath(posixpath.join(folder, ".."))))
        found: dict[str | None, int] = {}
        for start in starts:
            found[start] = sum(self._exists(self._direct(start, cell)) for cell in sample)
            if 2 * found[start] >= len(sample):
                return start, found[start] / len(sample)
        found[None] = sum(map(self.is_picture, sample))
        best = max(found, key=found.__getitem__)
        return best, found[best] / len(sample)

    def _direct(self, start: str, cell: str) -> str:
        name = _normalized(posixpath.join(start, cell) if start else cell)
        if name.isascii():
            return name
        # macOS stores an accent as a character of its own, and keyboards do not type it so.
        spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
        return next(filter(self._exists, spellings), name)

    def _exists(self, name: str) -> bool:
        file = self.file(name)
        return os.path.isfile(file) if isinstance(file, str) else file is not None  # noqa: PTH113

    def _search(self, cell: str) -> list[str]:
        """The pictures whose path ends with the cell, or with which the cell ends."""
        cell = _folded(cell).lstrip("./")
        last = cell.split("/")[-2:]
        fits = []
        for name in self._index.get("/".join(last), []) or self._index.get(f"/{last[-1]}", []):
            path = _folded(name) if has_suffix(cell) else _folded(name).rpartition(".")[0]
            if f"/{path}".endswith(f"/{cell}") or f"/{cell}".endswith(f"/{path}"):
                fits.append(name)
        return fits

    @cached_property
    def _tree(self) -> Tree:
        return self._list()

    @cached_property
    def _index(self) -> dict[str, list[str]]:
        """The pictures by their file's name, with and without its suffix and its folder."""
        index = defaultdict(list)
        for name in self._tree.pictures:
            folder, file = ["", *_folded(name).split("/")][-2:]
            for own in (file, file.rpartition(".")[0]):
                index[own].append(name)
                index[f"{folder}/{own}"].append(name)
        return index

    def _ambiguity(self, cell: str, fits: list[str]) -> str:
        folder, kept = posixpath.dirname(fits[-1]), fits[0]
        is_apart = folder and not kept.startswith(f"{folder}/")
        unwanted = only(folder) if is_apart else f"*{Path(fits[-1]).suffix}"
        return (
            f"in {self.root}, is {cell!r} {some(fits, 4)}? Write whole paths in the table, or "
            f"leave the wrong files out, as with {excluding(self._excluded, unwanted)}"
        )


def _normalized(cell: str) -> str:
    return posixpath.normpath(cell.replace("\\", "/")) if cell else ""


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _folder_words(name: str) -> set[str | None]:
    folders = name.split("/")[:-1]
    return {*map(str.casefold, folders), *map(split_in, folders)}
