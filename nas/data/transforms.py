"""Augmenting a whole batch [image, row, column, channel] at once, in kernels of fixed shape."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from nas.data.augmentation import Augmentation

DRAWS = 8
"""The uniform random numbers that one image needs."""
_BOX_SHAPES = 16
_LONGEST_ASPECT = 4 / 3


def augment(
    pixels: Tensor, luck: Tensor, augmentation: Augmentation, side: int | None = None
) -> Tensor:
    """May change `pixels` in place. `side` is what crops are scaled to, if not the images' own."""
    if augmentation.flip:
        # The batch is in random order, so its first half is a random half. Seen channels-first,
        # the flip takes a vectorized kernel.
        half = pixels[: len(pixels) // 2].movedim(-1, 1)
        half.copy_(half.flip(-1))
    if augmentation.vflip:
        alternate = pixels[1::2]
        alternate.copy_(alternate.flip(1))
    if reach := round(augmentation.shift * pixels.shape[1]):
        pixels = _shift(pixels, luck[:, :2], reach)
    if augmentation.crop < 1:
        pixels = _crop(pixels, luck[:, 2:4], augmentation.crop, side or pixels.shape[1])
    if augmentation.rotate:
        pixels = _rotate(pixels, (2 * luck[:, 4] - 1) * math.radians(augmentation.rotate))
    if augmentation.jitter:
        pixels = _jitter(pixels, 1 + (2 * luck[:, 5:] - 1) * augmentation.jitter)
    return pixels


def _rotate(pixels: Tensor, angles: Tensor) -> Tensor:
    """Counterclockwise about the centre. The corners are filled by mirroring."""
    size = pixels.shape[1]
    places = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=pixels.device)
    cosine, sine = angles.cos()[:, None], angles.sin()[:, None]
    along_rows = torch.stack([cosine * places, sine * places], -1).flatten(1)
    along_columns = torch.stack([-sine * places, cosine * places], -1).repeat(1, 1, size)
    grid = (along_rows[:, None] + along_columns).view(-1, size, size, 2)
    images = pixels.movedim(-1, 1).float()
    turned = functional.grid_sample(images, grid, padding_mode="reflection", align_corners=False)
    return turned.movedim(1, -1).contiguous()


def _jitter(pixels: Tensor, factors: Tensor) -> Tensor:
    """Brightness, contrast and saturation together are one affine map of an image's colours."""
    count, _, _, channels = pixels.shape
    brightness, contrast, saturation = factors[:, :, None, None].unbind(1)
    colours = pixels.reshape(count, -1, channels).float()
    identity = torch.eye(channels, device=pixels.device)
    mixing = brightness * contrast * (saturation * identity + (1 - saturation) / channels)
    lift = brightness * (1 - contrast) * colours.mean((1, 2), keepdim=True)
    return torch.baddbmm(lift, colours, mixing).clamp_(0, 255).view(pixels.shape)


def _shift(pixels: Tensor, luck: Tensor, reach: int) -> Tensor:
    """Windows of the images with their edges repeated."""
    size = pixels.shape[1]
    left, right = (edge.expand(-1, -1, reach, -1) for edge in (pixels[:, :, :1], pixels[:, :, -1:]))
    down, across = (luck * (2 * reach + 1)).long().clamp_(max=2 * reach).unbind(1)
    every = torch.arange(len(pixels), device=pixels.device)
    return _windows(torch.cat([left, pixels, right], 2), every, down - reach, across, size, size)


def _crop(pixels: Tensor, luck: Tensor, smallest: float, side: int) -> Tensor:
    """Boxes at random places, scaled bilinearly to `side`.

    Each place in the batch has one of a few box shapes. An image is equally likely to get any of
    them, and the kernels keep their shapes from step to step.
    """
    count, size, _, channels = pixels.shape
    # Only a CPU resizes bytes, and it does so several times faster than floats.
    dtype = pixels.dtype if pixels.is_cpu else torch.float32
    cropped = pixels.new_empty(count, side, side, channels, dtype=dtype)
    for index, box in enumerate(box_shapes(size, smallest)[:count]):
        own = slice(index, None, _BOX_SHAPES)
        down, across = (
            (share * (size - extent + 1)).long().clamp_(max=size - extent)
            for share, extent in zip(luck[own].unbind(1), box, strict=True)
        )
        images = torch.arange(index, count, _BOX_SHAPES, device=pixels.device)
        boxes = _windows(pixels, images, down, across, *box).to(cropped.dtype).movedim(-1, 1)
        cropped[own] = functional.interpolate(boxes, side, mode="bilinear").movedim(1, -1)
    return cropped


def box_shapes(size: int, smallest: float) -> list[tuple[int, int]]:
    """Heights and widths, in an order in which any first few spread over areas and aspects."""
    shapes = []
    for index in range(_BOX_SHAPES):
        side = size * math.sqrt(1 - (1 - smallest) * (index * 0.618 % 1))
        stretch = _LONGEST_ASPECT ** ((0.5 + index * 0.414) % 1 - 0.5)
        height, width = (min(size, math.ceil(side * factor)) for factor in (stretch, 1 / stretch))
        shapes.append((height, width))
    return shapes


def _windows(
    pixels: Tensor, images: Tensor, top: Tensor, left: Tensor, height: int, width: int
) -> Tensor:
    """Whole rows are copied, not single cells. Rows beyond an image repeat its edge."""
    _, size, columns, channels = pixels.shape
    rows = (top[:, None] + torch.arange(height, device=pixels.device)).clamp_(0, size - 1)
    starts = (images[:, None] * size + rows) * columns + left[:, None]
    lines = pixels.flatten().unfold(0, width * channels, channels)
    return lines.index_select(0, starts.flatten()).view(-1, height, width, channels)
