"""Composing the config groups with Hydra, then applying the command line's values."""

from collections.abc import Iterator, Sequence
from dataclasses import MISSING, fields, is_dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nas.config.settings import INHERITED
from nas.config.validation import validate
from nas.errors import UserError
from search_spaces.families.own import anchored, is_own
from search_spaces.knobs import GROUPS as PART_GROUPS
from search_spaces.space import parts_named, ungrouped

T = TypeVar("T")

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = {
    "space": "space",
    "data": "data.name",
    "augment": "data.flip",
    "recipe": "recipe.optimizer",
    "profile": "recipe.optimizer",
    "launcher": "launcher",
    "init": "init",
}
"""Each config group, and the option that a command must have to take it."""
REMOVED = {
    "recipe.distill": "no parent is fine-tuned to imitate; leave it out",
    "recipe.parent_images": "no parent is fine-tuned; add its length to recipe.images",
}
"""The options that a release had, each with its upgrade step."""
# Sections that take any name. Whoever reads them has better words for what is wrong with one.
_OPEN = ("space.", "knobs.", "launcher.sbatch.")


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def read_settings(kind: type[T], arguments: Sequence[str]) -> T:
    options = dict(map(_split, arguments))
    types = dict(_types(kind))
    offered = [group for group, section in GROUPS.items() if section in types]
    groups = {group: options.pop(group) for group in offered if group in options}
    if "data" in offered and options.keys() & {"data.path", "data.hub"}:
        groups.setdefault("data", "folder")
    own_space = _own_space(groups, options) if "space" in offered else {}

    is_pretrained = groups.get("init") == "pretrained"
    for name in REMOVED.keys() & options.keys():
        raise UserError(f"{name} is gone, because {REMOVED[name]}")

    config = _picked(kind, _compose(groups))
    if "space" in offered:
        if is_pretrained:
            config["space"] = _inheriting_space(groups.get("space", ""))
        config["space"] = _changed(ungrouped(config["space"] or {}), own_space)
    # Groups of parts come first, so that a single part can differ from its group.
    for name in sorted(options, key=lambda name: not PART_GROUPS.keys() & name.split(".")):
        text = options[name]
        # Hydra's grammar refuses accents, commas and brackets, and makes 2024 a number.
        is_text = types.get(name) is str or (types.get(name) == str | None and text != "null")
        for each in _ungrouped_names(name, config):
            _assign(config, each, text if is_text else _parse(name, text), offered)
    for name, value in config.items():
        if value is None and types[name] is str:
            raise UserError(f"{name}= is required; --help lists the options")
    return validate(kind, config)


def read_yaml(path: Path, what: str) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            written = OmegaConf.to_container(OmegaConf.load(file))
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"cannot read the {what} {path}: {' '.join(str(error).split())}") from None
    if not isinstance(written, dict):
        raise UserError(f"the {what} {path} must have lines of the form `name: value`")
    return {str(name): value for name, value in written.items()}


def _compose(groups: dict[str, str]) -> dict[str, Any]:
    for group, name in groups.items():
        if name not in choices(group):
            own = {"data": "; for your own images, use data.path=DIR", "space": ", or FILE.yaml"}
            known = ", ".join(choices(group)) + own.get(group, "")
            raise UserError(f"unknown {group} {name!r}; the choices are {known}")
    with initialize_config_dir(str(CONF), version_base="1.3"):
        composed = compose("options", [f"{group}={name}" for group, name in groups.items()])
    config: Any = OmegaConf.to_container(composed, resolve=True)
    return dict(config)


def _types(kind: Any, prefix: str = "") -> Iterator[tuple[str, object]]:
    for option in fields(kind):
        yield prefix + option.name, option.type
        if is_dataclass(option.type):
            yield from _types(option.type, f"{prefix}{option.name}.")


def _picked(kind: Any, config: dict[str, Any]) -> dict[str, Any]:
    """The options that this command has."""
    picked = {}
    for option in fields(kind):
        value = config.get(option.name, None if option.default is MISSING else option.default)
        if option.metadata == INHERITED:
            value = None
        elif is_dataclass(option.type):
            value = _picked(option.type, value or {})
        elif value is None and option.default_factory is not MISSING:
            value = option.default_factory()
        picked[option.name] = value
    return picked


