"""Single options: which names a command has, and how their values are written."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import fields, is_dataclass
from difflib import SequenceMatcher
from functools import cache
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from nas.config.files import CONF, read_yaml
from nas.errors import UserError

OPEN = ("space.", "knobs.", "launcher.sbatch.", "search.sampler.")
"""Sections that take any name. Whoever reads them has better words for what is wrong with one."""
_NEAR = 0.75  # the least likeness of two words, one of which is a slip for the other


def option_types(kind: type[Any]) -> dict[str, object]:
    """Every option and section of these settings, by its dotted name."""
    types = dict(_types(kind))
    types.pop("command_line", None)
    if "principles" in types:  # their thresholds are named in conf/ alone
        types |= dict.fromkeys(_thresholds()) | types
    return types


@cache
def _thresholds() -> list[str]:
    return list(dotted(read_yaml(CONF / "principles.yaml", "principles")))


def _types(kind: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    for option in fields(kind):
        yield prefix + option.name, option.type
        if is_dataclass(option.type):
            yield from _types(option.type, f"{prefix}{option.name}.")


def dotted(section: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """All values in nested dictionaries, by names such as `recipe.dropout`."""
    values: dict[str, Any] = {}
    for key, value in section.items():
        if isinstance(value, Mapping) and value:
            values |= dotted(value, f"{prefix}{key}.")
        else:
            values[f"{prefix}{key}"] = value
    return values


def check_name(
    name: str,
    options: Collection[str],
    groups: Collection[str],
    only: Collection[str] | None = None,
) -> None:
    """Refuse what is neither an option nor a config group, or is outside `only`."""
    known = list(dict.fromkeys([*groups, *options]))
    if only is not None:
        groups = [group for group in groups if group in only]
        known = [n for n in known if any(f"{n}.".startswith(f"{each}.") for each in only)]
    if name in groups or any(name.startswith(s) and s[:-1] in known for s in OPEN):
        return
    members = [other for other in known if other.rpartition(".")[0] == name]
    if members or (f"{name}." in OPEN and name in known and name != "search.sampler"):
        raise UserError(f"{name} is a group of options: {', '.join(members) or f'{name}.NAME'}")
    if name in known:
        return
    guess = _near_miss(name, known)
    section = (guess or name).rpartition(".")[0]
    siblings = [other for other in known if other.rpartition(".")[0] == section]
    choices = siblings or dict.fromkeys(other.partition(".")[0] for other in known)
    hint = f" (did you mean {guess}?)" if guess else ""
    raise UserError(f"unknown option {name}{hint}; the choices are {', '.join(choices)}")


def _near_miss(name: str, known: Collection[str]) -> str | None:
    """The option that is a slip of the finger away, or that has this name in another section."""
    words = name.split(".")

    def likeness(other: str) -> float:
        pairs = list(zip(words, other.split("."), strict=False))
        if len(words) != other.count(".") + 1:
            return 0
        return min(SequenceMatcher(None, ours, theirs).ratio() for ours, theirs in pairs)

    nearest = max(known, key=likeness)
    if likeness(nearest) >= _NEAR:
        return nearest
    elsewhere = [other for other in known if other.rpartition(".")[2] == words[-1]]
    return elsewhere[0] if len(elsewhere) == 1 else None


def is_text(option_type: object, text: str) -> bool:
    """Whether the value is taken as typed. Hydra's grammar would refuse accents, commas and
    brackets, and make a number of 2024."""
    return option_type is str or (option_type == str | None and text != "null")


def parse_value(name: str, text: str) -> Any:
    """By Hydra's grammar, in which `none` also stands for null."""
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
    except HydraException:
        override = None
    if override is None or override.is_sweep_override():
        if name.startswith("launcher.sbatch."):
            return text
        raise UserError(
            f"{name}={text}: write one value, a list as [1,2] or {{low:1,high:2}}; "
            "--multirun runs several"
        )
    return None if text.lower() == "none" else override.value()


def sweep_values(text: str) -> list[str]:
    """The values that a text such as `a,b` or `range(3)` stands for under `--multirun`."""
    if set(text).isdisjoint("[{('\""):  # paths stay as they were typed
        return text.split(",")
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
        if override.is_sweep_override():
            return [value.strip("'\"") for value in override.sweep_string_iterator()]
        return [text.strip("'\"")]
    except HydraException:
        return [text]


def set_option(config: dict[str, Any], name: str, value: Any) -> None:
    """Put a value into nested dictionaries, making those on its way."""
    *sections, last = name.split(".")
    for section in sections:
        if not isinstance(config.get(section), dict):
            config[section] = {}
        config = config[section]
    config[last] = value
