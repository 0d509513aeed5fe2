"""Images that come as arrays: a .npz file, and the built-in data sets."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nas.data import fashion_subset
from nas.data.archives import DAMAGED
from nas.data.columns import Columns, as_cell, find_column, question_about_ids
from nas.data.listing import SPLIT_NAMES, Entry, Found
from nas.data.settings import DataSettings
from nas.errors import UserError, some

_TORCHVISION = {"fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_MOST_BANDS = 32
_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
    **dict.fromkeys(("group", "groups"), "groups"),
    **dict.fromkeys(("classes", "classnames", "labelnames"), "classes"),
}

_Arrays = dict[tuple[str, str], tuple[str, NDArray[Any]]]
"""Each array's name and values, by its role and split. An unknown role is what its name says."""


def list_built_in(name: str, downloads: Path) -> Found:
    entries: list[Entry] = []
    classes: Sequence[str]
    for split in ("train", "test"):
        if name in _TORCHVISION:
            source = _download(name, split, downloads)
            pixels, labels, classes = np.asarray(source.data), source.targets, source.classes
        else:
            (pixels, labels), classes = fashion_subset.read(split), fashion_subset.CLASSES
        names = [classes[label] for label in np.asarray(labels).tolist()]
        entries += _entries(split, _channels_last(name, pixels), names, [""] * len(names))
    return Found(entries, named_classes=classes, is_ordered=True)


def list_npz(path: Path, settings: DataSettings) -> Found:
    arrays = _load(path)
    _, names = arrays.pop(("classes", "train"), ("", None))
    for key, others in [arrays.pop(role) for role in list(arrays) if role[0] == "classes"]:
        if names is None or not np.array_equal(names, others):
            raise UserError(f"{path}: {key} differs from the classes of train; keep one list")
    splits = sorted({split for role, split in arrays if role in _ROLES.values()} | {"train"})
    if any(("images", split) not in arrays for split in splits):
        raise UserError(
            f"{path} needs arrays named images and labels, or x_train, y_train, x_test and so on; "
            f"it has {some([key for key, _ in arrays.values()])}"
        )
    images = _of_one_type([arrays.pop(("images", split)) for split in splits])
    counts = dict(zip(splits, map(len, images), strict=True))
    order = []
    if names is not None:
        order = distinct([str(name) for name in _column("classes", names.ravel(), names.size)])
    found = Found([], named_classes=order, is_ordered=True)

    labels: list[str] = []
    for split, count in counts.items():
        own = arrays.pop(("labels", split), None)
        labels += class_names(_column(*own, count), order) if own else [""] * count
    found.columns = columns = _other_columns(arrays, counts)
    if group := find_column("group", columns, settings, [*columns.keys() & {"groups"}]):
        groups = columns[group]
    else:
        groups, found.question = [""] * len(labels), question_about_ids(columns, labels, settings)
    for split, pixels in zip(splits, images, strict=True):
        own_rows = slice(len(found.entries), len(found.entries) + len(pixels))
        found.entries += _entries(split, pixels, labels[own_rows], groups[own_rows])
    found.typed_at = {} if order else dict.fromkeys(sorted(set(labels) - {""}), str(path))
    if unused := [key for (role, _), (key, _) in arrays.items() if role != group]:
        found.notes.append(f"arrays not used: {some(unused)}")
    return found


def _other_columns(arrays: _Arrays, counts: dict[str, int]) -> Columns:
    """The arrays with one value for each image, through all splits."""
    columns: Columns = {}
    for role in dict.fromkeys(role for role, _ in arrays):
        cells: list[str] = []
        for split, count in counts.items():
            key, values = arrays.get((role, split), ("", np.empty(0)))
            fits = (role == "groups" and key) or values.shape in ((count,), (count, 1))
            cells += map(as_cell, _column(key, values, count)) if fits else [""] * count
        columns |= {role: cells} if any(cells) else {}
    return columns


