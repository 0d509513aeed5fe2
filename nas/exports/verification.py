"""Checks that an exported file computes what the trained network does."""

from collections.abc import Callable

import torch
from torch import Tensor

from nas.errors import UserError
from nas.network.plain import Network
from search_spaces.cost import image_shape

_TOLERANCE = 1e-3  # of an image's largest logit; rounding alone gives about 1e-6
_LARGEST_BATCH = 32


class MismatchError(UserError):
    """An exported file does not compute what the trained network does."""


class Reference:
    """The network's logits for random images, in batches of two sizes, and for the samples."""

    @torch.no_grad()
    def __init__(self, network: Network, samples: Tensor | None = None) -> None:
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(4, *image_shape(network.architecture), generator=generator)
        self._batches = list(noise.split([1, 3]))
        if samples is not None and len(samples):
            self._batches += samples.to("cpu", torch.float32).contiguous().split(_LARGEST_BATCH)
        self._logits = torch.cat([network(batch) for batch in self._batches])
        if not self._logits.isfinite().all():
            raise MismatchError("the trained network's logits are not finite")

    @torch.no_grad()
    def check(self, name: str, reloaded: Callable[[Tensor], Tensor]) -> None:
        found, expected = torch.cat([reloaded(batch) for batch in self._batches]), self._logits
        if found.shape != expected.shape:
            raise MismatchError(
                f"{name} gives logits of shape {list(found.shape)}, not {list(expected.shape)}"
            )
        # A lone logit may lie near zero by chance, so the scale has a floor.
        scale = expected.abs().amax(1, keepdim=True).clamp(min=expected.abs().mean() + 1e-6)
        error = float(((found - expected).abs() / scale).max())
        if not error <= _TOLERANCE:
            raise MismatchError(
                f"{name} differs from the trained network by {error:.2g} of the largest logit; "
                f"the limit is {_TOLERANCE}"
            )
