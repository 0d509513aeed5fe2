"""Starting from ImageNet weights: the published network, narrowed while it is fine-tuned."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import ClassVar

from nas.config.architectures import Source
from nas.config.settings import Settings
from nas.errors import UserError
from nas.starts.limits import Limits, narrowed, narrowest
from nas.starts.start import Baseline, Openings, Reach, Start
from nas.training.job import Design
from nas.training.narrowing.schedule import Widths
from search_spaces import Architecture, Space, Task, cost, reference
from search_spaces.architecture import TIMM
from search_spaces.assembly import RESOLUTION, WHY_NO_KNOBS, knobs_of
from search_spaces.baselines import resized
from search_spaces.families import FAMILIES
from search_spaces.families.dense import SMALLEST_UNPADDED
from search_spaces.knobs import PRETRAINED, StemKnobs
from search_spaces.rewriting import trim
from search_spaces.space import Point

TIMM_BASELINES = ("resnet50", "resnet18", "mobilenetv3_large_100", "mobilenetv3_small_100")
# The default side on a CPU, and the smallest allowed. Both fill the network's grids exactly.
_DENSE_SIZES, _MOBILE_SIZES = (107, SMALLEST_UNPADDED), (128, 32)


class ImageNet(Start):
    """`init=pretrained`."""

    epochs = 15
    most_images: ClassVar = {"cpu": 100_000, "gpu": 1_000_000}
    widths: Widths

    def __init__(self, task: Task, widths: Widths | None) -> None:
        if widths is None:
            raise UserError("init=pretrained takes widths=learned or widths=even")
        if task.channels not in (1, 3):
            raise UserError(
                f"ImageNet weights cannot take {task.channels} bands; give init=scratch"
            )
        super().__init__(replace(task, pretrained=True), widths)

    @classmethod
    def check_network(cls, network: str) -> None:
        if network not in PRETRAINED and not network.startswith(TIMM):
            raise UserError(
                f"{network} has no pretrained weights; init=pretrained takes "
                f"{', '.join(PRETRAINED)}, and networks that came from those"
            )

    @classmethod
    def check(cls, settings: Settings, network: str) -> None:
        cls.check_network(network)
        _, smallest = _sizes(network)
        if settings.data.size != "auto" and settings.data.size < smallest:
            raise UserError(
                f"with init=pretrained, {network} needs a data.size of {smallest} or more"
            )
        if not settings.recipe.batch_norm:
            raise UserError("init=pretrained cannot do without batch normalization")

    @classmethod
    def size(cls, network: str, hardware: str) -> int:
        if hardware == "cpu":
            return _sizes(network)[0]
        return FAMILIES[network].size if network in FAMILIES else 224

    def design(self, source: Source, limits: Limits) -> Design:
        if source.family.startswith(TIMM):
            return Design(self._fitted_source(source, limits))
        if source.stored and not limits.is_set:
            flops, params = cost(source.realize(self.task))
            limits = replace(limits, flops=flops, params=params)
        start = source.published(self.task)
        return self._narrowed(source.name, _wide(start, limits), limits, self.widths)

    def default_flops(self, space: Space, limits: Limits) -> int:
        return cost(self._published(space.family.name)).flops // 2

    def check_search(self, space: Space, principles: Sequence[str]) -> None:
        if others := sorted(space.ranges.keys() - {RESOLUTION}):
            raise UserError(f"space.{others[0]} cannot be set: {WHY_NO_KNOBS}")
        if principles:
            raise UserError(
                "principles.enforce needs init=scratch: from ImageNet weights, a network's shape "
                "is known only once it has trained"
            )

    def reach(self, space: Space) -> Reach:
        starts = [space.architecture(point, self.task) for point in self._resolutions(space)]
        flops, params = zip(*(cost(narrowest(start)) for start in starts), strict=True)
        return Reach(min(flops), max(cost(start).flops for start in starts), min(params))

    def lowest_flops(self, space: Space, point: Point) -> int:
        return cost(narrowest(space.architecture(point, self.task))).flops

    def candidate(self, space: Space, point: Point, limits: Limits) -> Design | None:
        return narrowed(space.architecture(point, self.task), limits, self.widths)

    def openings(self, space: Space, costs: Sequence[float]) -> Openings:
        """Every cost at the full resolution, and the budget at each other one."""
        first, *others = self._resolutions(space)
        trials = [(flops, first) for flops in costs] + [(costs[0], point) for point in others]
        return Openings(trials, {})

    def default_baselines(self, family: str, limits: Limits) -> list[str]:
        """Also the first of timm's usual choices that fits the budget, or else the cheapest."""
        from nas.network.timm_models import timm_model

        costs = ((name, cost(timm_model(name, self.task))) for name in TIMM_BASELINES)
        fitting = (name for name, price in costs if limits.budget.allows(price))
        timms = TIMM + next(fitting, TIMM_BASELINES[-1])
        return [*super().default_baselines(family, limits), timms]

    def fitted(self, family: str, limits: Limits, *, fill: bool) -> Baseline:
        start = _wide(self._published(family), limits)
        if design := narrowed(start, limits, "even"):
            return Baseline(
                family, "fitted", design, "narrowed evenly" if design.narrowing else "as published"
            )
        return Baseline(
            family, "fitted", None, f"at its narrowest it {limits.excess(narrowest(start))}"
        )

    def at_published_widths(
        self, family: str, limits: Limits, *, is_full_budget: bool
    ) -> list[Baseline]:
        name = f"{family}_resized"
        baselines = [Baseline(name, "resized", None, "no resolution fits")]
        if small := resized(family, self.task, limits.allow):
            baselines = [
                Baseline(name, "resized", Design(small), f"at {small.resize or small.size} px")
            ]
        # At the full budget it is the point of reference, whatever it costs.
        if is_full_budget or limits.allow(self._published(family)):
            unchanged = Design(self._published(family))
            baselines.append(
                Baseline(f"{family}_unchanged", "unchanged", unchanged, "published widths")
            )
        return baselines

    def rescalings(
        self, space: Space, limits: Limits, *, fill: bool, like: Design | None = None
    ) -> dict[Design, str]:
        """What `nas.train` gives."""
        design = self.typical(space, limits)
        return {design: f"{space.family.name} with {self.widths} widths"} if design else {}

    def typical(self, space: Space, limits: Limits) -> Design | None:
        return narrowed(_wide(self._published(space.family.name), limits), limits, self.widths)

    def _published(self, family: str) -> Architecture:
        return reference(family, **asdict(self.task))

    def _resolutions(self, space: Space) -> list[Point]:
        """The space's extreme resolutions, the one nearest to the images' own first."""
        usual = space.nearest(knobs_of(space.family, self.task.size))
        shares = space.ranges[RESOLUTION].extremes if usual else ()
        return [usual, *({RESOLUTION: share} for share in shares if share != usual[RESOLUTION])]


def _wide(published: Architecture, limits: Limits) -> Architecture:
    """What to narrow. Kernel taps that only see padding are the first saving, and a free one."""
    return published if limits.allow(published) else trim(published)


def _sizes(network: str) -> tuple[int, int]:
    family = FAMILIES.get(network)
    is_dense = family and isinstance(family.parts["stem"].knobs(family.size), StemKnobs)
    return _DENSE_SIZES if is_dense else _MOBILE_SIZES
