"""Composing the config groups with Hydra, then applying the command line's values."""

from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nas.data.settings import TEXT_OPTIONS
from nas.errors import UserError

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel carries conf/ inside the package; a checkout has it beside the package.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
GROUPS = ("space", "data", "recipe", "profile")
# Taken as typed: Hydra's grammar refuses accents, commas and brackets, and makes 2024 a number.
_TEXT_OPTIONS = ("run", "device", *(f"data.{name}" for name in TEXT_OPTIONS))


def choices(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("[!_]*.yaml"))


def compose_config(arguments: Sequence[str]) -> dict[str, Any]:
    options = dict(map(_split, arguments))
    groups = {group: options.pop(group) for group in GROUPS if group in options}
    if "data.path" in options:
        groups.setdefault("data", "folder")
    if "space.family" in options:
        raise UserError("space.family follows from +space=; name the other space there")
    if "space" not in groups:
        raise UserError(f"name a space: +space={'|'.join(choices('space'))}|FILE.yaml")

    own_space = {}
    if groups["space"].lower().endswith((".yaml", ".yml")):
        own_space = _read_space(Path(groups["space"]).expanduser())
        groups["space"] = own_space["family"]
    for group, name in groups.items():
        if name not in choices(group):
            own = {"data": "; for your own images, use data.path=DIR", "space": ", or FILE.yaml"}
            known = ", ".join(choices(group)) + own.get(group, "")
            raise UserError(f"unknown {group} {name!r}; the choices are {known}")

    with initialize_config_dir(str(CONF), version_base="1.3"):
        composed = compose("search", [f"{group}={name}" for group, name in groups.items()])
    config: Any = OmegaConf.to_container(composed, resolve=True)
    for part, knobs in own_space.items():
        # A knob is replaced whole: a list cannot be merged into an interval.
        known = config["space"].get(part)
        mergeable = isinstance(known, dict) and isinstance(knobs, dict)
        config["space"][part] = known | knobs if mergeable else knobs
    for name, text in options.items():
        _assign(config, name, text if name in _TEXT_OPTIONS else _parse(name, text))
    return dict(config)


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
        raise UserError(f"{name}={text}: write one value, a list as [1,2] or {{low:1,high:2}}")
    return None if text.lower() == "none" else override.value()


def _assign(config: dict[str, Any], name: str, value: Any) -> None:
    *parents, last = name.split(".")
    section: Any = config
    for parent in parents:
        section = section.get(parent) if isinstance(section, dict) else None
    # A space checks its own knobs, and has better words for what is wrong with them.
    in_space = parents[:1] == ["space"]
    if not isinstance(section, dict) or (last not in section and not in_space):
        raise UserError(_unknown(config, name))
    if isinstance(section.get(last), dict) and len(parents) < (2 if in_space else 1):
        members = ", ".join(f"{name}.{member}" for member in section[last])
        raise UserError(f"{name} is a group of options: {members}")
    section[last] = value


def _unknown(config: dict[str, Any], name: str) -> str:
    known = [*GROUPS, *_names(config)]
    parent = name.rpartition(".")[0]
    if parent.startswith("space.") and parent.count(".") == 2 and parent in known:
        return f"{parent} is not an interval; replace it whole, as {parent}=[1,2]"
    if close := get_close_matches(name, known, n=1, cutoff=0.7):
        guess, parent = f" (did you mean {close[0]}?)", close[0].rpartition(".")[0]
    else:
        guess, parent = "", parent if parent in known else ""
    siblings = dict.fromkeys(other for other in known if other.rpartition(".")[0] == parent)
    return f"unknown option {name}{guess}; the choices are {', '.join(siblings or GROUPS)}"


def _names(section: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in section.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _names(value, f"{prefix}{key}.")


def _read_space(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            written = OmegaConf.to_container(OmegaConf.load(file), resolve=True)
    except (OSError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"cannot read the space {path}: {' '.join(str(error).split())}") from None
    if not isinstance(written, dict) or written.get("family") not in choices("space"):
        raise UserError(f"{path} needs a line `family: {'|'.join(choices('space'))}`")
    return {str(part): knobs for part, knobs in written.items()}