def distinct(names: list[str]) -> list[str]:
    """Numbered classes that share a name, like ImageNet's two cranes, stay apart."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def class_names(labels: list[Any], names: Sequence[str]) -> list[str]:
    """Each label's class, or "" for none. Whole numbers point into `names`, if there are any."""
    # Beside 1 alone, -1 is the other of two classes.
    is_unknown = bool(names) or not any(label == 1 for label in labels) or 0 in labels

    def name(label: Any) -> str:
        if isinstance(label, list) and len(label) == 1:
            [label] = label
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if label is None or label != label or (label == -1 and is_unknown):
            return ""
        if not isinstance(label, int | str):
            raise UserError(f"a label must be one whole number or name, not {label!r:.60}")
        if names and label not in (names if isinstance(label, str) else range(len(names))):
            raise UserError(f"the label {label!r} is not among the {len(names)} named classes")
        return names[label] if names and isinstance(label, int) else str(label).strip()

    return [name(label) for label in labels]


def _entries(
    split: str, pixels: Iterable[NDArray[Any]], labels: list[str], groups: list[str]
) -> list[Entry]:
    rows = enumerate(zip(pixels, labels, groups, strict=True))
    return [Entry(f"{split}/{n}", label, split, group, image) for n, (image, label, group) in rows]


def _download(name: str, split: str, root: Path) -> Any:
    from torchvision import datasets

    try:
        return getattr(datasets, _TORCHVISION[name])(root, split == "train", download=True)
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"cannot download {name} into {root}: {reason}") from None


def _load(path: Path) -> _Arrays:
    import psutil

    arrays: _Arrays = {}
    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(info.file_size for info in zipped.infolist())
        if size > (free := psutil.virtual_memory().available):
            raise ValueError(f"it needs {size / 1e9:.1f} GB of memory; {free / 1e9:.1f} GB is free")
        with np.load(path) as stored:
            for key in stored:
                words = re.findall(r"[a-z\d]+", key.lower())
                split = next((SPLIT_NAMES[w] for w in words if w in SPLIT_NAMES), "train")
                rest = [word for word in words if word not in SPLIT_NAMES]
                role = _ROLES.get("".join(rest), "_".join(rest) or key)
                if (role, split) in arrays:
                    raise ValueError(f"{arrays[role, split][0]!r} and {key!r} both hold {role}")
                try:
                    arrays[role, split] = key, stored[key]
                except ValueError:  # it is pickled, which is never loaded
                    if role in _ROLES.values():
                        raise
                    arrays[role, split] = key, np.empty(0)
    except (*DAMAGED, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    return arrays


def _of_one_type(arrays: list[tuple[str, NDArray[Any]]]) -> list[NDArray[Any]]:
    """The images of each split, which one window must serve."""
    kinds = {"f" if images.dtype.kind == "f" else images.dtype.str[1:] for _, images in arrays}
    if len(kinds) > 1 or any(images.dtype.kind not in "buif" for _, images in arrays):
        keys = some([key for key, _ in arrays])
        raise UserError(f"the pixels in {keys} must be numbers of one type, such as uint8")
    return [_channels_last(key, images) for key, images in arrays]


def _channels_last(key: str, images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 3 and images.size:
        return images[..., None]
    if images.ndim == 4 and images.size:
        _, first, middle, last = images.shape
        if last in (1, 3, 4) or (first == middle and last <= _MOST_BANDS):
            return images
        if first <= _MOST_BANDS and (middle == last or first < last):
            return images.transpose(0, 2, 3, 1)
        if last <= _MOST_BANDS:
            return images
    raise UserError(
        f"{key} has the shape {images.shape}; images must be [image, row, column], "
        f"with or without an axis of up to {_MOST_BANDS} channels"
    )


def _column(key: str, values: NDArray[Any], count: int) -> list[Any]:
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "buif":
        one_hot = np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
        values = values.argmax(1) if one_hot else values
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{key} has the shape {values.shape}, not one value for {count:,} images")
    return (np.char.decode(values) if values.dtype.kind == "S" else values).ravel().tolist()