def _own_space(groups: dict[str, str], options: dict[str, str]) -> dict[str, Any]:
    """What a user's file changes. Its family takes its place in `groups`."""
    names = "|".join(choices("space"))
    if "space.family" in options:
        raise UserError("space.family follows from +space=; name the other space there")
    if "space" not in groups:
        raise UserError(f"name a space: +space={names}|FILE.yaml")
    if not groups["space"].lower().endswith((".yaml", ".yml")):
        return {}
    written = read_yaml(path := Path(groups["space"]).expanduser(), "space")
    if is_own(written.get("family")):  # no bundled space lies beneath it
        del groups["space"]
        return written | {"family": anchored(written["family"], path.parent)}
    if written.get("family") not in choices("space"):
        raise UserError(f"{path} needs a line `family: {names}|FILE.py:FUNCTION`")
    groups["space"] = written["family"]
    return ungrouped(written)


def _inheriting_space(family: str) -> dict[str, Any]:
    return {"family": family} | read_yaml(CONF / "space" / "_pretrained.yaml", "space")


def _changed(space: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    for part, knobs in changes.items():
        # A knob is replaced whole: a list cannot be merged into an interval.
        known = space.get(part)
        mergeable = isinstance(known, dict) and isinstance(knobs, dict)
        space[part] = space[part] | knobs if mergeable else knobs
    return space


def _ungrouped_names(name: str, config: dict[str, Any]) -> list[str]:
    match name.split(".", 2):
        case ["space", group, knob] if "space" in config:
            return [f"space.{part}.{knob}" for part in parts_named(config["space"], group)]
    return [name]


def _split(argument: str) -> tuple[str, str]:
    name, _, text = argument.lstrip("+").partition("=")
    if not name or not text or name.startswith("-"):
        raise UserError(f"expected OPTION=VALUE, not {argument!r}; --help lists the options")
    return name, text


def _parse(name: str, text: str) -> Any:
    try:
        override = OverridesParser.create().parse_override(f"value={text}")
    except HydraException:
        override = None
    if override is None or override.is_sweep_override():
        if name.startswith("launcher.sbatch."):
            return text
        raise UserError(f"{name}={text}: write one value, a list as [1,2] or {{low:1,high:2}}")
    return None if text.lower() == "none" else override.value()


def _assign(config: dict[str, Any], name: str, value: Any, groups: list[str]) -> None:
    *parents, last = name.split(".")
    is_open = name.startswith(_OPEN) and parents[0] in config
    section: Any = config
    for depth, parent in enumerate(parents):
        if isinstance(section, dict) and is_open and depth == 1:
            section.setdefault(parent, {})
        section = section.get(parent) if isinstance(section, dict) else None
    if not isinstance(section, dict) or (last not in section and not is_open):
        raise UserError(_unknown(config, name, groups))
    if isinstance(section.get(last), dict) and not (is_open and len(parents) > 1):
        members = ", ".join(f"{name}.{member}" for member in section[last]) or f"{name}.NAME"
        raise UserError(f"{name} is a group of options: {members}")
    section[last] = value


def _unknown(config: dict[str, Any], name: str, groups: list[str]) -> str:
    known = [*groups, *_names(config)]
    parent = name.rpartition(".")[0]
    if parent.startswith("space.") and parent.count(".") == 2 and parent in known:
        return f"{parent} is not an interval; replace it whole, as {parent}=[1,2]"
    if close := get_close_matches(name, known, n=1, cutoff=0.7):
        guess, parent = f" (did you mean {close[0]}?)", close[0].rpartition(".")[0]
    else:
        guess, parent = "", parent if parent in known else ""
    siblings = dict.fromkeys(other for other in known if other.rpartition(".")[0] == parent)
    return f"unknown option {name}{guess}; the choices are {', '.join(siblings or config)}"


def _names(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{key}.")
