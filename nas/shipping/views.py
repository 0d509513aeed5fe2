"""The views of a picture whose answers are averaged: the crops of the Inception papers."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from nas.data.preprocessing import to_square

_SCALES = (256 / 224, 288 / 224, 320 / 224, 352 / 224)
"""A square's side over the network's, as in Going Deeper with Convolutions, section 7."""


def views(images: list[Image.Image], size: int, crops: int) -> NDArray[np.uint8]:
    """[view, row, column, channel] of a picture as `to_eight_bits` gives it.

    1 is the whole picture, as in training, and 2 adds its mirror image. 12 is that with its corners
    and its centre. 144 does the same with three squares along the picture, at four scales.
    """
    if crops == 144:
        shown = [view for square in _squares(images) for view in _six(square, size, _SCALES)]
    elif crops == 12:
        shown = _six(images, size, _SCALES[:1])
    else:
        shown = [to_square(images, size)]
    return np.stack(shown if crops == 1 else [*shown, *(view[:, ::-1] for view in shown)])


def _squares(images: list[Image.Image]) -> list[list[Image.Image]]:
    """The left, middle and right ones, or the top, middle and bottom ones."""
    (width, height), side = images[0].size, min(images[0].size)
    corners = [((width - side) * half // 2, (height - side) * half // 2) for half in range(3)]
    return [[image.crop((x, y, x + side, y + side)) for image in images] for x, y in corners]


def _six(
    images: list[Image.Image], size: int, scales: tuple[float, ...]
) -> list[NDArray[np.uint8]]:
    """At each scale: the whole, the four corners and the centre."""
    whole, shown = to_square(images, size), []
    for scale in scales:
        large = to_square(images, round(size * scale))
        far = len(large) - size
        corners = (0, 0), (0, far), (far, 0), (far, far), (far // 2, far // 2)
        shown += [whole, *(large[y : y + size, x : x + size] for y, x in corners)]
    return shown
