"""`preview.png`: training images as the network sees them, at its size and augmented."""

from pathlib import Path

import numpy as np
import torch

from nas.data.augmentation import Augmentation
from nas.data.dataset import Dataset
from nas.data.transforms import DRAWS, augment
from nas.drawing import drawing

_CLASSES, _EXAMPLES, _LONGEST_NAME = 12, 10, 30


def write_preview(path: Path, dataset: Dataset, augmentation: Augmentation) -> None:
    train, generator = dataset.split("train"), np.random.default_rng(0)
    count, size = len(dataset.classes), dataset.task.size
    shown = np.unique(np.linspace(0, count - 1, _CLASSES).round().astype(int))
    members = (generator.permutation(train.rows[train.labels == label]) for label in shown)
    rows = np.stack([np.resize(own, _EXAMPLES) for own in members], axis=1)
    luck = torch.from_numpy(generator.random((rows.size, DRAWS), np.float32))
    pixels = augment(torch.from_numpy(train.pixels[rows.ravel()]), luck, augmentation).byte()
    grid = pixels.view(*rows.shape, size, size, -1).permute(1, 2, 0, 3, 4).numpy()
    grid = grid[..., : 3 if grid.shape[-1] >= 3 else 1]  # of other bands, the first are shown
    framed = np.pad(grid, ((0, 0), (1, 1), (0, 0), (1, 1), (0, 0)), constant_values=255)
    sheet = framed.reshape(len(shown) * (size + 2), _EXAMPLES * (size + 2), -1)

    with drawing(path, (10, 0.6 + 0.8 * len(shown))) as figure:
        axes = figure.subplots()
        axes.imshow(sheet, cmap="grey", vmin=0, vmax=255, interpolation="nearest")
        names = [_label(dataset.classes[label], label) for label in shown]
        axes.set_yticks((np.arange(len(shown)) + 0.5) * (size + 2), names)
        axes.set(xticks=[], frame_on=False)
        axes.tick_params(length=0)
        some = f", {len(shown)} of {count} classes" if len(shown) < count else ""
        axes.set_title(f"Training images as the network sees them: {size} px{some}")


def _label(name: str, number: int) -> str:
    """The class's number, as the report has it, stands in for a name that would show as boxes."""
    from matplotlib.font_manager import FontProperties, findfont, get_font

    letters, shown = get_font(findfont(FontProperties())).get_charmap(), name[:_LONGEST_NAME]
    return shown if all(ord(letter) in letters for letter in shown) else f"class {number}"
