"""The files of a folder or an archive, by their paths within it."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache
from pathlib import Path

from nas.data.cache import TAG
from nas.data.decoding import Packed
from nas.data.listing import option
from nas.errors import UserError

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
SUFFIXES += (".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif")
HIDDEN = (".", "__MACOSX", "@eaDir")
EXCLUDED = "data.exclude"
"""The reason that `splits.csv` gives."""
_CLUTTER = ("thumbs.db", "desktop.ini")

File = str | Packed
"""A path on disk, or a member of an archive."""


@dataclass
class Tree:
    """The files of a folder or an archive."""

    root: Path
    pictures: dict[str, File] = field(default_factory=dict)
    """In the order of their names, folder by folder."""
    others: dict[str, File] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)
    broken: dict[str, str] = field(default_factory=dict)
    """What is wrong with each link or folder that cannot be followed."""
    ours: list[str] = field(default_factory=list)
    """Run folders and caches, whose files are not listed."""
    excluded: list[str] = field(default_factory=list)

    def add(self, name: str, file: File) -> None:
        if has_suffix(name):
            self.pictures[name] = file
        elif not name.lower().endswith(_CLUTTER):
            self.others[name] = file

    def exclude(self, globs: str | None) -> None:
        if globs is None:
            return
        exclusion = Exclusion(globs)
        files = [*self.pictures, *self.others, *self.broken]
        exclusion.refuse_if_idle([*files, *self.folders], self.root)
        self.excluded = list(filter(exclusion.covers, files))
        self.folders = [name for name in self.folders if not exclusion.covers(name)]
        for name in self.excluded:
            for names in (self.pictures, self.others, self.broken):
                names.pop(name, None)


class Exclusion:
    """`data.exclude`: globs with commas between them, each for a file's or a folder's name.

    One with `/` inside is for the end of a path, and one that starts with it for a whole path.
    """

    def __init__(self, globs: str) -> None:
        if re.fullmatch(r"\[[^\[\]]{2,}\]", globs):  # written as a list, like other options
            globs = ",".join(text.strip(" \"'") for text in globs[1:-1].split(","))
        self.globs = [text.strip() for text in re.split(r",(?![^\[]*\])", globs) if text.strip()]
        names, paths = [], []
        for text in self.globs:
            text = re.sub(r"^\./", "/", re.sub(r"^\*\*?/", "", text.replace("\\", "/"))).rstrip("/")
            if "/" in text:
                paths.append(translate(text if text.startswith("/") else f"*/{text}"))
            else:
                names.append(translate(text))
        self._name, self._path = (
            re.compile("|".join(patterns) or "(?!)", re.IGNORECASE) for patterns in (names, paths)
        )
        self._covers_folder = cache(self.covers)

    def covers(self, name: str) -> bool:
        folder, _, last = name.rpartition("/")
        if folder and self._covers_folder(folder):
            return True
        return bool(self._name.match(last) or self._path.match(f"/{name}"))

    def refuse_if_idle(self, names: list[str], root: Path) -> None:
        for text in self.globs:
            if not any(map(Exclusion(text).covers, names)):
                raise UserError(f"{option('exclude', text)} matches no file or folder in {root}")


def has_suffix(name: str) -> bool:
    """Whether it ends as a picture's file does."""
    return name.lower().endswith(SUFFIXES)


def excluding(globs: str | None, *more: str) -> str:
    """The option that leaves out what is left out now, and these globs as well."""
    return option("exclude", ",".join([*(Exclusion(globs).globs if globs else []), *more]))


def only(name: str) -> str:
    """The glob for this one path."""
    return "/" + glob.escape(name).replace(",", "[,]")


def is_ours(names: Iterable[str]) -> bool:
    """Whether a folder with these files is a run or a cache."""
    names = set(names)
    return TAG in names or ("config.yaml" in names and bool(names & {".lock", "splits.csv"}))


def contents(file: File, most: int = -1) -> bytes:
    """A file's bytes, or its first ones."""
    if isinstance(file, Packed):
        return file.read()[: None if most < 0 else most]
    try:
        with Path(file).open("rb") as opened:
            return opened.read(most)
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}") from None


def scan(root: Path, cache_folder: Path) -> Tree:
    tree, cached = Tree(root), os.path.realpath(cache_folder)

    def walk(folder: str, name: str, above: frozenset[str]) -> None:
        if (real := os.path.realpath(folder)) in above:
            tree.broken[name] = "links to a folder that contains it"
            return
        try:
            with os.scandir(folder) as listed:
                entries = {entry.name: entry for entry in listed}
        except OSError as error:
            if not name:
                raise
            tree.broken[name] = f"cannot be opened ({error.strerror})"
            return
        if name and (real == cached or is_ours(entries)):
            tree.ours.append(name)
            return
        prefix = f"{name}/" if name else ""
        tree.folders += [name] if name else []
        for own in sorted(entries):
            if own.startswith(HIDDEN):
                continue
            entry = entries[own]
            # A DirEntry is faster, but would raise on a link that points at itself.
            target = Path(entry) if entry.is_symlink() else entry
            if target.is_dir():
                walk(entry.path, prefix + own, above | {real})
            elif target.is_file() or has_suffix(own):  # else it counts as missing
                tree.add(prefix + own, entry.path)
            elif entry.is_symlink():
                tree.broken[prefix + own] = f"links to {Path(entry).readlink()}, which is not there"

    walk(str(root), "", frozenset(map(str, root.resolve().parents)))
    return tree
