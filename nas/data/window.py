"""Choosing which values of deep pictures become black and white: one window for a data set."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Window = tuple[float, float]

WHOLE_RANGE: Window = (0, 2**16)
"""For data without deep pictures, in case its network meets one."""
_STRAY_PIXELS, _STRAY_PICTURES = 0.001, 0.05
_MOST_SAMPLED = 2**14
_WELL_FILLED = 0.5
_BYTES: Window = (-0.5, 255.5)
_FRACTIONS: Window = (-0.5 / 255, 255.5 / 255)


class Extent(NamedTuple):
    """How far one picture's values reach, with and without its few most extreme ones."""

    lowest: float
    low: float
    high: float
    highest: float
    is_uint16: bool


def extent_of(values: NDArray[Any]) -> Extent | None:
    """None for a picture without any number."""
    # An odd step that three does not divide visits every band.
    sample = np.ma.compressed(values.ravel()[:: 1 + values.size // _MOST_SAMPLED // 6 * 6])
    if values.dtype.kind == "f":
        sample = sample[np.isfinite(sample)]
    if not sample.size:
        return None
    sample = np.sort(sample)
    stray = min(2 + int(_STRAY_PIXELS * sample.size), (sample.size - 1) // 2)
    lowest, low, high, highest = map(float, sample[[0, stray, -1 - stray, -1]])
    return Extent(lowest, low, high, highest, values.dtype.str[1:] == "u2")


def fit_window(extents: Sequence[Extent], *, among_bytes: bool = False) -> Window:
    """All values but the strays: those farther from the bulk of the data than it is wide.

    Data that fills half of a usual range (10 to 16 bits, 0 to 1, 0 to 255) gets that range, and so
    equals its 8-bit copy. So do pictures `among_bytes`, which must match their 8-bit fellows.
    """
    if not extents:
        return WHOLE_RANGE
    reach = np.array([extent[:4] for extent in extents])
    low = np.quantile(reach[:, 1], _STRAY_PICTURES, method="higher")
    high = np.quantile(reach[:, 2], 1 - _STRAY_PICTURES, method="lower")
    if high > low:  # otherwise the few strays are all that the pictures show
        reach = reach[(reach >= 2 * low - high) & (reach <= 2 * high - low)]
    low, high = float(reach.min()), float(reach.max())

    usual = [_FRACTIONS, _BYTES]
    if all(extent.is_uint16 for extent in extents):
        usual = [(0, 2**bits) for bits in range(8, 17)]
    for start, end in usual:
        if start <= low and high < end:
            if among_bytes or high - low >= _WELL_FILLED * (end - start):
                return start, end
            break
    return (low, high) if high > low else (low, low + 1)


def bits_of(window: Window | None) -> int:
    """The number of bits whose range the window is, or else 16."""
    return next((bits for bits in range(8, 16) if window == (0, 2**bits)), 16)


def serves(window: Window, fitted: Window) -> bool:
    """Whether a window from a sample is as good as the one fitted on all pictures."""
    slack = 0.03 * (fitted[1] - fitted[0])
    return abs(window[0] - fitted[0]) <= slack and abs(window[1] - fitted[1]) <= slack
