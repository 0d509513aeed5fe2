"""Asking an Optuna sampler for the next candidate."""

import random
from typing import Any

from optuna import Study, samplers
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from nas.study.candidates import TARGET, Candidates
from nas.study.cost_aware import CostAwareSampler
from search_spaces.ranges import Choice, Range
from search_spaces.space import Point

_REDRAWS = 20
_OPTUNA_SAMPLERS: dict[str, Any] = {
    "random": samplers.RandomSampler,
    "tpe": samplers.TPESampler,
    "nsga2": samplers.NSGAIISampler,
    "gp": samplers.GPSampler,
}


def distributions(candidates: Candidates) -> dict[str, BaseDistribution]:
    return {name: _distribution(values) for name, values in candidates.ranges.items()}


def make_sampler(name: str, candidates: Candidates, seed: str) -> samplers.BaseSampler:
    number = random.Random(seed).getrandbits(32)
    if name in _OPTUNA_SAMPLERS:
        sampler: samplers.BaseSampler = _OPTUNA_SAMPLERS[name](seed=number)
        return sampler
    return CostAwareSampler(
        distributions(candidates),
        lambda point: float(point[TARGET]),
        cost_range=candidates.cost_range,
        accept=lambda point: candidates.realize(point) is not None,
        seed=number,
    )


def suggest(study: Study, trial: FrozenTrial, candidates: Candidates) -> Point | None:
    """The sampler's first suggestion that gives a new network, or None if it finds none.

    The sampler is asked directly, because through the trial it could be asked only once, and
    every refused suggestion would count as a trial.
    """
    sampler, refused = study.sampler, []
    for _ in range(_REDRAWS):
        joint_space = sampler.infer_relative_search_space(study, trial)
        joint = sampler.sample_relative(study, trial, joint_space)
        point = {
            name: joint[name]
            if name in joint
            else sampler.sample_independent(study, trial, name, distribution)
            for name, distribution in distributions(candidates).items()
        }
        if candidates.realize(point) is not None:
            return point
        if point in refused:
            break
        refused.append(point)
    return None


def _distribution(values: Range) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(values.values)
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
