"""What every start decides, so that no other code need ask which one it has."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal, NamedTuple

from nas.config.architectures import Template
from nas.config.settings import BudgetSettings, Settings
from nas.data.augmentation import Augmentation
from nas.errors import UserError
from nas.starts.limits import Limits, narrowed, narrowest
from nas.training.job import Design
from nas.training.narrowing.schedule import Widths
from search_spaces import AnyArchitecture, Architecture, Space, Task
from search_spaces.baselines import Role
from search_spaces.space import Point

HAND_DESIGNED = ("inception_v3", "inception_v4")


class Baseline(NamedTuple):
    """A network that a person would get without a search."""

    name: str
    role: Role
    options: dict[Design, str]
    """What it is chosen from, each with how it was made."""
    problem: str = ""
    """Why there are no options."""
    rates: Sequence[float] = (1,)
    """The multiples of the learning rate that it is chosen from."""


class Reach(NamedTuple):
    """The costs between which a space's networks lie."""

    lowest_flops: int
    highest_flops: int
    fewest_params: int


class Openings(NamedTuple):
    """What a search believes before its first result."""

    trials: list[tuple[float, Point]]
    """The first trials: a cost, and the knobs that are not left to chance."""
    favourites: Point
    """The values that the sampler prefers until results show otherwise."""


class Start(ABC):
    """A way to get a network's first weights, with the defaults and baselines that suit it.

    The class answers what is needed to read the images. An instance knows the task.
    """

    origin: ClassVar[str]
    """In words, after "from"."""
    epochs: ClassVar[int]
    """The default length of a training, unless that is more than `most_images`."""
    most_images: ClassVar[dict[str, int]]
    """Like `trials`, on a `cpu` and on a `gpu`."""
    trials: ClassVar[dict[str, int]]
    """The default number in a search."""
    usual_augmentation: ClassVar[Augmentation]
    """For options that are `auto` and that nothing tries out."""
    guessed_augmentation: ClassVar[Augmentation]
    """What a search on the user's images tries first."""
    doubts: ClassVar[dict[str, Any]]
    """The options that it then changes, one at a time, with their other values."""
    probe_share: ClassVar[float]
    """The share of the full length that each of those trainings gets."""

    def __init__(self, task: Task, widths: Widths | None = None) -> None:
        self.task, self.widths = task, widths

    @classmethod
    @abstractmethod
    def check(cls, settings: Settings, network: str) -> None:
        """Refuse options that do not go with this start. `network` is a family or `timm:NAME`."""

    @classmethod  # noqa: B027
    def check_network(cls, network: str) -> None:
        """Refuse a family, or `timm:NAME`, that cannot start this way."""

    @classmethod
    def size(cls, network: str, hardware: str) -> int | Literal["auto"]:
        """The default `data.size`; `auto` leaves it to the images."""
        return "auto"

    @abstractmethod
    def design(self, template: Template, limits: Limits) -> Design:
        """How one named network is trained within these limits."""

    @abstractmethod
    def default_flops(self, space: Space, limits: Limits) -> int | None:
        """A search's default budget, given its other limits. None leaves it to the images' size."""

    @abstractmethod
    def searchable(self, space: Space, principles: Sequence[str]) -> Space:
        """The space as it is searched from here. Knobs or principles that cannot be are refused."""

    @abstractmethod
    def reach(self, space: Space) -> Reach: ...

    @abstractmethod
    def lowest_flops(self, space: Space, point: Point) -> int:
        """Those of the point's network at its narrowest."""

    @abstractmethod
    def candidate(self, space: Space, point: Point, limits: Limits) -> Design | None:
        """The point's network at the limits, if it can be brought within them."""

    @abstractmethod
    def openings(self, space: Space, costs: Sequence[float]) -> Openings:
        """`costs` are the budget, and then lower ones that each need a trial."""

    @abstractmethod
    def typical(self, space: Space, limits: Limits) -> Design | None:
        """A network that takes about as long to train as the space's do at these limits."""

    @abstractmethod
    def default_baselines(self, family: str) -> list[str]:
        """`family` is the searched one."""

    @abstractmethod
    def fitted(self, family: str, limits: Limits, *, fill: bool) -> Baseline:
        """The hand-designed network, brought within the limits by one width for all layers."""

    def unchanged(self, family: str, limits: Limits) -> list[Baseline]:
        """The family at its published widths, where that fits and `fitted` is another network."""
        return []

    @abstractmethod
    def rescalings(
        self, space: Space, limits: Limits, *, fill: bool, like: Design | None = None
    ) -> dict[Design, str]:
        """What `rescaled` is chosen from, each with its description.

        `like` is the best of a first round, and asks for a second round's options.
        """

    def _fitted_template(self, template: Template, limits: Limits) -> AnyArchitecture:
        """At its largest fixed width within the limits."""
        budget = BudgetSettings(limits.flops or "auto", limits.params)
        also = limits.is_fast_enough if limits.latency_ms else None
        architecture = template.realize(self.task, budget, also)
        if not limits.is_fast_enough(architecture):  # a timm model has no other width
            raise UserError(
                f"{template.family} {limits.excess(architecture)}, and cannot be narrowed"
            )
        return architecture

    @staticmethod
    def _narrowed(name: str, start: Architecture, limits: Limits, widths: Widths) -> Design:
        if (design := narrowed(start, limits, widths)) is None:
            raise UserError(
                f"the budget is out of reach: at its narrowest, {name} "
                f"{limits.excess(narrowest(start))} at {start.resize or start.size} px"
            )
        return design
