"""Carrying weights, and all that is shaped like them, over to a narrowed network."""

from collections.abc import Mapping, Sequence

from torch import Tensor

from search_spaces import Conv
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
    if not isinstance(node, Conv) or tensor.ndim == 1:
        return tensor[origin.outputs]
    if member.startswith("depthwise"):  # a separable convolution's first half
        return tensor[origin.inputs]
    return tensor[origin.outputs][:, origin.inputs]
