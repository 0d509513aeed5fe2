"""From the `data.*` options to a stored data set."""

from pathlib import Path

import numpy as np
from PIL import Image

from nas.data import fashion_subset
from nas.data.dataset import Dataset, Images
from nas.data.folders import read_folders
from nas.data.preprocessing import to_pixels
from nas.data.settings import DataSettings
from nas.data.splits import complete_splits
from nas.errors import UserError

_TORCHVISION = {"fashion_mnist": "FashionMNIST", "cifar10": "CIFAR10", "cifar100": "CIFAR100"}


def load_dataset(settings: DataSettings, largest: int) -> tuple[Dataset, list[str]]:
    """The data set and notes for the user. `largest` caps an image size that was left to us."""
    cache = Path(settings.cache).expanduser().absolute()
    size = None if settings.size == "auto" else settings.size
    classes: tuple[str, ...]
    if settings.path is not None:
        given, classes = read_folders(Path(settings.path).expanduser(), size, largest)
    elif settings.name in _TORCHVISION:
        given, classes = _download(settings.name, cache / "downloads")
    else:
        given = {split: fashion_subset.read(split) for split in ("train", "test")}
        classes = fashion_subset.CLASSES
    given = {split: _resized(images, size) for split, images in given.items()}
    splits, notes = complete_splits(given, classes, settings.split_seed)
    return Dataset.store(splits, classes, cache), notes


def _download(name: str, root: Path) -> tuple[dict[str, Images], tuple[str, ...]]:
    from torchvision import datasets

    splits = {}
    for split in ("train", "test"):
        try:
            source = getattr(datasets, _TORCHVISION[name])(root, split == "train", download=True)
        except (OSError, RuntimeError) as error:
            reason = " ".join(str(error).split())
            raise UserError(f"cannot download {name} into {root}: {reason}") from None
        pixels = np.asarray(source.data)
        splits[split] = Images(
            pixels.reshape(*pixels.shape[:3], -1), np.asarray(source.targets, dtype=np.int64)
        )
    return splits, tuple(source.classes)


def _resized(images: Images, size: int | None) -> Images:
    _, side, _, channels = images.pixels.shape
    if size is None or size == side:
        return images
    pictures = (Image.fromarray(pixels.squeeze()) for pixels in images.pixels)
    return Images(np.stack([to_pixels(p, size, channels) for p in pictures]), images.labels)
