"""Images on their way to a network: held on the device or streamed to it, and augmented there."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from nas.data import transforms
from nas.data.augmentation import Augmentation
from nas.data.dataset import Images
from nas.data.preprocessing import Preprocessing

_MOST_STEPS_PER_LOAD = 64
_BYTES_PER_LOAD = 2**27


class Normalize:
    """Turns bytes [..., row, column, channel] into floats [..., channel, row, column]."""

    def __init__(self, preprocessing: Preprocessing, device: torch.device | None = None) -> None:
        # Repeated along a whole row, because kernels are slow on an inner dimension of three.
        statistics = torch.tensor([preprocessing.mean, preprocessing.std], device=device)
        mean, std = statistics[:, None].repeat(1, preprocessing.size, 1)
        self._offset, self._gain = -mean / std, 1 / (255 * std)

    def __call__(self, pixels: Tensor) -> Tensor:
        values = pixels.float()
        return torch.addcmul(self._offset, values, self._gain, out=values).movedim(-1, -3)


class Split:
    """One split for one device. On a CPU, and when it `streams`, it stays in the mapped file."""

    def __init__(
        self,
        images: Images,
        preprocessing: Preprocessing,
        device: torch.device,
        *,
        streams: bool = False,
    ) -> None:
        self.scale, self.size, self.streams = preprocessing, preprocessing.size, streams
        self.normalize = Normalize(preprocessing, device)
        self.labels = torch.tensor(images.labels, device=device)
        self.host_labels = np.asarray(images.labels)
        self.pixels, self.rows = torch.from_numpy(images.pixels), np.asarray(images.rows)
        if device.type != "cpu" and not streams:
            resident = self.pixels.new_empty(len(self), *self.pixels.shape[1:], device=device)
            for rows, target in zip(self._in_order(1024), resident.split(1024), strict=True):
                target.copy_(self.pixels.index_select(0, rows))
            self.pixels, self.rows = resident, np.arange(len(self))

    def __len__(self) -> int:
        return len(self.labels)

    def class_shares(self, classes: int) -> Tensor:
        shares = np.bincount(self.host_labels, minlength=classes) / len(self)
        return torch.tensor(shares, dtype=torch.float32, device=self.labels.device)

    def in_order(self, batch_size: int) -> Iterator[Tensor]:
        for rows in self._in_order(batch_size):
            pixels = self.pixels.index_select(0, rows.to(self.pixels.device))
            yield self.normalize(pixels.to(self.labels.device))

    def sample(self, count: int) -> Tensor:
        """Up to this many normalized images, the same ones every time."""
        chosen = np.random.default_rng(0).permutation(len(self))[:count]
        pixels = self.pixels[torch.from_numpy(self.rows[chosen])].to(self.labels.device)
        return self.normalize(pixels)

    def _in_order(self, count: int) -> tuple[Tensor, ...]:
        return torch.tensor(self.rows).split(count)


class Feed:
    """The batches of one training. Its seed decides them, whatever the network and the device.

    The host prepares several steps at a time, ahead of need, and `load` moves them into buffers
    that never change their place, so that `batch` can be part of a CUDA graph.
    """

    def __init__(
        self,
        split: Split,
        augmentation: Augmentation,
        batch_size: int,
        seed: int,
        share: slice = slice(None),
        crop_side: int | None = None,
    ) -> None:
        """`share` is this process's part of every batch.

        `crop_side` is what an augmentation's crops are scaled to, if not the images' own side.
        """
        self._crop_side, self._normalize = crop_side, split.normalize
        if crop_side:
            self._normalize = Normalize(replace(split.scale, size=crop_side), split.labels.device)
        self._split, self._augmentation = split, augmentation
        self._batch_size, self._seed, self._share = batch_size, seed, share
        self._order = lru_cache(1)(
            lambda epoch: np.random.default_rng((seed, epoch, 1)).permutation(len(split))
        )
        own, device = len(range(batch_size)[share]), split.labels.device
        image = split.pixels.shape[1:]
        self._steps = min(_MOST_STEPS_PER_LOAD, 1 + _BYTES_PER_LOAD // (own * image.numel()))
        self._rows = torch.zeros(self._steps, own, dtype=torch.long, device=device)
        self._labels = torch.zeros_like(self._rows)
        self._luck = torch.zeros(self._steps, own, transforms.DRAWS, device=device)
        self._pixels = split.pixels
        self._loaded: int | None = None
        self._ahead: dict[int, Future[list[Tensor]]] = {}
        if split.streams:
            shape = (self._steps * own, *image)
            self._pixels = split.pixels.new_empty(shape, device=device)
            self._staged = split.pixels.new_empty(shape, pin_memory=device.type == "cuda")
            self._reader = ThreadPoolExecutor(1)

    def load(self, step: int) -> None:
        """Make sure that the device has what this step needs."""
        if (number := step // self._steps) == self._loaded:
            return
        ahead = {key: future.result() for key, future in self._ahead.items()}
        buffers = self._rows, self._labels, self._luck, self._pixels
        for buffer, values in zip(
            buffers, ahead.get(number) or self._prepare(number), strict=False
        ):
            buffer.copy_(values)
        self._loaded = number
        if self._split.streams:
            self._ahead = {number + 1: self._reader.submit(self._prepare, number + 1)}

    def batch(self, step: Tensor) -> tuple[Tensor, Tensor]:
        """Normalized images and their labels, for a step that has been loaded."""
        at = step % self._steps
        rows, labels, luck = (
            t.index_select(0, at)[0] for t in (self._rows, self._labels, self._luck)
        )
        pixels = self._pixels.index_select(0, rows)
        pixels = transforms.augment(pixels, luck, self._augmentation, self._crop_side)
        return self._normalize(pixels), labels

    def _prepare(self, number: int) -> list[Tensor]:
        split, size = self._split, self._batch_size
        steps = range(number * self._steps, (number + 1) * self._steps)
        chosen = self._images(steps.start * size, steps.stop * size).reshape(-1, size)
        chosen = chosen[:, self._share]
        # Drawn in halves, so that a seed shifts and crops as it does in stored runs.
        halves = 2, size, transforms.DRAWS // 2
        luck = np.stack(
            [np.hstack(list(np.random.default_rng((self._seed, s)).random(halves))) for s in steps]
        )
        arrays = split.rows[chosen], split.host_labels[chosen], luck[:, self._share]
        rows, *others = map(torch.from_numpy, arrays)
        if not split.streams:
            return [rows, *others]
        torch.index_select(split.pixels, 0, rows.flatten(), out=self._staged)
        return [torch.arange(rows.numel()).view(rows.shape), *others, self._staged]

    def _images(self, start: int, stop: int) -> NDArray[np.int64]:
        """A stretch of the endless sequence of shuffled epochs."""
        count = len(self._split)
        return np.concatenate(
            [
                self._order(epoch)[max(0, start - epoch * count) : stop - epoch * count]
                for epoch in range(start // count, -(-stop // count))
            ]
        )
