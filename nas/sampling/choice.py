"""The Optuna sampler that `search.sampler` names, unless it names our own."""

import inspect
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import optuna
from optuna import samplers

from nas.errors import UserError

OURS = "default"
_NAMED: dict[str, Callable[..., samplers.BaseSampler]] = {
    "random": samplers.RandomSampler,
    "tpe": samplers.TPESampler,
    "nsga2": partial(samplers.NSGAIISampler, population_size=16),  # 50 would outlast a search
    "gp": samplers.GPSampler,
}


def optuna_sampler(choice: str | Mapping[str, Any], seed: int) -> samplers.BaseSampler:
    """`choice` is a name, or a class's `_target_` with its arguments, which may set the seed."""
    if isinstance(choice, str):
        return _NAMED[choice](seed=seed)
    from hydra.utils import get_class, instantiate

    kind = get_class(choice["_target_"])
    if not issubclass(kind, samplers.BaseSampler):
        raise TypeError("it is not a subclass of optuna.samplers.BaseSampler")
    seeded = {"seed": seed} if "seed" in inspect.signature(kind).parameters else {}
    with warnings.catch_warnings(category=optuna.exceptions.ExperimentalWarning, action="ignore"):
        return instantiate(seeded | dict(choice), _convert_="all")


def check_sampler(choice: str | Mapping[str, Any]) -> None:
    """Refuse a `_target_` that cannot be made, or that cannot serve two objectives."""
    if isinstance(choice, str):
        return
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        sampler = optuna_sampler(choice, seed=0)
        study = optuna.create_study(sampler=sampler, directions=["maximize", "minimize"])
        study.optimize(lambda trial: (trial.suggest_int("flops", 1, 9), 0), n_trials=2)
    except Exception as error:  # a user's class may raise anything
        reason = " ".join(str(error.__cause__ or error).split())
        raise UserError(f"search.sampler._target_={choice['_target_']}: {reason}") from None


def learns_from_pruned_trials(choice: str | Mapping[str, Any]) -> bool:
    """Or needs no trials at all. Of a class that the user brings, this is not known."""
    if isinstance(choice, str):
        return choice in (OURS, "random", "tpe")
    return choice["_target_"].endswith((".RandomSampler", ".QMCSampler", ".TPESampler"))
