"""A recipe's optimizers, in forms that take the learning rate as a tensor and read nothing back."""

from typing import Any

import torch
from torch import Tensor

from nas.network.flat import FlatParameters
from nas.training.muon import Muon, unscaled
from nas.training.recipe import Recipe

_SQUARE_DECAY, _EPSILON = 0.9, 1.0


def make_optimizers(
    recipe: Recipe, flat: FlatParameters, rates: Tensor, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """`rates` holds the main learning rate and Adam's."""
    rate, adam_rate = rates
    if recipe.optimizer == "muon":
        muon = Muon(
            flat.filters,
            flat.filter_shapes,
            lr=rate,
            momentum=recipe.momentum,
            weight_decay=recipe.weight_decay,
            dtype=dtype if dtype == torch.bfloat16 else torch.float32,
        )
        return [muon, _adam(flat.others, adam_rate, 0)]
    if recipe.optimizer == "adam":
        return [_adam(flat.filters, rate, recipe.weight_decay), _adam(flat.others, adam_rate, 0)]
    groups: list[dict[str, Any]] = [
        {"params": [flat.filters], "weight_decay": recipe.weight_decay},
        {"params": [flat.others]},
    ]
    if recipe.optimizer == "rmsprop":
        return [RMSProp(groups, rate, recipe.momentum)]
    sgd = torch.optim.SGD(groups, rate, recipe.momentum, nesterov=True, fused=True)
    # Left to SGD, these stay uninitialized if loss scaling skips the first step.
    for tensor in (flat.filters, flat.others):
        sgd.state[tensor]["momentum_buffer"] = torch.zeros_like(tensor)
    return [sgd]


def _adam(flat: Tensor, rate: Tensor, weight_decay: float) -> torch.optim.Optimizer:
    adam = torch.optim.AdamW(
        [flat], rate, (0.9, 0.99), weight_decay=weight_decay, fused=True, capturable=rate.is_cuda
    )
    # Made now and not in the first step, so that a stored state can be copied in.
    moments = {name: torch.zeros_like(flat) for name in ("exp_avg", "exp_avg_sq")}
    adam.state[flat] = {"step": torch.zeros((), device=flat.device), **moments}
    return adam


class RMSProp(torch.optim.Optimizer):
    """TensorFlow's form, as in the papers. timm's `RMSpropTF` would read the learning rate back."""

    _step_supports_amp_scaling = True

    def __init__(self, groups: list[dict[str, Any]], lr: Tensor, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": 0.0})
        for group in self.param_groups:
            (flat,) = group["params"]
            self.state[flat] = {"square": torch.ones_like(flat), "velocity": torch.zeros_like(flat)}

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            (flat,) = group["params"]
            square, velocity = self.state[flat].values()
            gradient, counts = unscaled(self, flat.grad)
            gradient = gradient.add(flat, alpha=group["weight_decay"])
            square.lerp_(gradient.square(), counts * (1 - _SQUARE_DECAY))
            update = gradient.mul_((square + _EPSILON).rsqrt_()).mul_(group["lr"])
            velocity.lerp_(update.add_(velocity, alpha=group["momentum"]), counts)
            flat.sub_(velocity * counts)
