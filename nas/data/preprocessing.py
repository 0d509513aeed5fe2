"""From a picture to a network's input: the same code for training and for exported models."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas.data.pictures import read_picture


@dataclass(frozen=True)
class Preprocessing:
    """The side in pixels, and each channel's mean and deviation on a scale of 0 to 1."""

    size: int
    mean: Sequence[float]
    std: Sequence[float]
    bits: int = 16
    """How many bits a picture of 16 fills. Up to 0.2.0 there was no window, and this served."""
    window: Sequence[float] | None = None
    """The values that become black and white, in a picture of more than 8 bits."""

    @staticmethod
    def fit(
        pixels: NDArray[np.uint8],
        rows: NDArray[np.int64],
        bits: int = 16,
        window: Sequence[float] | None = None,
    ) -> Preprocessing:
        """Take the statistics from about four million pixels of the images in `rows`."""
        sample = pixels[rows[:: 1 + len(rows) * pixels[0, ..., 0].size // 2**22]]
        levels = np.arange(256) / 255
        bands = np.moveaxis(sample, -1, 0)
        shares = np.stack([np.bincount(band.ravel(), minlength=256) / band.size for band in bands])
        mean = shares @ levels
        std = np.sqrt((shares * (levels - mean[:, None]) ** 2).sum(1)).clip(min=1 / 255)
        size = pixels.shape[1]
        return Preprocessing(size, mean.round(4).tolist(), std.round(4).tolist(), bits, window)

    def normalize(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """Bytes [image, row, column, channel] as a network's input, without torch."""
        mean, std = np.array([self.mean, self.std], np.float32)[..., None, None]
        images = pixels.transpose(0, 3, 1, 2).astype(np.float32, order="C")
        images *= 1 / (255 * std)
        images -= mean / std
        return images

    def to_dict(self) -> dict[str, Any]:
        """As runs and exports store it. One without a window stays as its release wrote it."""
        return {name: value for name, value in asdict(self).items() if value is not None}


def to_pixels(
    picture: Any, size: int, channels: int, bits: int = 16, window: Sequence[float] | None = None
) -> NDArray[np.uint8]:
    """A path, image or array, upright and stretched to a square, as [row, column, channel]."""
    upright = read_picture(picture, pillow_only=window is None)
    return to_square(to_eight_bits(upright, channels, bits, window), size)


def to_eight_bits(
    picture: Image.Image | NDArray[Any], channels: int, bits: int, window: Sequence[float] | None
) -> list[Image.Image]:
    """One grey or RGB image; or, for another number of channels, a grey image for each."""
    if isinstance(picture, np.ndarray) or channels not in (1, 3):
        values = np.atleast_3d(np.asanyarray(picture))
        if values.dtype != np.uint8:
            low, high = window or (0, 2**bits)
            if (low, high) == (0, 2**bits) and values.dtype.str[1:] != "u2":
                raise ValueError(f"it holds {values.dtype} values, unlike the training images")
            levels = np.nan_to_num((np.ma.getdata(values) - np.float64(low)) * (256 / (high - low)))
            values = np.ma.masked_array(levels.clip(0, 255).astype(np.uint8), np.ma.getmask(values))
        values, bands = np.ma.filled(values, 128), values.shape[2]
        if bands != channels and not {bands, channels} <= {1, 3}:
            raise ValueError(f"it has {bands} bands, and the training images have {channels}")
        if channels not in (1, 3):
            return [Image.fromarray(values[..., band]) for band in range(bands)]
        picture = Image.fromarray(values[..., 0] if bands == 1 else values)
    elif picture.has_transparency_data:  # on grey, both black and white drawings stay visible
        ground = Image.new("RGBA", picture.size, "grey")
        picture = Image.alpha_composite(ground, picture.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return [picture if picture.mode == mode else picture.convert(mode)]


def to_square(images: list[Image.Image], size: int) -> NDArray[np.uint8]:
    resized = [np.array(image.resize((size, size), Image.Resampling.BILINEAR)) for image in images]
    return np.dstack(resized) if len(resized) > 1 else resized[0].reshape(size, size, -1)
