"""What `arch=` names: a family with its `knobs.*`, a shipped network, a file, or an export."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from nas.config.settings import BudgetSettings
from nas.errors import UserError, some, users_fault
from search_spaces import Architecture, Budget, Head, Task, cost, reference
from search_spaces.assembly import assemble, within_parent
from search_spaces.baselines import single_network
from search_spaces.budget import NARROWEST, fit_width, format_amount
from search_spaces.families import FAMILIES
from search_spaces.fronts import FOUND
from search_spaces.knobs import PRETRAINED
from search_spaces.rewriting import at_width, trim, without_norm


class Source:
    """A network that can still be adapted to a task and a budget."""

    def __init__(self, arch: str, knobs: dict[str, Any]) -> None:
        self._arch, self.name = arch, arch
        self.stored: Architecture | None = None
        if arch in FAMILIES:
            with users_fault():
                self._space = single_network(arch, knobs)
            self.task = Task(self._space.family.size, 3, 1000)
            return
        path = FOUND.get(arch) or Path(arch).expanduser()
        self.stored = _read(path)
        if knobs:
            raise UserError("knobs.* change a hand-designed network, not one from a file")
        self.name = path.absolute().parent.name if path.stem == "architecture" else path.stem
        self.task = Task(self.stored.size, self.stored.channels, self.stored.head.classes)

    def realize(self, task: Task, budget: BudgetSettings) -> Architecture:
        """As it is, or at the largest width within the budget if there is one."""
        if task.pretrained and (self.stored.parent if self.stored else self.name) not in PRETRAINED:
            raise UserError(
                f"{self._arch} has no pretrained weights; init=pretrained takes "
                f"{', '.join(PRETRAINED)}, and networks that were cut from those"
            )
        with users_fault(f"arch={self._arch} does not work at {task.size} px: "):
            whole = self._at(task, 1)
            price = cost(whole)
        if self.stored is None:
            self._refuse_idle_knobs(task, whole)
        if budget.flops == "auto" and budget.params is None:
            return whole
        limit = (
            Budget(10**18, budget.params) if budget.flops == "auto" else named_budget(budget, task)
        )
        if limit.flops == price.flops and limit.allows(price):
            return whole
        if (fitted := fit_width(lambda width: trim(self._at(task, width)), limit)) is None:
            flops, params = map(format_amount, cost(trim(self._at(task, NARROWEST))))
            raise UserError(
                f"the budget is out of reach: at its narrowest, {self.name} has {flops} FLOPs "
                f"and {params} parameters at {task.size} px"
            )
        return fitted

    def _at(self, task: Task, width: float) -> Architecture:
        if self.stored is None:
            return assemble(self._space.knobs({}, task), task, width)
        tree = replace(self.stored, size=task.size, channels=task.channels, head=Head(task.classes))
        tree = tree if task.batch_norm else without_norm(tree)
        tree = tree if width == 1 else at_width(tree, width)
        if tree.resize:
            tree = replace(tree, resize=round(tree.resize * task.size / self.stored.size))
        return within_parent(tree) if task.pretrained else replace(tree, parent="")

    def _refuse_idle_knobs(self, task: Task, whole: Architecture) -> None:
        """Changing only `n` where no filter is asymmetric would silently give the same network."""
        changes = self._space.fixed
        published = single_network(self._arch, {}).knobs({}, task)
        is_changed = self._space.knobs({}, task) != published
        if is_changed and whole == assemble(published, task):
            raise UserError(f"these knobs have no effect on {self.name}: {some(list(changes))}")


def named_budget(budget: BudgetSettings, task: Task) -> Budget:
    """The budget, with a network's name replaced by its cost on this task."""
    if isinstance(flops := budget.flops, str):
        tree = reference(flops, **asdict(task))
        flops = cost(trim(tree) if task.pretrained else tree).flops  # no cut can cost more
    return Budget(flops, budget.params)


def _read(path: Path) -> Architecture:
    file = path / "architecture.json" if path.is_dir() else path
    if not file.is_file():
        raise UserError(
            f"arch={path}: give an architecture's JSON file, an export such as RUN/export/best, "
            f"or one of {', '.join([*FAMILIES, *FOUND])}"
        )
    try:
        architecture = Architecture.from_json(file.read_bytes())
        if not architecture.stages:
            raise ValueError("it has no stages; a model of timm's is trained with timm")
        cost(architecture)
    except (ValueError, TypeError, AttributeError) as error:
        raise UserError(f"cannot read the architecture {file}: {error}") from None
    return architecture
