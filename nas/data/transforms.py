"""Augmenting a whole batch [image, row, column, channel] at once, in kernels of fixed shape."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.augmentation import Augmentation

DRAWS = 6
"""The uniform random numbers that one image needs."""
_LONGEST_ASPECT = 4 / 3


def augment(pixels: Tensor, luck: Tensor, augmentation: Augmentation) -> Tensor:
    """May change `pixels` in place."""
    if augmentation.flip:
        # The batch is in random order, so its first half is a random half. Seen channels-first,
        # the flip takes a vectorized kernel.
        half = pixels[: len(pixels) // 2].movedim(-1, 1)
        half.copy_(half.flip(-1))
    if reach := round(augmentation.shift * pixels.shape[1]):
        pixels = _shift(pixels, (luck[:, :2] * (2 * reach + 1)).long().clamp_(max=2 * reach), reach)
    if augmentation.crop < 1:
        pixels = _crop(pixels, luck[:, 2:], augmentation.crop)
    return pixels


def _shift(pixels: Tensor, offsets: Tensor, reach: int) -> Tensor:
    """Windows of the images with their edges repeated. Whole rows are copied, not single cells."""
    count, size, _, channels = pixels.shape
    left, right = (edge.expand(-1, -1, reach, -1) for edge in (pixels[:, :, :1], pixels[:, :, -1:]))
    wide = torch.cat([left, pixels, right], 2)
    down, across = offsets.unsqueeze(2).unbind(1)
    rows = (torch.arange(size, device=pixels.device) + down - reach).clamp_(0, size - 1)
    rows += size * torch.arange(count, device=pixels.device)[:, None]
    windows = wide.flatten().unfold(0, size * channels, channels)
    return windows.index_select(0, (rows * wide.shape[2] + across).flatten()).view(pixels.shape)


def _crop(pixels: Tensor, luck: Tensor, smallest: float) -> Tensor:
    """Boxes of random area, aspect and place, enlarged bilinearly to the whole image."""
    count, size, _, _ = pixels.shape
    side = (smallest + (1 - smallest) * luck[:, :1]).sqrt()
    stretch = ((luck[:, 1:2] - 0.5) * math.log(_LONGEST_ASPECT)).exp()
    sides = torch.cat([side * stretch, side / stretch], 1).clamp_(max=1)
    centres = (2 * luck[:, 2:] - 1) * (1 - sides)
    cells = (2 * torch.arange(size, device=pixels.device) + 1) / size - 1
    across, down = torch.addcmul(centres[..., None], sides[..., None], cells).unbind(1)
    planes = [across[:, None, :], down[:, :, None]]
    grid = torch.stack([plane.expand(count, size, size) for plane in planes], 1).movedim(1, -1)
    images = pixels.movedim(-1, 1).float()
    return functional.grid_sample(images, grid, "bilinear", "border", False).movedim(1, -1)
