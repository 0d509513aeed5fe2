"""Images that come as arrays: a .npz file, and the built-in data sets."""

import re
import zipfile
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray

from nas.data import fashion_subset
from nas.data.archives import DAMAGED
from nas.data.listing import SPLIT_NAMES, Entry, Listing, arrange
from nas.errors import UserError, some

_TORCHVISION = {"fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}
_ROLES = {
    **dict.fromkeys(("x", "image", "images", "imgs", "data"), "images"),
    **dict.fromkeys(("y", "label", "labels", "target", "targets"), "labels"),
    **dict.fromkeys(("group", "groups"), "groups"),
    **dict.fromkeys(("classes", "classnames", "labelnames"), "classes"),
}


def list_built_in(name: str, downloads: Path, wanted: list[str] | None) -> Listing:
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
    return arrange(entries, wanted, order=classes)


def list_npz(path: Path, wanted: list[str] | None) -> Listing:
    arrays, unused = _load(path)
    _, names = arrays.pop(("classes", "train"), ("", None))
    for key, others in [arrays.pop(role) for role in list(arrays) if role[0] == "classes"]:
        if names is None or not np.array_equal(names, others):
            raise UserError(f"{path}: {key} differs from the classes of train; keep one list")
    splits = sorted({split for _, split in arrays} | {"train"})
    if any(("images", split) not in arrays for split in splits):
        raise UserError(
            f"{path} needs arrays named images and labels, or x_train, y_train, x_test and so on; "
            f"it has {some([key for key, _ in arrays.values()] + unused)}"
        )
    scale = _scale([arrays["images", split] for split in splits])
    entries: list[Entry] = []
    order = (
        []
        if names is None
        else distinct([str(n) for n in _column("classes", names.ravel(), names.size)])
    )
    for split in splits:
        key, images = arrays["images", split]
        images = _channels_last(key, images)
        labels, groups = (
            _column(*arrays[role, split], len(images)) if (role, split) in arrays else None
            for role in ("labels", "groups")
        )
        labels = labels or [None] * len(images)
        pixels = images if images.dtype == np.uint8 else [_bytes(i * scale) for i in images]
        entries += _entries(split, pixels, class_names(labels, order), groups or [""] * len(images))
    notes = [f"arrays not used: {some(unused)}"] if unused else []
    return arrange(entries, wanted, notes, order or in_natural_order(entries))


def distinct(names: list[str]) -> list[str]:
    """Numbered classes that share a name, like ImageNet's two cranes, stay apart."""
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({n})" for n, name in enumerate(names)]


def class_names(labels: list[Any], names: Sequence[str]) -> list[str]:
    """Each label's class, or "" for none. Whole numbers point into `names`, if there are any."""
    # Beside 1 alone, -1 is the other of two classes.
    is_unknown = bool(names) or not any(label == 1 for label in labels) or 0 in labels

    def name(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            label = int(label)
        if label is None or (label == -1 and is_unknown):
            return ""
        if not isinstance(label, int | str):
            raise UserError(f"a label must be one whole number or name, not {label!r:.60}")
        if names and label not in (names if isinstance(label, str) else range(len(names))):
            raise UserError(f"the label {label!r} is not among the {len(names)} named classes")
        return names[label] if names and isinstance(label, int) else str(label).strip()

    return list(map(name, labels))


def group_name(group: Any) -> str:
    """Empty for a missing value."""
    return "" if group is None or group != group else str(group)


def in_natural_order(entries: list[Entry]) -> list[str]:
    """Classes 0 to n keep their numbers as a network's outputs."""
    names = sorted({entry[1] for entry in entries})
    return sorted(names, key=lambda name: int(name) if name.isdecimal() else -1)


def _entries(
    split: str, pixels: Iterable[NDArray[np.uint8]], labels: list[str], groups: list[Any]
) -> list[Entry]:
    rows = enumerate(zip(pixels, labels, groups, strict=True))
    return [
        (f"{split}/{n}", label, split, group_name(group), image)
        for n, (image, label, group) in rows
    ]


def _download(name: str, split: str, root: Path) -> Any:
    from torchvision import datasets

    try:
        return getattr(datasets, _TORCHVISION[name])(root, split == "train", download=True)
    except (OSError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise UserError(f"cannot download {name} into {root}: {reason}") from None


def _load(path: Path) -> tuple[dict[tuple[str, str], tuple[str, NDArray[Any]]], list[str]]:
    """Each array and its name by role and split, and the names that have no role."""
    arrays: dict[tuple[str, str], tuple[str, NDArray[Any]]] = {}
    unused = []
    try:
        with zipfile.ZipFile(path) as zipped:
            size = sum(info.file_size for info in zipped.infolist())
        if size > (free := psutil.virtual_memory().available):
            raise ValueError(f"it needs {size / 1e9:.1f} GB of memory; {free / 1e9:.1f} GB is free")
        with np.load(path) as stored:
            for key in stored:
                words = re.findall(r"[a-z\d]+", key.lower())
                split = next((SPLIT_NAMES[w] for w in words if w in SPLIT_NAMES), "train")
                if not (role := _ROLES.get("".join(w for w in words if w not in SPLIT_NAMES))):
                    unused.append(key)
                elif (role, split) in arrays:
                    raise ValueError(f"{arrays[role, split][0]!r} and {key!r} both hold {role}")
                else:
                    arrays[role, split] = key, stored[key]
    except (*DAMAGED, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from None
    return arrays, unused


def _scale(arrays: list[tuple[str, NDArray[Any]]]) -> float:
    """What brings the pixels to 0..255. All splits get the same, however dark one of them is."""
    keys = some([key for key, _ in arrays])
    kinds = {"f" if images.dtype.kind == "f" else images.dtype.str[1:] for _, images in arrays}
    if len(kinds) > 1 or any(images.dtype.kind not in "buif" for _, images in arrays):
        raise UserError(f"the pixels in {keys} must be numbers of one type, such as uint8")
    low = np.min([images.min(initial=0) for _, images in arrays])
    high = np.max([images.max(initial=0) for _, images in arrays])
    if kinds == {"u2"} and high > 255:
        return 255 / (2 ** int(high).bit_length() - 1)  # cameras fill 10 to 16 of the bits
    # Floats a little above 1 are standardized values, and would come out black.
    if not (low >= 0 and high <= 255) or (kinds == {"f"} and 1.001 < high < 16):
        raise UserError(
            f"the pixels in {keys} run from {low:g} to {high:g}; "
            "they must run from 0 to 1 or to 255, or be uint16"
        )
    return 255.0 if high <= 1.001 else 1.0


def _bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    return values.round().astype(np.uint8)


def _channels_last(key: str, images: NDArray[Any]) -> NDArray[Any]:
    if images.ndim == 3 and images.size:
        return images[..., None]
    if images.ndim == 4 and images.size:
        if images.shape[3] in (1, 3, 4):
            return images
        if images.shape[1] in (1, 3, 4):
            return images.transpose(0, 2, 3, 1)
    raise UserError(
        f"{key} has the shape {images.shape}; images must be [image, row, column], "
        "with or without an axis of 1, 3 or 4 channels"
    )


def _column(key: str, values: NDArray[Any], count: int) -> list[Any]:
    if values.ndim == 2 and values.shape[1] > 1 and values.dtype.kind in "buif":
        one_hot = np.isin(values, (0, 1)).all() and (values.sum(1) == 1).all()
        values = values.argmax(1) if one_hot else values
    if values.shape not in ((count,), (count, 1)):
        raise UserError(f"{key} has the shape {values.shape}, not one value for {count:,} images")
    return (np.char.decode(values) if values.dtype.kind == "S" else values).ravel().tolist()
