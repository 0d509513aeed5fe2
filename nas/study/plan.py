"""A search's own settings with every `auto` decided, checked against the data and the space."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

from nas.config.architectures import Template
from nas.config.settings import Sampler, SearchSettings
from nas.errors import UserError, users_fault
from nas.run.setup import Setup, set_up, whole_batches
from nas.run.storage import check_storage
from nas.sampling.choice import check_sampler, learns_from_pruned_trials
from nas.starts.limits import Limits, quick_latency
from nas.starts.start import Baseline, Start
from nas.starts.timm_baseline import best_of_timm
from nas.study.candidates import OCTAVES, Candidates
from nas.study.rungs import Rungs
from nas.tracking.publish import check
from nas.training.job import Design
from search_spaces import Space, TimmModel
from search_spaces.architecture import TIMM
from search_spaces.assembly import RESOLUTION
from search_spaces.baselines import BEST_OF_TIMM
from search_spaces.budget import format_amount, parse_amount
from search_spaces.families import FAMILIES
from search_spaces.principles import Thresholds

TRIALS_PER_WORKER = 4  # with fewer, most trials are drawn before the sampler has seen a result
SHORT_RUNGS = [0.25]  # an eighth ranks networks poorly, and drops most deep winners


@dataclass(frozen=True, kw_only=True)
class Plan:
    """What a search tries, and what it compares its result with."""

    setup: Setup
    space: Space
    principles: Mapping[str, Thresholds]
    """Those that every candidate must follow."""
    trials: int | None
    minutes: float | None
    sampler: Sampler
    rungs: Rungs
    compared: list[int]
    """The budgets in FLOPs at which entrants meet, the search's own first."""
    families: list[str]
    """The baselines that are fitted to each of those: families, and maybe `timm`."""
    at_own_cost: list[Baseline]
    seeds: list[int]
    rates: list[float]
    fill: bool
    is_compared: bool
    why_this_start: str = ""
    """If it was left to us."""

    @property
    def flops(self) -> int:
        return self.compared[0]

    def limits(self, flops: int) -> Limits:
        return replace(self.setup.limits, flops=flops)

    def baselines(self, flops: int) -> list[Baseline]:
        """Those at one of the compared budgets, but for `rescaled`."""
        start, limits, found = self.setup.start, self.limits(flops), []
        for family in self.families:
            found.append(_fitted(family, start, limits, fill=self.fill))
            found += start.unchanged(family, limits) if family in FAMILIES else []
        return found + (self.at_own_cost if flops == self.flops else [])

    def describe_start(self) -> str:
        reason = f", since {self.why_this_start}" if self.why_this_start else ""
        return f"from {self.setup.start.origin}{reason}"

    def candidates(self) -> Candidates:
        # Cached, since a second timing could disagree with the first.
        limits = replace(self.setup.limits, time=cache(quick_latency))
        return Candidates(self.space, self.setup.start, limits, self.principles)

    def typical(self, flops: float) -> Design:
        """A stand-in, for estimates of time, for a candidate of about this cost."""
        limits = Limits(round(flops), self.setup.limits.params)
        if design := self.setup.start.typical(self.space, limits):
            return design
        candidates = self.candidates()
        design = candidates.realize(candidates.check_reachable())
        assert design is not None
        return design

    @property
    def mean_flops(self) -> float:
        """That of candidates, whose costs are spread evenly over the octaves below the budget."""
        return self.flops * (1 - 2**-OCTAVES) / math.log(2**OCTAVES)


