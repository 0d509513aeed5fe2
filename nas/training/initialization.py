"""Starting weights that let a deep network learn from its first step."""

import math
from typing import cast

import torch
from torch import Tensor, nn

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
    return network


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
