"""Starting weights that let a deep network learn from its first step."""

import math

import torch
from torch import nn

from nas.network.plain import Network

_NOISE = 0.3  # of the usual random weights
_GAIN = 0.55  # about the length of a usual random filter, so learning rates keep their meaning


@torch.no_grad()
def start_near_linear(network: Network) -> None:
    """Make each layer start by handing its input on, nearly undistorted.

    Random filters and ReLUs that cut half of every signal scramble an image within a few dozen
    layers, and a short training is mostly spent undoing that, the more so the deeper the network.
    Here spatial filters start as copies of an input channel, 1x1 filters as rotations, and
    normalization lifts most values clear of the ReLU.
    """
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d):
            nn.init.ones_(module.bias)
        # The first layer has too few inputs to copy; its random filters are the useful ones.
        elif isinstance(module, nn.Conv2d) and module.in_channels > network.architecture.channels:
            outputs, inputs, height, width = module.weight.shape
            if height * width > 1:
                passing = torch.eye(inputs)[torch.arange(outputs) % inputs]
            else:
                passing = nn.init.orthogonal_(torch.empty(outputs, inputs))
                passing *= math.sqrt(max(1, outputs / inputs))
            module.weight *= _NOISE
            module.weight[:, :, height // 2, width // 2] += _GAIN * passing
    nn.init.zeros_(network.head.weight)
