"""Carrying weights, and all that is shaped like them, over to a narrowed network."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from nas.network.layouts import central_taps
from search_spaces import Conv, Depthwise
from search_spaces.channels import Origin, Site


def carried_over(
    tensors: Mapping[str, Tensor], layers: Sequence[Site], origins: Sequence[Origin]
) -> dict[str, Tensor]:
    """What the narrowed network's `layers` keep of tensors that are named as in a state dict."""
    heirs = {origin.path: (layer, origin) for layer, origin in zip(layers, origins, strict=True)}
    kept = {}
    for name, tensor in tensors.items():
        steps = name.split(".")
        for depth in range(1, len(steps)):
            if (path := ".".join(steps[:depth])) in heirs:
                layer, origin = heirs[path]
                member = ".".join(steps[depth:])
                kept[f"{layer.path}.{member}"] = _kept(tensor, member, layer, origin)
    return kept


def _kept(tensor: Tensor, member: str, layer: Site, origin: Origin) -> Tensor:
    node = layer.node
    is_fixed = not isinstance(node, Conv) and layer.inputs != layer.outputs
    if tensor.ndim == 0 or is_fixed:
        return tensor
    is_separable = isinstance(node, Conv) and node.separable
    if is_separable and member.startswith("depthwise"):
        tensor = tensor[origin.inputs]
    elif isinstance(node, Conv) and tensor.ndim > 1:
        tensor = tensor[origin.outputs][:, origin.inputs]
    else:
        tensor = tensor[origin.outputs]
    if isinstance(node, Conv | Depthwise) and tensor.ndim == 4 and tensor.shape[2:] != (1, 1):
        tensor = central_taps(tensor, node.kernel)
    return tensor
