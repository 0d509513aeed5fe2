"""Copying the weights of one of timm's models into our module for the same network."""

from collections import deque

import torch
from torch import Tensor, nn

from nas.network.plain import GainLayer, Network

_PROBE_SIDE = 96  # every hand-designed network takes images of this size
_TOLERANCE = 1e-3


@torch.no_grad()
def copy_weights(source: nn.Module, target: Network) -> None:
    """Give each of the target's layers the weights of the source's layer that it stands for.

    Layers of one kind come in the same order in both. Each pair must agree in shape, stride and
    padding, nothing may be left over, and both models must then give the same logits; otherwise
    this raises a ValueError. Both are left in eval mode.
    """
    theirs, ours = _layers(source), _layers(target)
    for kind in ("filter", "layer norm", "gain"):
        if len(theirs[kind]) != len(ours[kind]):
            raise ValueError(
                f"it has {len(theirs[kind])} layers of kind {kind}, not {len(ours[kind])}"
            )
        for (name, original), (_, layer) in zip(theirs[kind], ours[kind], strict=True):
            if _geometry(original) != _geometry(layer):
                raise ValueError(f"its {name} is {_geometry(original)}, not {_geometry(layer)}")
            pairs = zip(layer.parameters(), original.parameters(recurse=False), strict=True)
            for parameter, value in pairs:
                parameter.copy_(value.view_as(parameter))
    _copy_batch_norms(theirs["batch norm"], ours["batch norm"])

    generator = torch.Generator().manual_seed(0)
    probe = torch.randn(1, 3, _PROBE_SIDE, _PROBE_SIDE, generator=generator)
    expected, found = source.eval()(probe), target.eval()(probe)
    if not (found - expected).norm() <= _TOLERANCE * expected.norm():
        raise ValueError("with the same weights, its logits differ from ours")


def _layers(model: nn.Module) -> dict[str, list[tuple[str, nn.Module]]]:
    """The modules that hold weights, with their names, by kind."""
    found: dict[str, list[tuple[str, nn.Module]]] = {
        kind: [] for kind in ("filter", "batch norm", "layer norm", "gain")
    }
    for name, module in model.named_modules():
        own = [parameter for parameter, _ in module.named_parameters(recurse=False)]
        if isinstance(module, nn.Conv2d | nn.Linear):
            found["filter"].append((name, module))
        elif isinstance(module, nn.BatchNorm2d):
            found["batch norm"].append((name, module))
        elif isinstance(module, nn.LayerNorm):
            found["layer norm"].append((name, module))
        elif isinstance(module, GainLayer) or own == ["gamma"]:  # timm keeps it in the block
            found["gain"].append((name, module))
        elif own:
            raise ValueError(f"its {name} is a kind of layer that trees do not have")
    return found


def _geometry(layer: nn.Module) -> str:
    """Equal for layers that can hold each other's weights. A linear layer counts as a 1x1."""
    weight, *rest = layer.parameters(recurse=False)
    shape = (*weight.shape, 1, 1) if isinstance(layer, nn.Linear) else weight.shape
    stride, padding = getattr(layer, "stride", (1, 1)), getattr(layer, "padding", (0, 0))
    bias = "with" if rest else "without"
    return f"{'x'.join(map(str, shape))} {bias} a bias, of stride {stride} and padding {padding}"


def _copy_batch_norms(
    theirs: list[tuple[str, nn.Module]], ours: list[tuple[str, nn.Module]]
) -> None:
    """Where timm normalizes after joining branches, each of our branches takes its channels."""
    waiting = deque(layer for _, layer in ours)
    for name, original in theirs:
        values: dict[str, Tensor] = original.state_dict()
        start, channels = 0, len(values["weight"])
        while start < channels and waiting:
            layer = waiting.popleft()
            end = start + len(layer.get_parameter("weight"))
            if end > channels:
                break
            layer.load_state_dict({k: v[start:end] if v.ndim else v for k, v in values.items()})
            start = end
        if start != channels:
            raise ValueError(f"the {channels} channels of its {name} do not match ours")
    if waiting:
        raise ValueError(f"it lacks {len(waiting)} batch normalizations")
