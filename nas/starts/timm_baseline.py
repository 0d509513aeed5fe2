"""What a user would pick from timm: its usual small models, each at the resolution that fits."""

from bisect import bisect_left
from functools import cache

from nas.starts.limits import Limits
from nas.starts.start import Baseline
from nas.training.job import Design
from search_spaces import Task, TimmModel
from search_spaces.baselines import BEST_OF_TIMM

SMALLEST_SIDES = {
    "mobilenetv3_large_100": 32,
    "mobilenetv3_small_100": 32,
    "mobilenetv4_conv_small": 32,
    "resnet18": 96,
    "resnet50": 96,
}
"""The models, each with the side below which nobody would take it."""
RATES = (1 / 3, 1, 2)
"""Multiples of the recipe's learning rate, which was tuned on our networks and not on these."""
_LARGEST_SIDE = 288


def best_of_timm(task: Task, limits: Limits) -> Baseline:
    """Each model that fits, at the highest resolution within the limits."""
    options = {}
    for name, smallest in SMALLEST_SIDES.items():
        sides = range(smallest, max(_LARGEST_SIDE, task.size) + 1)
        if not limits.allow(_model(name, task, smallest)):
            continue
        too_dear = bisect_left(sides, True, key=lambda s: not limits.allow(_model(name, task, s)))
        side = sides[too_dear - 1]
        options[Design(_model(name, task, side))] = f"at {side} px"
    problem = "" if options else f"none of timm's usual models fits {limits}"
    return Baseline(BEST_OF_TIMM, "timm", options, problem, RATES)


@cache
def _model(name: str, task: Task, side: int) -> TimmModel:
    from nas.network.timm_models import timm_model

    return timm_model(name, task, side)
