"""What `arch=` names: a family with its `knobs.*`, a timm model, a shipped network, or a file."""

from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nas.config.settings import BudgetSettings
from nas.errors import UserError, some, users_fault
from search_spaces import (
    AnyArchitecture,
    Architecture,
    Budget,
    Head,
    Task,
    TimmModel,
    cost,
    reference,
)
from search_spaces.architecture import TIMM
from search_spaces.assembly import RESOLUTION, assemble, fit_knobs
from search_spaces.baselines import single_network
from search_spaces.budget import NARROWEST, fit_width, format_amount
from search_spaces.families import FAMILIES
from search_spaces.families.own import is_own, short_name
from search_spaces.fronts import FOUND
from search_spaces.rewriting import at_width, trim, without_norm

NO_BUDGET = BudgetSettings("auto", None)


class Template:
    """What `arch=` names: a network that can still be adapted to a task and a budget."""

    def __init__(self, arch: str, knobs: dict[str, Any]) -> None:
        self._arch, self.name = arch, arch
        self.stored: AnyArchitecture | None = None
        self._timm_name = ""
        if arch.startswith(TIMM):
            from nas.network.timm_models import published_task

            if knobs:
                raise UserError("knobs.* change a hand-designed network, not a timm model")
            self._timm_name = arch.removeprefix(TIMM)
            self.name, self.task = f"timm_{self._timm_name}", published_task(self._timm_name)
            return
        if arch in FAMILIES or is_own(arch):
            with users_fault():
                self._space = single_network(arch, knobs)
            self.name = short_name(arch)
            self.task = Task(self._space.family.size, 3, 1000)
            return
        path = FOUND.get(arch) or Path(arch).expanduser()
        self.stored = _read(path)
        if knobs:
            raise UserError("knobs.* change a hand-designed network, not one from a file")
        if isinstance(self.stored, TimmModel):
            self._timm_name = self.stored.model
        self.name = path.absolute().parent.name if path.stem == "architecture" else path.stem
        self.task = Task(self.stored.size, self.stored.channels, self.stored.head.classes)

    @property
    def family(self) -> str:
        """Whose ImageNet weights it would start from: a family's name, or `timm:NAME`."""
        if self._timm_name:
            return TIMM + self._timm_name
        return (self.stored and self.stored.parent) or self._arch

    def published(self, task: Task) -> Architecture:
        """The network that its family's ImageNet weights belong to, at its own resolution."""
        with users_fault(f"arch={self._arch} with init=pretrained: "):
            if self.stored is None:
                return self._at(task, 1)
            part, _, knob = RESOLUTION.partition(".")
            knobs = {part: {knob: (self._resize(task) or task.size) / task.size}}
            return reference(self.family, **asdict(task), knobs=knobs)

    def realize(
        self,
        task: Task,
        budget: BudgetSettings = NO_BUDGET,
        also: Callable[[Architecture], bool] | None = None,
    ) -> AnyArchitecture:
        """As it is, or at the largest width within the budget and `also`, if there is either."""
        if self._timm_name:
            return self._timm_model(task, budget)
        with users_fault(f"arch={self._arch} does not work at {task.size} px: "):
            whole = self._at(task, 1)
            price = cost(whole)
        if self.stored is None:
            self._refuse_idle_knobs(task, whole)
        if budget.flops == "auto" and budget.params is None and also is None:
            return whole
        limit, also = _limit(budget, task), also or (lambda _: True)
        if limit.flops == price.flops and limit.allows(price) and also(whole):
            return whole
        with users_fault():
            fitted = self._fitted(task, limit, also)
        if fitted is None:
            narrowest = cost(trim(self._at(task, NARROWEST)))
            flops, params = map(format_amount, narrowest)
            slow = ", and is over budget.latency_ms" if limit.allows(narrowest) else ""
            raise UserError(
                f"the budget is out of reach: at its narrowest, {self.name} has {flops} FLOPs "
                f"and {params} parameters at {task.size} px{slow}"
            )
        return fitted

    def _fitted(
        self, task: Task, limit: Budget, also: Callable[[Architecture], bool]
    ) -> Architecture | None:
        if self.stored is None:
            return fit_knobs(self._space.knobs({}, task), task, limit, also)
        return fit_width(lambda width: trim(self._at(task, width)), limit, also)

    def _timm_model(self, task: Task, budget: BudgetSettings) -> TimmModel:
        from nas.network.timm_models import timm_model

        name = self._timm_name
        if not task.batch_norm:
            raise UserError(f"recipe.batch_norm=false cannot change timm's {name}")
        model = timm_model(name, task, self._resize(task))
        if not _limit(budget, task).allows(cost(model)):
            flops, params = map(format_amount, cost(model))
            raise UserError(
                f"timm's {name} is over the budget, with {flops} FLOPs and {params} parameters at "
                f"{task.size} px, and cannot be narrowed; raise the budget or lower data.size"
            )
        return model

    def _resize(self, task: Task) -> int | None:
        """A stored network scales the task's images as much as it did its own."""
        if self.stored is None or self.stored.resize is None:
            return None
        return round(self.stored.resize * task.size / self.stored.size)

    def _at(self, task: Task, width: float) -> Architecture:
        if not isinstance(self.stored, Architecture):
            return self._space.untrimmed({}, task, width)
        tree = replace(self.stored, size=task.size, channels=task.channels, head=Head(task.classes))
        tree = tree if task.batch_norm else without_norm(tree)
        tree = tree if width == 1 else at_width(tree, width)
        return replace(tree, resize=self._resize(task), parent="")

    def _refuse_idle_knobs(self, task: Task, whole: Architecture) -> None:
        """Changing only `n` where no filter is asymmetric would silently give the same network."""
        changes = self._space.fixed
        published = single_network(self._arch, {}).knobs({}, task)
        only_absent_parts = bool(changes) and all(k.split(".")[0] not in published for k in changes)
        is_changed = only_absent_parts or self._space.knobs({}, task) != published
        if is_changed and whole == assemble(published, task):
            raise UserError(f"these knobs have no effect on {self.name}: {some(list(changes))}")


def named_budget(budget: BudgetSettings, task: Task) -> Budget:
    """The budget, with a network's name replaced by its cost on this task."""
    if isinstance(flops := budget.flops, str):
        tree = reference(flops, **asdict(task))
        flops = cost(trim(tree) if task.pretrained else tree).flops  # no narrowing costs more
    return Budget(flops, budget.params)


def _limit(budget: BudgetSettings, task: Task) -> Budget:
    return Budget(10**18, budget.params) if budget.flops == "auto" else named_budget(budget, task)


def _read(path: Path) -> AnyArchitecture:
    file = path / "architecture.json" if path.is_dir() else path
    if not file.is_file():
        raise UserError(
            f"arch={path}: give an architecture's JSON file, an export such as RUN/export/best, "
            f"timm:NAME, or one of {', '.join([*FAMILIES, *FOUND])}"
        )
    try:
        architecture = Architecture.from_json(file.read_bytes())
        if isinstance(architecture, Architecture) and not architecture.stages:
            raise ValueError("it has no stages")
        cost(architecture)
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read the architecture {file}: {error}") from None
    return architecture
