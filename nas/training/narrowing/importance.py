"""How much a training's loss depends on each thing that could be removed.

Imagine a factor of 1 on the thing. The square of each image's gradient for that factor, summed, is
its Fisher information: to second order, what the loss would rise by without it (Theis et al., 2018;
for tied channels, Liu et al., 2021).
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from nas.network.flat import FlatParameters
from nas.network.layouts import central_taps
from nas.network.plain import ConvLayer, Network
from search_spaces import Conv
from search_spaces.channels import Channels, smaller_kernel


class Worth(NamedTuple):
    """Fisher information, on any common scale."""

    channels: NDArray[np.float64]
    blocks: dict[str, float]
    """Of each residual block that can go, by its path."""
    rims: dict[str, float]
    """Of the outermost taps of each kernel that can shrink, by its layer's path."""


class Importance:
    """Sums Fisher information over the steps of a training, without leaving its device."""

    def __init__(self, network: Network, images: int) -> None:
        """`images` is the size of a batch."""
        self.channels = channels = Channels(network.tree)
        self._blocks = [limb.path for limb in channels.limbs if limb.outputs is None]
        self._rims: dict[str, tuple[Tensor, Tensor]] = {}
        for site in channels.layers:
            if kernel := smaller_kernel(site.node):
                layer = cast(ConvLayer, network.get_submodule(site.path))
                weight = (layer.depthwise or layer.conv).weight
                rim = weight.new_ones(1, 1, *weight.shape[2:])
                central_taps(rim, kernel).zero_()
                self._rims[site.path] = weight, rim.flatten()
        like, gates = network.head.weight, channels.count + len(self._blocks)
        self.sums = like.new_zeros(gates + len(self._rims))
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

    @torch.no_grad()
    def count_step(self, parameters: FlatParameters) -> None:
        """Call after each backward pass."""
        found = [self._gradients.square().sum(1)]
        self._gradients.zero_()
        for weight, rim in self._rims.values():
            # A batch's gradient, squared, stands in for the sum over its images.
            by_tap = (weight * parameters.gradient_of(weight)).sum(1).flatten(1)
            found.append((by_tap @ rim).square().sum(0, keepdim=True))
        self.sums += torch.cat(found).nan_to_num_(0, 0, 0)  # fp16 overflows now and then

    def worth(self) -> Worth:
        sums = self.sums.cpu().double().numpy()
        channels, blocks, rims = np.split(sums, [self.channels.count, len(self._gradients)])
        return Worth(
            channels,
            dict(zip(self._blocks, blocks, strict=True)),
            dict(zip(self._rims, rims, strict=True)),
        )


def _add(gradients: Tensor, slots: Tensor, found: Tensor) -> None:
    gradients.index_add_(0, slots, found.T.to(gradients.dtype))
