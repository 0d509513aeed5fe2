"""Which random changes a training makes to its images."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Augmentation:
    """Each field is the `data.*` option of its name."""

    flip: bool = False
    shift: float = 0.0
    """The largest translation, as a share of the image's side."""
    crop: float = 1.0
    """The smallest share of the area that a random-resized crop keeps."""
    vflip: bool = False
    rotate: float = 0.0
    """The largest rotation either way, in degrees."""
    jitter: float = 0.0
    """The largest relative change of brightness, of contrast and of saturation."""
