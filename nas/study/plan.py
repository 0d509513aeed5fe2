"""A search's settings with every `auto` decided, checked against the data and the space."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from nas.config.architectures import Source
from nas.config.settings import SearchSettings
from nas.errors import UserError, users_fault
from nas.results.studies import check_storage
from nas.starts.limits import Limits, quick_latency
from nas.study.candidates import OCTAVES, Candidates
from nas.study.latency import flops_within_latency
from nas.study.rungs import Rungs
from nas.study.setup import Setup, set_up, whole_batches, with_flops
from nas.tracking.publish import check
from nas.training.job import Design
from search_spaces import Budget, Space, TimmModel
from search_spaces.budget import format_amount, parse_amount
from search_spaces.families import FAMILIES
from search_spaces.families.own import short_name
from search_spaces.knobs import PRETRAINED

TRIALS_PER_WORKER = 4  # with fewer, most trials are drawn before the sampler has seen a result
SHORT_RUNGS = [0.25]


@dataclass(frozen=True)
class Plan(Setup[SearchSettings]):
    space: Space

    @staticmethod
    def make(settings: SearchSettings, data_of: Path | None = None) -> Plan:
        with users_fault():
            Space.from_dict(settings.space)  # a mistake is named before the images are read
        check(settings.wandb)
        check_storage(settings.storage)
        family = short_name(settings.space["family"])
        setup = set_up(
            settings, family, settings.space["family"], with_budget=False, data_of=data_of
        )
        # A run that continues may have brought its own.
        space = Space.from_dict(setup.settings.space).at_size(setup.task.size)
        budget, flops = setup.settings.budget, setup.budget.flops
        setup.start.check_search(space, settings.principles.enforce)
        if budget.flops == "auto" and (usual := setup.start.default_flops(space)):
            flops = usual
        elif budget.flops == "auto" and budget.latency_ms:
            flops = flops_within_latency(space, setup.task, budget.latency_ms, budget.params)
        setup = with_flops(setup, flops)
        plan = Plan(
            _decided(setup),
            setup.dataset,
            setup.notes,
            setup.devices,
            setup.start,
            setup.latencies,
            space,
        )
        plan.baselines_at_own_cost  # noqa: B018 (refuses what cannot work, before the run exists)
        with users_fault():
            plan.candidates().check_reachable()
        return plan

    def limits(self, flops: int) -> Limits:
        budget = self.settings.budget
        return Limits(flops, budget.params, budget.latency_ms, self.latencies.of)

    def candidates(self) -> Candidates:
        thresholds = self.settings.principles.thresholds(enforced_only=True)
        # Cached, since a second timing could disagree with the first.
        limits = replace(self.limits(self.budget.flops), time=cache(quick_latency))
        return Candidates(self.space, self.start, limits, thresholds)

    @property
    def trials(self) -> int | None:
        assert self.settings.search.trials != "auto"
        return self.settings.search.trials

    @property
    def compared(self) -> list[Budget]:
        assert self.settings.compare.budgets != "auto"
        return [replace(self.budget, flops=flops) for flops in self.settings.compare.budgets]

    @property
    def comparison_seeds(self) -> list[int]:
        return self.fresh_seeds(self.settings.compare.seeds)

    @cached_property
    def baselines_at_own_cost(self) -> dict[str, Design]:
        """Those that are not fitted to the budget."""
        names = (name for name in self.settings.baselines if name not in FAMILIES)
        return {name: self._at_own_cost(name) for name in names}

    def _at_own_cost(self, name: str) -> Design:
        family, _, flops = name.partition("@")
        limits = Limits()
        if family in FAMILIES:
            fitted = self.start.fitted(
                family, replace(limits, flops=parse_amount(flops)), fill=True
            )
            if fitted.design is None:
                raise UserError(f"baselines: {name} is out of reach: {fitted.note}")
            return fitted.design
        source = Source(name, {})
        if isinstance(source.stored, TimmModel):
            raise UserError(f"baselines: give {name} as {source.family}")
        self.start.check(self.settings, source.family)
        return self.start.design(source, limits)

    @cached_property
    def rungs(self) -> Rungs:
        search, batch = self.settings.search, self.settings.recipe.batch_size
        assert search.rungs != "auto"
        short = {whole_batches(share * self.images, batch) for share in search.rungs}
        lengths = [*sorted(length for length in short if length < self.images), self.images]
        tops = [self.budget.flops / 2**octave for octave in range(OCTAVES)]
        # The best within a compared budget is one of these bands' leaders.
        edges = sorted({*tops, *(budget.flops for budget in self.compared)}, reverse=True)
        return Rungs(lengths, search.keep, list(zip([*edges[1:], 0], edges, strict=True)))

    @property
    def typical_flops(self) -> float:
        """The mean of costs that are spread evenly over the octaves below the budget."""
        return self.budget.flops * (1 - 2**-OCTAVES) / math.log(2**OCTAVES)


def _decided(setup: Setup[SearchSettings]) -> SearchSettings:
    settings, search = setup.settings, setup.settings.search
    if search.trials == "auto":
        enough = max(setup.defaults.trials, TRIALS_PER_WORKER * len(setup.devices))
        search = replace(search, trials=None if search.minutes else enough)
    if search.rungs == "auto":
        # These two learn from complete trials only, and rungs would leave them next to none.
        search = replace(search, rungs=[] if search.sampler in ("gp", "nsga2") else SHORT_RUNGS)
    names = settings.baselines
    if names == "auto":
        limits = Limits(setup.budget.flops, setup.budget.params)
        names = setup.start.default_baselines(settings.space["family"], limits)
    if setup.task.pretrained:
        for name in names:
            if (rival := name.partition("@")[0]) in FAMILIES.keys() - PRETRAINED.keys():
                raise UserError(f"baselines: {rival} has no pretrained weights")
    return replace(
        settings,
        search=search,
        workers=len(setup.devices),
        compare=replace(
            settings.compare, budgets=_compared(setup), fill=settings.compare.fill is not False
        ),
        baselines=[
            *(name for name in FAMILIES if name in names),
            *sorted(set(names) - FAMILIES.keys()),
        ],
    )


def _compared(setup: Setup[SearchSettings]) -> list[int]:
    amounts, flops = setup.settings.compare.budgets, setup.budget.flops
    if amounts == "auto":
        amounts = [flops // 2**octave for octave in range(setup.defaults.compared_octaves)]
    lowest = flops / 2**OCTAVES
    for amount in amounts:
        if not lowest <= amount <= flops:
            raise UserError(
                f"compare.budgets has {format_amount(amount)}, outside the searched range of "
                f"{format_amount(lowest)} to {format_amount(flops)} FLOPs"
            )
    return sorted({flops, *amounts}, reverse=True)
