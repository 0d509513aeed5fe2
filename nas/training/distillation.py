"""Learning from the parent: from its answers, and from the channels that were kept of it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from nas.network.fused import Fused
from nas.network.plain import Network
from nas.training.inheritance import Echo

_MOST_MIXED = 0.3
_FEATURE_WEIGHT = 40


class Teacher(NamedTuple):
    network: Network
    echoes: Sequence[Echo]


def mixed(images: Tensor) -> Tensor:
    """Each image with a little of its neighbour, as the parent knows the plain ones by heart."""
    shares = torch.linspace(0, _MOST_MIXED, len(images), device=images.device, dtype=images.dtype)
    return images.lerp(images.roll(1, 0), shares[:, None, None, None])


class Distillation:
    """How far a network is from its parent, which is in the same form and taps the same places."""

    def __init__(self, parent: Fused, echoes: Sequence[Echo]) -> None:
        self._parent, self._echoes = parent, echoes

    def __call__(self, images: Tensor, logits: Tensor, features: Sequence[Tensor]) -> Tensor:
        with torch.no_grad():
            (answers, *_), originals = self._parent.tapped(images)
        loss = functional.cross_entropy(logits, answers.softmax(1))
        for ours, theirs, echo in zip(features, originals, self._echoes, strict=True):
            ours, theirs = (t.movedim(1, -1).to(logits.dtype) for t in (ours, theirs))
            theirs = theirs[..., echo.channels]
            if ours.shape != theirs.shape:  # at another resolution, only the averages correspond
                ours, theirs = ours.mean((1, 2)), theirs.mean((1, 2))
            unexplained = functional.mse_loss(ours, theirs) / (theirs.var() + 1e-8)
            loss = loss + _FEATURE_WEIGHT / len(self._echoes) * unexplained
        return loss
