"""How much a training's loss depends on each thing that could be removed.

Imagine a factor of 1 on the thing. The square of each image's gradient for that factor, summed, is
its Fisher information: to second order, what the loss would rise by without it (Theis et al., 2018;
for tied channels, Liu et al., 2021).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nas.network.plain import Network
from search_spaces import Conv
from search_spaces.channels import Channels, Limb


class Worth(NamedTuple):
    """Fisher information, on any common scale."""

    channels: NDArray[np.float64]
    blocks: dict[str, float]
    """Of each residual block that can go, by its path."""

    def of_limb(self, limb: Limb) -> float:
        return self.blocks[limb.path] if limb.outputs is None else self.channels[limb.outputs].sum()


class Importance:
    """Sums Fisher information over the steps of a training, without leaving its device."""

    def __init__(self, network: Network, images: int) -> None:
        """`images` is the size of a batch."""
        self.channels = channels = Channels(network.tree)
        self._blocks = [limb.path for limb in channels.limbs if limb.outputs is None]
        like, gates = network.head.weight, channels.count + len(self._blocks)
        self.sums = like.new_zeros(gates)
        self._gradients = like.new_zeros(gates, images)

        slots = {site.path: site.inputs for site in channels.layers if isinstance(site.node, Conv)}
        for slot, path in enumerate(self._blocks, start=channels.count):
            slots[path] = [slot] * len(channels.sites[path].inputs)
        self.probes: dict[nn.Module, Callable[[Tensor], None]] = {
            network.get_submodule(path): partial(
                _add, self._gradients, torch.tensor(own, device=like.device)
            )
            for path, own in slots.items()
        }
        """For `Fused`."""

    def count_step(self) -> None:
        """Call after each backward pass."""
        self.sums += self._gradients.square().sum(1).nan_to_num_(0, 0, 0)  # fp16 can overflow
        self._gradients.zero_()

    def worth(self) -> Worth:
        channels, blocks = np.split(self.sums.cpu().double().numpy(), [self.channels.count])
        return Worth(channels, dict(zip(self._blocks, blocks, strict=True)))


def _add(gradients: Tensor, slots: Tensor, found: Tensor) -> None:
    gradients.index_add_(0, slots, found.T.to(gradients.dtype))
