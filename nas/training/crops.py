"""The side at which a network trains on random crops.

Enlarged to the network's resolution, crops show things larger than the whole images that it is
tested on. Left at their mean size they do not (Touvron et al., 2019), and a step takes less time.
"""

import math
from dataclasses import replace
from functools import lru_cache

import torch

from nas.network.timm_models import timm_trunk
from nas.training.job import Job
from search_spaces import AnyArchitecture, TimmModel
from search_spaces.cost import walk
from search_spaces.nodes import GlobalPool

_STEP = 8


def crop_side(job: Job) -> int | None:
    """None if crops are scaled to the images' own side, like any other image."""
    if not job.recipe.small_crops or job.augmentation.crop == 1:
        return None
    return _smallest_side(job.architecture, math.sqrt((1 + job.augmentation.crop) / 2))


@lru_cache(maxsize=8)
def _smallest_side(network: AnyArchitecture, share: float) -> int:
    """The last grid must keep its size: what is learned on a smaller one fails on the true one."""
    side = network.resize or network.size
    smaller = range(_STEP * max(1, round(share * side / _STEP)), side, _STEP)
    grid = _last_grid(network, side)
    return next((each for each in smaller if _last_grid(network, each) == grid), side)


def _last_grid(network: AnyArchitecture, side: int) -> object:
    """Something that is equal for equal grids. None if the network cannot take this side."""
    try:
        if isinstance(network, TimmModel):
            with torch.device("meta"):
                own = network.resize or network.size
                trunk = timm_trunk(network.model, own, network.channels).eval()
                images = torch.empty(1, network.channels, side, side)
                return trunk.forward_features(images).shape  # type: ignore[operator]
        blocks = list(walk(replace(network, resize=side)))
    except ValueError, AssertionError, RuntimeError:
        return None
    pooled = (block.input for block in blocks if isinstance(block.node, GlobalPool))
    return next(pooled, blocks[-1].output)
