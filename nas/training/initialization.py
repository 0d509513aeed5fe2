"""Starting weights that let a deep network learn from its first step."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor, nn

from nas.network.layouts import central_taps
from nas.network.plain import ConvLayer, Network, build
from search_spaces import AnyArchitecture, Depthwise

_NOISE = 0.3  # of the usual random weights
_GAIN = 0.55  # about the length of a usual random filter, so learning rates keep their meaning


@torch.no_grad()
def initialized(architecture: AnyArchitecture, start: str) -> Network:
    network = build(architecture)
    for layer in network.modules():
        if not isinstance(layer, ConvLayer):
            continue
        # Torch's default shrinks the signal at every layer, and only normalization restores it.
        unnormalized = layer.norm is None and layer.node.activation == "relu"
        # The first layer has too few inputs to copy; its random filters are the useful ones.
        if isinstance(layer.node, Depthwise):
            if start == "linear":
                _hand_on(layer.conv, _GAIN)
        elif start == "linear" and layer.conv.in_channels > architecture.channels:
            _hand_on(layer.conv, 1.0 if unnormalized else _GAIN)
        elif unnormalized:
            nn.init.kaiming_normal_(layer.conv.weight)
        if start == "linear" and layer.depthwise is not None:
            _hand_on(layer.depthwise, 1.0)
        elif unnormalized and layer.depthwise is not None:
            nn.init.kaiming_normal_(layer.depthwise.weight, nonlinearity="linear")
        if start == "linear" and layer.norm is not None:
            nn.init.ones_(layer.norm.bias)
    if start == "linear":
        nn.init.zeros_(network.head.weight)
        _thin_out_top(network)
    return network


def _thin_out_top(network: Network) -> None:
    """Start a mobile network's last, wide layer with most of its outputs at zero.

    Adam moves each of the classifier's weights by the whole learning rate. With hundreds of
    features that are all near 1, one step would move the logits by ten.
    """
    *_, last = getattr(network.stages, "top", [None])
    if isinstance(last, ConvLayer) and last.norm is not None:
        nn.init.constant_(last.norm.bias, -1)


def _hand_on(conv: nn.Conv2d, gain: float) -> None:
    """Make the layer start by handing its input on, nearly undistorted.

    Random filters and ReLUs that cut half of every signal scramble an image within a few dozen
    layers, and a short training is mostly spent undoing that, the more so the deeper the network.
    Here spatial filters start as copies of an input channel, 1x1 filters as rotations, and
    normalization lifts most values clear of the ReLU.
    """
    outputs, inputs, height, width = conv.weight.shape
    if height * width > 1:
        passing = torch.eye(inputs)[torch.arange(outputs) % inputs]
    else:
        passing = nn.init.orthogonal_(torch.empty(outputs, inputs))
        passing *= math.sqrt(max(1, outputs / inputs))
    conv.weight *= _NOISE
    conv.weight[:, :, height // 2, width // 2] += gain * passing


def inheriting(architecture: AnyArchitecture, published: Mapping[str, Tensor]) -> Network:
    """The network with its published relative's weights, of which it may lack blocks and taps."""
    network, offered = Network(architecture), iter(_by_block(published))
    for block in _by_block(network.state_dict()):
        # A stage loses its last blocks first, so the first one that fits is the right one.
        origin = next(each for each in offered if _outline(each) == _outline(block))
        for name, own in block.items():
            weight = origin[name]
            own.copy_(
                central_taps(weight, (own.shape[2], own.shape[3])) if own.ndim == 4 else weight
            )
    return network


def _by_block(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    """Each block's tensors, in order, under names that lack the block's place in its stage."""
    blocks: defaultdict[tuple[str, int], dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        found = re.fullmatch(r"(stages\.\w+)\.(\d+)(\..+)", name)
        stage, place, rest = found.groups() if found else ("", "0", name)
        blocks[stage, int(place)][stage + rest] = tensor
    return [blocks[key] for key in sorted(blocks)]


def _outline(block: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape[:2] for name, tensor in block.items()}


@torch.no_grad()
def adopt_statistics(network: Network, images: Tensor) -> None:
    """Give each batch normalization these images' statistics, without changing what it computes.

    Training normalizes by the batch. On other images and at another size than the network has
    learned from, that would shift and rescale every channel, and undo much of what it knows.
    """

    def adopt(norm: nn.BatchNorm2d, inputs: tuple[Tensor]) -> None:
        mean, variance = cast(Tensor, norm.running_mean), cast(Tensor, norm.running_var)
        own_variance, own_mean = torch.var_mean(inputs[0], (0, 2, 3))
        gain = norm.weight * (variance + norm.eps).rsqrt()
        norm.bias.add_(gain * (own_mean - mean))
        norm.weight.copy_(gain * (own_variance + norm.eps).sqrt())
        mean.copy_(own_mean)
        variance.copy_(own_variance)

    norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
    hooks = [norm.register_forward_pre_hook(adopt) for norm in norms if norm.affine]
    network.eval()(images)
    for hook in hooks:
        hook.remove()
