"""The part of Fashion-MNIST that ships in the package."""

import lzma
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path(__file__).with_name("bundled")
CLASSES = (
    "T-shirt/top",
    "Trouser",
    "Pullover",
    "Dress",
    "Coat",
    "Sandal",
    "Shirt",
    "Sneaker",
    "Bag",
    "Ankle boot",
)
SIZE = 28


def read(split: str) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
    """Each file holds the bytes of equally many images of each class, in the order of CLASSES."""
    raw = lzma.decompress((FOLDER / f"fashion_mnist_{split}.xz").read_bytes())
    pixels = np.frombuffer(raw, np.uint8).reshape(-1, SIZE, SIZE, 1)
    return pixels, np.arange(len(CLASSES)).repeat(len(pixels) // len(CLASSES))
