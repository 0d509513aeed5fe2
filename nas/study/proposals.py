"""Where the next candidate comes from: a few fixed openings, then an Optuna sampler."""

import random

from optuna import samplers
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from nas.run.storage import StoredStudy
from nas.sampling.choice import OURS, optuna_sampler
from nas.sampling.cost_aware import BUDGETS, CostAwareSampler
from nas.study.candidates import TARGET, Candidates
from nas.study.plan import Plan
from search_spaces.ranges import Choice, Range
from search_spaces.space import Point

_REDRAWS = 20
_NEAR = 0.6


class Proposer:
    """Opens trials in the study, each with a point that gives a new network."""

    def __init__(self, plan: Plan, stored: StoredStudy, candidates: Candidates) -> None:
        self._stored, self._study, self._candidates = stored, stored.optuna, candidates
        self._compared, start = sorted(plan.compared), plan.setup.start
        self.distributions = {name: _distribution(r) for name, r in candidates.ranges.items()}
        self._seed, self._choice = plan.setup.seed, plan.sampler
        self._users_sampler: samplers.BaseSampler | None = None
        tops = [top for _, top in plan.rungs.bands]
        self._openings, self._favourites = start.openings(plan.space, tops)

        # The sampler aims at no cost that only odd shapes reach, nor at the very edge of the
        # range, which would draw every cheap trial onto that edge.
        whole = (point for flops, point in self._openings if flops == plan.flops)
        lowest = min(start.lowest_flops(plan.space, point) for point in whole)
        low, high = candidates.cost_range
        low = min(max(low, lowest), high)
        self._aims = low * (high / low) ** (1 / BUDGETS), high

    def ask(self) -> tuple[int, Point] | None:
        """A new trial's number and its point, or None if the space has no new network."""
        draw, count = self._candidates.draw, len(self._candidates.tried)
        # Optuna stores no sampler's state. Seeding each trial by itself needs none, so a search
        # that was stopped goes on as if it had not been.
        generator = random.Random(f"{self._seed}/{count}")
        self._study.sampler = self._sampler(generator.getrandbits(32))
        if count < len(self._openings):
            at_most, given = self._openings[count]
            if point := draw(generator, at_most, given) or draw(generator, at_most):
                return self._new_trial().number, point
        # A trial cannot be taken back, so one is asked for only with a candidate in hand.
        spare = draw(generator) or (None if count else self._candidates.check_reachable())
        if spare is None:
            return None
        trial = self._new_trial()
        point = self._suggest(trial) or spare
        return trial.number, self._widened(point) if trial.number % 2 else point

    def _new_trial(self) -> FrozenTrial:
        """The trial that was being drawn when the search stopped, or else a new one."""
        trials = self._study.get_trials(deepcopy=False)
        if not trials or trials[-1].state.is_finished() or "network" in trials[-1].user_attrs:
            self._study.ask()
        return self._study.get_trials(deepcopy=False)[-1]

    def _suggest(self, trial: FrozenTrial) -> Point | None:
        """The sampler's first suggestion that gives a new network, if it finds one.

        The sampler is asked directly, because through the trial it could be asked only once, and
        every refused suggestion would count as a trial.
        """
        sampler, refused = self._study.sampler, []
        is_ours = isinstance(sampler, CostAwareSampler)
        study = self._study if is_ours else self._stored.for_sampler(sampler)
        for _ in range(_REDRAWS):
            joint_space = sampler.infer_relative_search_space(study, trial)
            joint = sampler.sample_relative(study, trial, joint_space)
            point = {
                name: joint[name]
                if name in joint
                else sampler.sample_independent(study, trial, name, distribution)
                for name, distribution in self.distributions.items()
            }
            if self._candidates.realize(point) is not None:
                return point
            if point in refused:
                break
            refused.append(point)
        return None

    def _widened(self, point: Point) -> Point:
        """The same shape filling a compared budget just above it, as the baselines there will.

        Samplers serve the whole front, and so seldom spend all of one budget.
        """
        target = float(point[TARGET])
        budget = next((flops for flops in self._compared if flops >= target), self._compared[-1])
        widened = {**point, TARGET: float(budget)}
        return widened if target > _NEAR * budget and self._candidates.realize(widened) else point

    def _sampler(self, seed: int) -> samplers.BaseSampler:
        if not isinstance(self._choice, str):  # it may keep a state, so it is made only once
            self._users_sampler = self._users_sampler or optuna_sampler(self._choice, seed)
            return self._users_sampler
        if self._choice != OURS:
            return optuna_sampler(self._choice, seed)
        return CostAwareSampler(
            self.distributions,
            lambda point: float(point[TARGET]),
            cost_range=self._aims,
            favourites=self._favourites,
            accept=lambda point: self._candidates.realize(point) is not None,
            seed=seed,
        )


def _distribution(values: Range) -> BaseDistribution:
    if isinstance(values, Choice):
        return CategoricalDistribution(values.values)
    if values.whole:
        return IntDistribution(int(values.low), int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
