"""Starting from random weights: any shape can be built, at one width that fits the budget."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace
from typing import ClassVar

from nas.config.architectures import Template
from nas.config.settings import Settings
from nas.data.augmentation import Augmentation
from nas.errors import UserError
from nas.starts.limits import Limits, quick_latency
from nas.starts.start import HAND_DESIGNED, Baseline, Openings, Reach, Start
from nas.training.job import Design
from nas.training.narrowing.schedule import Widths
from search_spaces import Space, Task, TimmModel, cost, reference
from search_spaces.assembly import fit_knobs, knobs_of
from search_spaces.baselines import SHALLOWEST, Rescaling, other_families, rescalings
from search_spaces.budget import NARROWEST, WIDEST
from search_spaces.families import FAMILIES
from search_spaces.knobs import Knobs
from search_spaces.ranges import Interval
from search_spaces.space import UNION_MOBILE, Point

WIDER_START = 3
"""A network that is narrowed from scratch starts at this many times its budget."""


class Scratch(Start):
    """`init=scratch`."""

    origin = "scratch"
    epochs = 50
    most_images: ClassVar = {"cpu": 40_000, "gpu": 500_000}
    trials: ClassVar = {"cpu": 40, "gpu": 100}
    usual_augmentation = Augmentation()
    guessed_augmentation = Augmentation(flip=True, shift=0.0625)
    doubts: ClassVar = {"flip": False, "shift": 0.0, "vflip": True}
    probe_share = 1.0  # in less, every augmentation seems to do harm

    def __init__(self, task: Task, widths: Widths | None = None) -> None:
        super().__init__(task, widths)
        self._fitted: dict[object, Design | None] = {}

    @classmethod
    def check(cls, settings: Settings, network: str) -> None:
        if settings.weights:
            raise UserError("weights= needs init=pretrained")
        if settings.recipe.freeze_norm:
            raise UserError("recipe.freeze_norm needs init=pretrained")

    def design(self, template: Template, limits: Limits) -> Design:
        if self.widths is None:
            return Design(self._fitted_template(template, limits))
        if not limits.is_set:
            raise UserError(f"widths={self.widths} needs a budget, such as budget.flops=20M")
        start = self._fitted_template(template, limits.times(WIDER_START))
        if isinstance(start, TimmModel):
            raise UserError("a timm model cannot be narrowed; leave widths= out")
        return self._narrowed(template.name, start, limits, self.widths)

    def default_flops(self, space: Space, limits: Limits) -> int | None:
        """With a limit on latency, what that allows a shallow network, which is the fastest."""
        if limits.latency_ms is None:
            return None
        *_, shallowest = rescalings(space, self.task)
        knobs = shallowest.knobs(self.task.size)
        if not (widest := self._fit(knobs, replace(limits, time=quick_latency), fill=False)):
            raise UserError(
                f"budget.latency_ms={limits.latency_ms:g} is out of reach: on this machine even "
                f"{shallowest}, at its narrowest, is slower; raise it, or lower data.size"
            )
        return int(float(f"{widest.flops:.2g}"))

    def searchable(self, space: Space, principles: Sequence[str]) -> Space:
        if self.widths:
            raise UserError("in a search, widths= needs init=pretrained")
        return space.at_size(self.task.size)

    def reach(self, space: Space) -> Reach:
        task = self.task
        return Reach(
            self.lowest_flops(space, space.cheapest(task)),
            cost(space.architecture(space.dearest(task), task, WIDEST)).flops,
            cost(space.architecture(space.cheapest(task, "params"), task, NARROWEST)).params,
        )

    def lowest_flops(self, space: Space, point: Point) -> int:
        return cost(space.architecture(point, self.task, NARROWEST)).flops

    def candidate(self, space: Space, point: Point, limits: Limits) -> Design | None:
        architecture = space.fit(point, self.task, limits.budget)
        if architecture is None or not limits.is_fast_enough(architecture):
            return None
        return Design(architecture)

    def openings(self, space: Space, costs: Sequence[float]) -> Openings:
        """The family's network made shallow, at each stride: most random shapes are far worse."""
        shallow = (option for option in rescalings(space, self.task) if option.depths == SHALLOWEST)
        first, *others = (space.nearest(option.knobs(self.task.size)) for option in shallow)
        if UNION_MOBILE in other_families(space):  # chance would never draw it in every part
            others.append(space.nearest(knobs_of(FAMILIES[UNION_MOBILE], self.task.size)))
        # The cheaper openings keep the sizes only, so that they also try other modules.
        sizes = {k: v for k, v in first.items() if isinstance(space.ranges[k], Interval)}
        budget, *lower = costs
        trials: list[tuple[float, Point]] = [
            (budget, first),
            *((flops, sizes) for flops in lower),
            *((budget, point) for point in others),
        ]
        return Openings(trials, {k: v for k, v in sizes.items() if k.endswith(".depth")})

    def typical(self, space: Space, limits: Limits) -> Design | None:
        """The rescaling of middling depth and stride, or else the first lighter one that fits."""
        options = list(rescalings(space, self.task))
        lighter = options[len(options) // 2 :]
        fitted = (self._fit(option.knobs(self.task.size), limits, False) for option in lighter)
        return next(filter(None, fitted), None)

    def default_baselines(self, family: str) -> list[str]:
        own = {family} & FAMILIES.keys()  # neither the union nor a user's own
        return [*HAND_DESIGNED, *own]

    def fitted(self, family: str, limits: Limits, *, fill: bool) -> Baseline:
        if design := self._fit(knobs_of(FAMILIES[family], self.task.size), limits, fill):
            return Baseline(family, "fitted", {design: "at the largest width that fits"})
        narrowest = reference(family, **asdict(self.task), width=NARROWEST)
        return Baseline(family, "fitted", {}, f"at its narrowest it {limits.excess(narrowest)}")

    def unchanged(self, family: str, limits: Limits) -> list[Baseline]:
        if not limits.allow(published := reference(family, **asdict(self.task))):
            return []
        options = {Design(published): "published widths"}
        return [Baseline(f"{family}_unchanged", "unchanged", options)]

    def rescalings(
        self, space: Space, limits: Limits, *, fill: bool, like: Design | None = None
    ) -> dict[Design, str]:
        """In the union's second round, every other family tries the best depth and stride."""
        options = self._fit_each(rescalings(space, self.task), limits, fill)
        if like is not None:
            others = (options[like]._replace(family=family) for family in other_families(space))
            options = self._fit_each(others, limits, fill) | options
        return {design: str(option) for design, option in options.items()}

    def _fit_each(
        self, options: Iterable[Rescaling], limits: Limits, fill: bool
    ) -> dict[Design, Rescaling]:
        fitted: dict[Design, Rescaling] = {}
        for option in options:
            if design := self._fit(option.knobs(self.task.size), limits, fill):
                fitted.setdefault(design, option)
        return fitted

    def _fit(self, knobs: Knobs, limits: Limits, fill: bool) -> Design | None:
        if (key := (*knobs.items(), limits, fill)) not in self._fitted:
            tree = fit_knobs(knobs, self.task, limits.budget, limits.is_fast_enough, fill=fill)
            self._fitted[key] = Design(tree) if tree else None
        return self._fitted[key]
