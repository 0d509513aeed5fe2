"""Images that a program holds, written into the cache as files that workers can read."""

import csv
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from nas.data.arrays import class_names, distinct
from nas.errors import UserError

_FORMS = "give a path, a pair (images, labels), or a Dataset of (image, label) pairs"
_Example = tuple[Any, Any]


def write_images(
    splits: Mapping[str, Any], classes: Sequence[str] | None, cache: Path
) -> dict[str, str]:
    """Store each split's `(images, labels)` or `Dataset`, and return the `data.*` options for them.

    `classes` names the labels 0, 1, 2 and so on; by default a data set's own `classes` do. The
    files are named by their content, so the same images lead to the same place again.
    """
    if "train" not in splits:
        raise UserError("data has no train split")
    names = distinct([str(name) for name in classes or _classes_of(splits["train"])])
    examples = {split: _examples(source) for split, source in splits.items()}
    if (first := next(examples["train"], None)) is None:
        raise UserError("data has no images")
    examples["train"] = chain([first], examples["train"])
    write = _write_pictures if isinstance(first[0], Image.Image) else _write_arrays

    (home := cache / "given").mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=home, prefix=".") as scratch:
        (folder := Path(scratch, "images")).mkdir()
        digest = hashlib.sha256(repr(names).encode())
        files = write(folder, examples, names, digest)
        if not (place := home / digest.hexdigest()[:16]).exists():
            folder.rename(place)
    return {option: str(place / name) for option, name in files.items()}


def _classes_of(source: Any) -> Sequence[str]:
    """Its own names for its labels. Those of a data set whose labels it changes would be wrong."""
    from torch.utils.data import Subset

    if isinstance(source, Subset):
        return _classes_of(source.dataset)
    return [] if getattr(source, "target_transform", None) else list(getattr(source, "classes", ()))


def _examples(source: Any) -> Iterator[_Example]:
    from torch.utils.data import DataLoader, IterableDataset

    if isinstance(source, tuple) and len(source) == 2:
        images, labels = source
        if len(images) != len(labels):
            raise UserError(f"data has {len(images):,} images and {len(labels):,} labels")
        items: Any = zip(images, labels, strict=True)
    elif isinstance(source, IterableDataset):
        items = source
    elif isinstance(source, DataLoader):
        raise UserError("data cannot be a DataLoader; give its .dataset")
    elif (
        hasattr(source, "__getitem__")
        and hasattr(source, "__len__")
        and not hasattr(source, "shape")
    ):
        items = (source[index] for index in range(len(source)))
    else:
        raise UserError(f"data cannot be a lone {type(source).__name__}; {_FORMS}")
    for item in items:
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise UserError(f"an item of data is a {type(item).__name__}, not a pair; {_FORMS}")
        yield item[0], item[1]


def _array(value: Any) -> NDArray[Any]:
    return np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)


def _write_arrays(
    folder: Path, examples: Mapping[str, Iterator[_Example]], names: list[str], digest: Any
) -> dict[str, str]:
    arrays: dict[str, Any] = {"classes": np.array(names)} if names else {}
    for split, own in examples.items():
        pairs = [(_array(image), _array(label)) for image, label in own]
        if len(shapes := {image.shape for image, _ in pairs}) != 1:
            raise UserError(
                f"the {split} images have {len(shapes)} shapes; give one shape, or PIL images"
            )
        arrays[f"x_{split}"], arrays[f"y_{split}"] = map(np.stack, zip(*pairs, strict=True))
    for name, array in arrays.items():
        if array.dtype == object:
            raise UserError(f"data's {name} is neither numbers nor text; {_FORMS}")
        digest.update(f"{name}{array.shape}{array.dtype}".encode())
        digest.update(np.ascontiguousarray(array).data)
    np.savez(folder / "images.npz", **arrays)
    return {"path": "images.npz"}


def _write_pictures(
    folder: Path, examples: Mapping[str, Iterator[_Example]], names: list[str], digest: Any
) -> dict[str, str]:
    """Pictures may have any sizes, so each becomes a file, and a table has their labels."""
    paths, labels = [], []
    for split, own in examples.items():
        (folder / split).mkdir()
        for number, (image, label) in enumerate(own):
            if not isinstance(image, Image.Image):
                raise UserError("data mixes PIL images with arrays; give all as one or the other")
            image = ImageOps.exif_transpose(image)
            if image.has_transparency_data:  # a TIFF has no transparent colour, only alpha
                image = image.convert("RGBA")
            paths.append(f"{split}/{number}.tif")  # which holds every mode without loss
            labels.append(_array(label).tolist())
            image.save(folder / paths[-1], compression="tiff_lzw")
            digest.update(
                repr((paths[-1], labels[-1])).encode() + (folder / paths[-1]).read_bytes()
            )
    labels, splits = class_names(labels, names), [path.partition("/")[0] for path in paths]
    with (folder / "labels.csv").open("w", encoding="utf-8", newline="") as file:
        rows = zip(paths, labels, splits, strict=True)
        csv.writer(file).writerows([("path", "label", "split"), *rows])
    if not names:
        return {"path": "labels.csv"}
    present = set(labels)
    (folder / "classes.txt").write_text("\n".join(n for n in names if n in present), "utf-8")
    return {"path": "labels.csv", "classes": "classes.txt"}
