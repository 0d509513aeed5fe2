"""A user's own family: a Python function whose arguments are knobs, and which returns nodes."""

import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, make_dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from search_spaces import nodes
from search_spaces.architecture import Architecture, Head, Stage
from search_spaces.cost import cost
from search_spaces.families.blueprint import Family
from search_spaces.knobs import Knobs, OwnKnobs, Section, Task
from search_spaces.nodes import Chain, Conv, Depthwise, Fork, Node, Shares
from search_spaces.rewriting import at_width

PART = "knobs"
"""The one part of such a family, and so the heading of its knobs in a space's YAML."""
_GIVEN = ("size", "width")  # arguments that we fill in, if the function has them
_USUAL_SIZE = 224


@dataclass(frozen=True, kw_only=True)
class OwnFamily(Family):
    """It has no parts that could be built one by one: the function returns the whole network."""

    function: Callable[..., Any]
    defaults: OwnKnobs
    given: tuple[str, ...]

    @property
    def part_names(self) -> list[str]:
        return [PART]

    def knobs(self, part: str, size: int) -> Section:
        return self.defaults

    def architecture(self, knobs: Knobs, task: Task, width: float) -> Architecture:
        """A function without a `width` argument has its channel counts multiplied for it."""
        arguments = {name: value for name, value in asdict(knobs[PART]).items() if name != "module"}
        facts = {"size": task.size, "width": width}
        arguments |= {name: facts[name] for name in self.given}
        try:
            stages = _stages(self.function, tuple(arguments.items()))
            tree = Architecture(task.size, task.channels, stages, Head(task.classes))
            tree = tree if "width" in self.given else at_width(tree, width)
            cost(tree)
        except Exception as error:  # the function may raise anything
            call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
            raise ValueError(
                f"{short_name(self.name)}({call}) fails at {task.size} px and {width:.2g} times "
                f"its width: {_cause(error)}"
            ) from error
        return tree


def is_own(name: object) -> bool:
    """Whether a family's name has the form FILE.py:FUNCTION or MODULE:FUNCTION."""
    return isinstance(name, str) and ":" in name and name.rpartition(":")[2].isidentifier()


def short_name(name: str) -> str:
    """A family's name without the file that it is in."""
    return name.rpartition(":")[2]


def anchored(name: str, folder: Path) -> str:
    """The name with its file's full path, so that it means the same from any folder."""
    source, _, function = name.rpartition(":")
    if not source.endswith(".py"):
        return name
    return f"{(folder / Path(source).expanduser()).resolve()}:{function}"


@cache
def own_family(name: str) -> Family:
    """Runs the file, or imports the module, that `name` points to."""
    source, _, function_name = name.rpartition(":")
    try:
        module = _module(source)
    except Exception as error:  # the file may raise anything
        raise ValueError(f"cannot load the family {name}: {_cause(error)}") from error
    function = getattr(module, function_name, None)
    if not callable(function):
        raise ValueError(f"{source} has no function {function_name}")

    parameters = inspect.signature(function).parameters
    defaults = {knob: p.default for knob, p in parameters.items() if knob not in _GIVEN}
    for knob, default in defaults.items():
        if knob == "module":
            raise ValueError(f"{name}: a knob cannot be called module; rename it")
        if type(default) not in (bool, int, float, str):
            raise ValueError(f"{name}: give {knob} a default that is a number, a string or a bool")
    fields = [(knob, type(default), default) for knob, default in defaults.items()]
    knobs = make_dataclass("Knobs", fields, bases=(OwnKnobs,), frozen=True)
    given = tuple(argument for argument in _GIVEN if argument in parameters)
    return OwnFamily(name, _USUAL_SIZE, {}, function=function, defaults=knobs(), given=given)


def _module(source: str) -> ModuleType:
    if not source.endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser()
    if not path.is_file():
        raise ValueError("there is no such file")
    spec = importlib.util.spec_from_file_location(f"own_family_{path.stem}", path)
    assert spec is not None and spec.loader is not None
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@lru_cache(maxsize=64)  # solving for a width asks for the same knobs again and again
def _stages(
    function: Callable[..., Any], arguments: tuple[tuple[str, Any], ...]
) -> tuple[Stage, ...]:
    returned = function(**dict(arguments))
    parts = returned if isinstance(returned, Mapping) else {"layers": returned}
    stages = tuple(Stage(name, _frozen(blocks)) for name, blocks in parts.items())
    stages = tuple(stage for stage in stages if stage.blocks)
    if not stages:
        raise ValueError("it returns no nodes")
    # An export is read back from this form, so what it would refuse is refused now.
    Architecture.from_json(Architecture(1, 1, stages, Head(1)).to_json())
    return stages


def _frozen(chain: object) -> Chain:
    """The nodes with tuples for lists, and (3, 3) for a kernel of 3."""
    if not isinstance(chain, list | tuple):
        raise ValueError(f"expected a list of nodes, not {chain!r}")
    return tuple(map(_frozen_node, chain))


def _frozen_node(node: object) -> Node:
    if not isinstance(node, Node) or type(node).__module__ != nodes.__name__:
        raise ValueError(f"{type(node).__name__} is not one of the nodes in search_spaces")
    if isinstance(node, Shares):
        node = replace(node, shares=tuple(node.shares))
    if isinstance(node, Fork):
        return node.with_chains([_frozen(chain) for chain in node.chains])
    if isinstance(node, Conv | Depthwise):
        kernel: Any = node.kernel
        return replace(node, kernel=(kernel, kernel) if isinstance(kernel, int) else tuple(kernel))
    return node


def _cause(error: Exception) -> str:
    """The error on one line, with the last place in the user's code that it passed."""
    ours = str(Path(nodes.__file__).parent)
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if not frame.filename.startswith((ours, "<"))]
    theirs = [frame for frame in theirs if frame.filename != importlib.__file__]
    if not theirs:
        return str(error)
    place = f"{Path(theirs[-1].filename).name}, line {theirs[-1].lineno}"
    return f"{type(error).__name__}: {error} ({place})"
