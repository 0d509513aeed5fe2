"""From a picture to a network's input: the same code for training and for exported models."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps


@dataclass(frozen=True)
class Preprocessing:
    """The side in pixels, and each channel's mean and deviation on a scale of 0 to 1."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    bits: int = 16
    """How many bits the camera fills in a file of 16."""

    @staticmethod
    def fit(pixels: NDArray[np.uint8], rows: NDArray[np.int64]) -> Preprocessing:
        """Take the statistics from about four million pixels of the images in `rows`."""
        sample = pixels[rows[:: 1 + len(rows) * pixels[0, ..., 0].size // 2**22]] / 255
        mean, std = sample.mean((0, 1, 2)), sample.std((0, 1, 2)).clip(min=1 / 255)
        return Preprocessing(pixels.shape[1], mean.round(4).tolist(), std.round(4).tolist())


def to_pixels(image: Image.Image, size: int, channels: int, bits: int = 16) -> NDArray[np.uint8]:
    """The whole picture, upright and stretched to a square, as [row, column, channel]."""
    is_deep = image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM")
    image = ImageOps.exif_transpose(image)
    if is_deep:  # converting would clip all but the darkest 256 levels
        image = Image.fromarray((np.asarray(image) >> bits - 8).clip(max=255).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise ValueError("32-bit pixels have no known range; save them with 8 or 16 bits")
    elif image.has_transparency_data:  # on grey, both black and white drawings stay visible
        image = Image.alpha_composite(Image.new("RGBA", image.size, "grey"), image.convert("RGBA"))
    image = image.convert("L" if channels == 1 else "RGB")
    return np.array(image.resize((size, size), Image.Resampling.BILINEAR)).reshape(size, size, -1)
