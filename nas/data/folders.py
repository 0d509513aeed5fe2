"""Reading class folders, with or without folders for the splits around them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median_low

import numpy as np
from PIL import Image, UnidentifiedImageError

from nas.data.dataset import Images
from nas.data.preprocessing import to_pixels
from nas.errors import UserError, some

_SUFFIXES = {".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".ppm"}
_SUFFIXES |= {".pgm", ".avif", ".heic", ".heif"}
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_UNREADABLE = (OSError, ValueError, SyntaxError, Image.DecompressionBombError)


def read_folders(
    root: Path, size: int | None, largest: int
) -> tuple[dict[str, Images], tuple[str, ...]]:
    """The splits that are there, and the class names.

    Without `size`, images keep their typical shorter side, up to `largest`.
    """
    files = {split: _class_files(folder) for split, folder in _split_folders(root).items()}
    classes = tuple(files["train"])
    if len(classes) < 2:
        found = f"only {classes[0]!r}" if classes else "none"
        raise UserError(f"{root} needs a folder for each of two or more classes; it has {found}")
    for split, by_class in files.items():
        if unknown := [name for name in by_class if name not in classes]:
            raise UserError(f"the {split} folder has classes that train lacks: {some(unknown)}")
        if not by_class:
            raise UserError(f"the {split} folder in {root} has no class folders")

    size = size or min(largest, _typical_side(list(files["train"].values())))
    splits = {split: _decode(by_class, classes, size) for split, by_class in files.items()}
    if all((pixels == pixels[..., :1]).all() for pixels, _ in splits.values()):
        splits = {split: Images(i.pixels[..., :1], i.labels) for split, i in splits.items()}
    return splits, classes


def _split_folders(root: Path) -> dict[str, Path]:
    if not root.is_dir():
        raise UserError(f"data.path: {root} is not a folder")
    folders = _subfolders(root)
    splits = {_SPLIT_NAMES.get(folder.name.lower(), ""): folder for folder in folders}
    # "train" may also be a class, beside "bus" and "car".
    has_classes = any(_subfolders(folder) for name, folder in splits.items() if name)
    if not splits or ("" in splits and not has_classes):
        _refuse_hidden_splits(root, folders)
        return {"train": root}
    if "" in splits or "train" not in splits or len(splits) < len(folders):
        raise UserError(
            f"{root} must hold either class folders, or train and optionally val and test; "
            f"it has {some([folder.name for folder in folders])}"
        )
    return splits


def _refuse_hidden_splits(root: Path, folders: list[Path]) -> None:
    """`training_set/cats` beside `test_set/cats` must not become two classes."""
    inner = Counter(child.name for folder in folders for child in _subfolders(folder))
    if len(shared := [name for name, count in inner.items() if count > 1]) > 1:
        raise UserError(
            f"in {root}, are the classes {some([folder.name for folder in folders], 3)}, or "
            f"{some(shared, 3)} inside them? Name split folders train, val and test, or move "
            "the images up into their class folders"
        )


def _class_files(folder: Path) -> dict[str, list[Path]]:
    by_class = {child.name: _image_files(child) for child in _subfolders(folder)}
    if empty := [name for name, files in by_class.items() if not files]:
        raise UserError(f"these class folders in {folder} hold no images: {some(empty)}")
    return by_class


def _image_files(folder: Path) -> list[Path]:
    files = []
    for entry in _entries(folder):
        if entry.is_dir():
            files += _image_files(entry)
        elif entry.suffix.lower() in _SUFFIXES:
            files.append(entry)
    return files


def _subfolders(folder: Path) -> list[Path]:
    return [entry for entry in _entries(folder) if entry.is_dir()]


def _entries(folder: Path) -> list[Path]:
    visible = (entry for entry in folder.iterdir() if not entry.name.startswith((".", "__MACOSX")))
    return sorted(visible, key=lambda entry: entry.name)


def _typical_side(classes: list[list[Path]]) -> int:
    paths = [path for files in classes for path in files]
    sides = []
    for path in paths[:: 1 + len(paths) // 200]:
        try:
            with Image.open(path) as image:
                sides.append(min(image.size))
        except _UNREADABLE:
            continue  # decoding lists them all
    return max(8, median_low(sides or [8]))


def _decode(by_class: dict[str, list[Path]], classes: tuple[str, ...], size: int) -> Images:
    paths = [path for files in by_class.values() for path in files]
    labels = np.repeat(list(map(classes.index, by_class)), list(map(len, by_class.values())))
    pixels = np.empty((len(paths), size, size, 3), np.uint8)

    def decode(index: int) -> str | None:
        try:
            with Image.open(paths[index]) as image:
                pixels[index] = to_pixels(image, size, channels=3)
        except _UNREADABLE as error:
            reason = "not an image" if isinstance(error, UnidentifiedImageError) else error
            return f"{paths[index]} ({reason})"
        return None

    with ThreadPoolExecutor() as threads:
        if unreadable := list(filter(None, threads.map(decode, range(len(paths))))):
            raise UserError(f"these images cannot be read: {some(unreadable)}")
    return Images(pixels, labels)
