"""Class folders, with or without folders for the splits around them, on disk or in an archive."""

import os
import re
from collections import Counter
from pathlib import Path
from typing import Any

from nas.data.listing import SPLIT_NAMES, Entry, Listing, arrange
from nas.errors import UserError, some

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff")
SUFFIXES += (".gif", ".ppm", ".pgm", ".avif", ".heic", ".heif")
HIDDEN = (".", "__MACOSX", "@eaDir")
_MOST_SPLITS = 5
_CLUTTER = ("thumbs.db", "desktop.ini")

Tree = dict[str, Any]
"""By name, a tree for each folder a picture for each image, and None for any other file."""


def scan(root: Path) -> tuple[Tree, list[str]]:
    """The images below a folder, and the Parquet files."""
    tables = []

    def walk(folder: str, above: frozenset[str]) -> Tree:
        if (real := os.path.realpath(folder)) in above:
            raise UserError(f"{folder} links to a folder that contains it; remove the link")
        tree: Tree = {}
        with os.scandir(folder) as entries:
            for entry in entries:
                if (name := entry.name).startswith(HIDDEN):
                    continue
                # DirEntry.is_dir would raise on a link that points at itself.
                if Path(entry).is_dir() if entry.is_symlink() else entry.is_dir():
                    tree[name] = walk(entry.path, above | {real})
                elif name.lower().endswith(SUFFIXES):
                    tree[name] = entry.path
                elif name.lower().endswith(".parquet"):
                    tables.append(entry.path)
                else:
                    tree[name] = None
        return tree

    return walk(str(root), frozenset(map(str, root.resolve().parents))), sorted(tables)


def files(tree: Tree, prefix: str = "", *, images: bool = True) -> list[tuple[str, Any]]:
    """Each image's path in the tree and its picture, by name; or else each other file's."""
    found = []
    for name in sorted(tree):
        if isinstance(child := tree[name], dict):
            found += files(child, f"{prefix}{name}/", images=images)
        elif (child is not None) == images:
            found.append((prefix + name, child))
    return found


def list_tree(tree: Tree, root: Path, wanted: list[str] | None, *, grouped: bool) -> Listing:
    """With `grouped`, the folders inside the classes may be those of the groups."""
    entries: list[Entry] = []

    def classes_in(folder: Tree, prefix: str, split: str) -> Tree:
        loose = {name: child for name, child in folder.items() if not isinstance(child, dict)}
        entries.extend((name, "", split, "", None) for name, _ in files(loose, prefix))
        return _subfolders(folder)

    top, folders = "", classes_in(tree, "", "train")
    while len(folders) == 1:
        [(name, only)] = folders.items()
        if name.lower() in SPLIT_NAMES or not _subfolders(only):
            break
        top += f"{name}/"
        folders = classes_in(only, top, "train")

    by_split = {
        split: (f"{top}{name}/", classes_in(folders[name], f"{top}{name}/", split))
        for split, name in _split_folders(folders, root, grouped).items()
    } or {"train": (top, folders)}
    if not by_split["train"][1]:
        raise UserError(
            f"{root} needs a folder for each of two or more classes, and has none; "
            "if a table holds the labels, give data.path=FILE.csv"
        )
    empty, others = [], []
    for split, (prefix, classes) in by_split.items():
        for label, folder in classes.items():
            images = files(folder, f"{prefix}{label}/")
            entries += [(name, label, split, "", picture) for name, picture in images]
            others += [name for name, _ in files(folder, f"{prefix}{label}/", images=False)]
            if not images and (wanted is None or label in wanted):
                empty.append(prefix + label)
    if empty:
        raise UserError(f"these class folders in {root} hold no images: {some(empty)}")
    notes = [f"the images are those inside {top!r}"] if top else []
    notes += [
        f"{prefix!r} has no class folders, so it is not used"
        for prefix, classes in by_split.values()
        if not classes
    ]
    if others := [name for name in others if not name.lower().endswith(_CLUTTER)]:
        notes.append(f"other files in the class folders are not used: {some(others, 3)}")
    return arrange(entries, wanted, notes)


def _split_folders(folders: Tree, root: Path, grouped: bool) -> dict[str, str]:
    """The name of each split's folder; none if these folders are the classes."""
    named = [name for name in folders if name.lower() in SPLIT_NAMES]
    others = [name for name in folders if name not in named]
    # "train" may also be a class, beside "bus" and "car".
    if not named or (others and not any(_subfolders(folders[name]) for name in named)):
        _refuse_hidden_splits(folders, root, grouped)
        return {}
    splits = {SPLIT_NAMES[name.lower()]: name for name in named}
    if "train" not in splits or len(splits) < len(named) or any(files(folders[n]) for n in others):
        raise UserError(
            f"{root} must hold either class folders, or train and optionally val and test; "
            f"it has {some(list(folders))}"
        )
    return dict(sorted(splits.items()))


def _refuse_hidden_splits(folders: Tree, root: Path, grouped: bool) -> None:
    """`training_set/cats` beside `test_set/cats` must not become two classes."""
    splits = {
        SPLIT_NAMES.get(word) for name in folders for word in re.findall("[a-z]+", name.lower())
    }
    if len(folders) <= _MOST_SPLITS and "train" in splits and splits & {"val", "test"}:
        raise UserError(
            f"in {root}, {some(list(folders))} look like splits, not classes. Name them train, val "
            "and test, with a folder for each class inside; or list paths and labels in a CSV"
        )
    inner = Counter(name for folder in folders.values() for name in _subfolders(folder))
    if len(shared := [name for name, count in inner.items() if count > 1]) > 1 and not grouped:
        raise UserError(
            f"in {root}, are the classes {some(list(folders), 3)}, or "
            f"{some(shared, 3)} inside them? Name split folders train, val and test; if the inner "
            "folders are patients or parts, give data.group='/(.+)/'"
        )


def _subfolders(tree: Tree) -> Tree:
    return dict(sorted(item for item in tree.items() if isinstance(item[1], dict)))
