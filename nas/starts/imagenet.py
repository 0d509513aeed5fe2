"""Starting from ImageNet weights: the published network, narrowed while it is fine-tuned."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from nas.config.architectures import Template
from nas.config.settings import Settings
from nas.data.augmentation import Augmentation
from nas.errors import UserError, users_fault
from nas.starts.limits import Limits, narrowed, narrowest
from nas.starts.start import HAND_DESIGNED, Baseline, Openings, Reach, Start
from nas.training.job import Design
from nas.training.narrowing.schedule import Widths
from search_spaces import Architecture, Space, Task, cost
from search_spaces.architecture import TIMM
from search_spaces.assembly import RESOLUTION
from search_spaces.baselines import BEST_OF_TIMM
from search_spaces.families import FAMILIES
from search_spaces.families.dense import SMALLEST_UNPADDED
from search_spaces.inheriting import START, inherited
from search_spaces.knobs import PRETRAINED, StemKnobs
from search_spaces.rewriting import trim
from search_spaces.space import Point

_GRID = 32  # sides this far apart all fill a network's grids exactly
# The default side on a CPU, and the smallest allowed.
_DENSE_SIZES, _MOBILE_SIZES = (107, SMALLEST_UNPADDED), (128, 32)
_WIDER_START = 2.3  # times its target, which is about the cost that a start does best from


class ImageNet(Start):
    """`init=pretrained`."""

    origin = "ImageNet weights"
    epochs = 15
    most_images: ClassVar = {"cpu": 100_000, "gpu": 1_000_000}
    trials: ClassVar = {"cpu": 20, "gpu": 60}
    usual_augmentation = Augmentation(crop=0.5, jitter=0.3)
    guessed_augmentation = replace(usual_augmentation, flip=True)
    doubts: ClassVar = {"flip": False, "crop": 1.0, "jitter": 0.0, "vflip": True}
    probe_share = 0.25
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

    def design(self, template: Template, limits: Limits) -> Design:
        if template.family.startswith(TIMM):
            return Design(self._fitted_template(template, limits))
        if template.stored and not limits.is_set:
            flops, params = cost(template.realize(self.task))
            limits = replace(limits, flops=flops, params=params)
        start = template.published(self.task)
        return self._narrowed(template.name, _wide(start, limits), limits, self.widths)

    def default_flops(self, space: Space, limits: Limits) -> int:
        return cost(space.untrimmed(_usual(space), self.task)).flops // 2

    def searchable(self, space: Space, principles: Sequence[str]) -> Space:
        for family in space.stems:
            self.check_network(family)
        with users_fault():
            space.untrimmed(_usual(space), self.task)
        if principles:
            raise UserError(
                "principles.enforce needs init=scratch: from ImageNet weights, a network's shape "
                "is known only once it has trained"
            )
        return space

    def reach(self, space: Space) -> Reach:
        corners = space.extremes(self.task)
        *smallest, largest = (space.architecture(point, self.task) for point in corners)
        flops, params = zip(*(cost(narrowest(start)) for start in smallest), strict=True)
        return Reach(min(flops), cost(largest).flops, min(params))

    def lowest_flops(self, space: Space, point: Point) -> int:
        return cost(narrowest(space.architecture(point, self.task))).flops

    def candidate(self, space: Space, point: Point, limits: Limits) -> Design | None:
        return narrowed(space.architecture(point, self.task), limits, self.widths)

    def openings(self, space: Space, costs: Sequence[float]) -> Openings:
        """Published shapes: what `nas.train` gives, then each other cost, start and resolution."""
        usual, (budget, *lower) = _usual(space), costs

        def flops(point: Point) -> int:
            return cost(space.architecture(point, self.task)).flops

        def suited(point: Point, target: float) -> Point:
            options = _varied(space, point, RESOLUTION)
            return min(options, key=lambda each: abs(math.log(flops(each) / _WIDER_START / target)))

        starts = [suited(point, budget) for point in _varied(space, usual, START)[1:]]
        others = [*starts, *_varied(space, usual, RESOLUTION)[1:]]
        trials = [(budget, usual), *((target, suited(usual, target)) for target in lower)]
        trials += [(budget, point) for point in others if flops(point) > budget]
        return Openings(trials, {k: v for k, v in usual.items() if k not in (START, RESOLUTION)})

    def default_baselines(self, family: str) -> list[str]:
        return [*HAND_DESIGNED, BEST_OF_TIMM]

    def fitted(self, family: str, limits: Limits, *, fill: bool) -> Baseline:
        """At the lowest resolution from which it can fill the limits, or at the next one."""
        _, smallest = _sizes(family)
        sides = range(smallest, max(smallest, self.task.size) + 1, _GRID)
        starts = [inherited(family, self.task, {RESOLUTION: s / self.task.size}) for s in sides]
        over = [trim(start) for start in starts if not limits.allow(trim(start))]
        if not over:
            over = [_wide(inherited(family, self.task, {}), limits)]
        options = {
            design: f"{'narrowed evenly' if design.narrowing else 'as published'}, at {side} px"
            for start in over[:2]
            if (side := start.resize or start.size) and (design := narrowed(start, limits, "even"))
        }
        problem = "" if options else f"at its narrowest it {limits.excess(narrowest(over[0]))}"
        return Baseline(family, "fitted", options, problem)

    def rescalings(
        self, space: Space, limits: Limits, *, fill: bool, like: Design | None = None
    ) -> dict[Design, str]:
        """What `nas.train` gives."""
        design = self.typical(space, limits)
        return {design: f"{space.stems[0]} with {self.widths} widths"} if design else {}

    def typical(self, space: Space, limits: Limits) -> Design | None:
        published = space.untrimmed(_usual(space), self.task)
        return narrowed(_wide(published, limits), limits, self.widths)


def _usual(space: Space) -> Point:
    """The first start at the first resolution, as near to its published shape as the space goes."""
    return {
        name: values.extremes[0] if name in (START, RESOLUTION) else max(values.extremes)
        for name, values in space.free.items()
    }


def _varied(space: Space, point: Point, knob: str) -> list[Point]:
    """The point with each of the knob's values."""
    if knob not in space.free:
        return [point]
    return [{**point, knob: value} for value in space.ranges[knob].extremes]


def _wide(published: Architecture, limits: Limits) -> Architecture:
    """What to narrow. Kernel taps that only see padding are the first saving, and a free one."""
    return published if limits.allow(published) else trim(published)


def _sizes(network: str) -> tuple[int, int]:
    family = FAMILIES.get(network)
    is_dense = family and isinstance(family.parts["stem"].knobs(family.size), StemKnobs)
    return _DENSE_SIZES if is_dense else _MOBILE_SIZES
