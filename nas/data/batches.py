"""Images that live on the training device, and the batches cut from them there."""

from collections.abc import Iterator

import torch
from torch import Tensor

from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing


class Normalize:
    """Turns bytes [..., row, column, channel] into floats [..., channel, row, column]."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device | None = None) -> None:
        # Repeated along a whole row, because kernels are slow on an inner dimension of three.
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=device) * 255
        self._mean, self._std = statistics[:, None].repeat(1, preprocessing.size, 1)

    def __call__(self, pixels: Tensor) -> Tensor:
        return pixels.float().sub_(self._mean).div_(self._std).movedim(-1, -3)


class Resident:
    """One split on a device. On a CPU it is the mapped file itself, shared by all workers."""

    def __init__(self, images: Images, preprocessing: Preprocessing, device: torch.device) -> None:
        self.pixels = torch.from_numpy(images.pixels).to(device)
        self.labels = torch.from_numpy(images.labels).to(device)
        self.size = preprocessing.size
        self._normalize = Normalize(preprocessing, device)

    def __len__(self) -> int:
        return len(self.labels)

    def in_order(self, batch_size: int) -> Iterator[Tensor]:
        return map(self._normalize, self.pixels.split(batch_size))

    def draw(self, count: int, *, flip: bool, shift: float, seed: int) -> Tensor:
        """Every random choice of a training: [count, (image, down, right, mirrored)].

        They come from a generator of their own, so all networks and devices see the same batches.
        """
        generator = torch.Generator().manual_seed(seed)
        epochs = -(-count // len(self))
        order = torch.cat([torch.randperm(len(self), generator=generator) for _ in range(epochs)])
        reach = round(shift * self.size)
        offsets = torch.randint(-reach, reach + 1, (count, 2), generator=generator)
        mirrored = torch.randint(2 if flip else 1, (count, 1), generator=generator)
        return torch.cat([order[:count, None], offsets, mirrored], 1).to(self.labels.device)

    def augmented(self, choices: Tensor) -> tuple[Tensor, Tensor]:
        """Images and labels for some rows of `draw`. Shifts repeat the edge pixels."""
        image, down, right, mirrored = choices.unsqueeze(2).unbind(1)
        last = self.size - 1
        line = torch.arange(self.size, device=choices.device)
        rows = (line + down).clamp_(0, last)
        columns = (torch.where(mirrored == 1, last - line, line) + right).clamp_(0, last)
        cells = ((image * self.size + rows) * self.size)[:, :, None] + columns[:, None, :]
        pixels = self.pixels.flatten(0, 2).index_select(0, cells.flatten()).view(*cells.shape, -1)
        return self._normalize(pixels), self.labels[image[:, 0]]