def plan_search(settings: SearchSettings) -> Plan:
    """Whatever cannot work is refused here, before the run exists. Call with `located` settings."""
    with users_fault():
        space = Space.from_dict(settings.space)
    search, compare = settings.search, settings.compare
    check(settings.wandb)
    check_storage(settings.storage)
    check_sampler(search.sampler)

    resolution = space.ranges[RESOLUTION].extremes[0] if RESOLUTION in space.ranges else 1
    setup = set_up(settings, space.stems[0], resolution=float(resolution))
    start = setup.start
    space = start.searchable(space, settings.principles.enforce)
    setup = setup.with_flops(
        None if setup.limits.flops else start.default_flops(space, setup.limits)
    )
    workers, compared = len(setup.workplace.devices), _compared(compare.budgets, setup)
    trials, shares, names = search.trials, search.rungs, settings.baselines
    if trials == "auto":
        usual = max(start.trials[setup.hardware], TRIALS_PER_WORKER * workers)
        trials = None if search.minutes else usual
    if shares == "auto":
        # Rungs would leave next to nothing to a sampler that learns from complete trials only.
        shares = SHORT_RUNGS if learns_from_pruned_trials(search.sampler) else []
    if names == "auto":
        names = start.default_baselines(settings.space["family"])
    families = [name for name in (*FAMILIES, BEST_OF_TIMM) if name in names]
    others = sorted({*names} - {*families})
    for family in FAMILIES.keys() & families:
        start.check_network(family)

    plan = Plan(
        setup=setup.recording(
            workers=workers,
            search={"trials": trials, "rungs": shares},
            compare={"budgets": compared},
            baselines=[*families, *others],
        ),
        space=space,
        principles=settings.principles.thresholds(enforced_only=True),
        trials=trials,
        minutes=search.minutes,
        sampler=search.sampler,
        rungs=_rungs(shares, search.keep, compared, setup),
        compared=compared,
        families=families,
        at_own_cost=[_at_own_cost(name, setup) for name in others],
        seeds=setup.fresh_seeds(compare.seeds),
        rates=compare.rates,
        fill=compare.fill,
        is_compared=compare.enabled,
    )
    with users_fault():
        plan.candidates().check_reachable()
    return plan


def _compared(given: Sequence[int] | str, setup: Setup) -> list[int]:
    flops = setup.limits.budget.flops
    if isinstance(given, str):
        return [flops // 2**octave for octave in range(setup.defaults.compared_octaves)]
    lowest = flops / 2**OCTAVES
    for amount in given:
        if not lowest <= amount <= flops:
            raise UserError(
                f"compare.budgets has {format_amount(amount)}, outside the searched range of "
                f"{format_amount(lowest)} to {format_amount(flops)} FLOPs"
            )
    return sorted({flops, *given}, reverse=True)


def _rungs(shares: Sequence[float], keep: float, compared: Sequence[int], setup: Setup) -> Rungs:
    short = {whole_batches(share * setup.images, setup.recipe.batch_size) for share in shares}
    lengths = [*sorted(length for length in short if length < setup.images), setup.images]
    # The best within a compared budget is one of these bands' leaders.
    octaves = (compared[0] / 2**octave for octave in range(OCTAVES))
    edges = sorted({*octaves, *compared}, reverse=True)
    return Rungs(lengths, keep, list(zip([*edges[1:], 0], edges, strict=True)))


def _fitted(family: str, start: Start, limits: Limits, *, fill: bool) -> Baseline:
    if family == BEST_OF_TIMM:
        return best_of_timm(start.task, limits)
    start.check_network(family)
    return start.fitted(family, limits, fill=fill)


def _at_own_cost(name: str, setup: Setup) -> Baseline:
    """`FAMILY@FLOPS`, `timm@FLOPS`, `timm:NAME`, a file or a shipped network."""
    start, (family, _, flops) = setup.start, name.partition("@")
    if family in (*FAMILIES, BEST_OF_TIMM):
        fitted = _fitted(family, start, Limits(parse_amount(flops)), fill=True)
        if not fitted.options:
            raise UserError(f"baselines: {name} is out of reach: {fitted.problem}")
        return fitted._replace(name=name)
    template = Template(name, {})
    if isinstance(template.stored, TimmModel):
        raise UserError(f"baselines: give {name} as {template.family}")
    start.check_network(template.family)
    options = {start.design(template, Limits()): "at its own cost"}
    return Baseline(name, "timm" if name.startswith(TIMM) else "given", options)
