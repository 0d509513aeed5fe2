"""A run's `config.yaml`: what the run was started with, and what may change when it continues."""

import re
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from nas.config.migration import WAS_CUT, upgraded
from nas.config.settings import Settings
from nas.config.validation import validate
from nas.errors import UserError, without_passwords
from nas.files import write_whole
from search_spaces.baselines import other_families
from search_spaces.space import UNION, UNION_MOBILE, Space

S = TypeVar("S", bound=Settings)
Config = dict[str, Any]

FORMAT = 1
_FILE = "config.yaml"
# These say where and how a run goes on, not what it is.
_INCIDENTAL = (
    *("run", "id", "command_line", "device", "workers", "launcher", "wandb", "recipe.epochs"),
    *("checkpoint_minutes", "hang_minutes", "claims", "only", "arch", "knobs", "weights"),
    WAS_CUT,
)
# The fingerprint stands for the other data options, so the same images may come from elsewhere.
_DATA = ("fingerprint", "size", "split_seed", "flip", "shift", "crop", "vflip", "rotate", "jitter")
_MAY_RISE = ("search.trials", "search.minutes")


def command_of(settings: Settings) -> str:
    return type(settings).__name__.removesuffix("Settings").lower()


def to_config(settings: Settings, **facts: Any) -> Config:
    config = {"format": FORMAT, "command": command_of(settings), **asdict(settings)}
    if config.get("storage"):
        config["storage"] = without_passwords(config["storage"])
    config["data"]["fingerprint"] = facts.pop("fingerprint")
    return config | facts


def write_config(run: Path, config: Config) -> None:
    write_whole(run / _FILE, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def read_config(run: Path, like: Settings) -> Config | None:
    """The config of the run in this folder, or None if a run may start there.

    Options that did not exist when it was written are filled in.
    """
    config = None
    if (run / _FILE).is_file():
        with suppress(yaml.YAMLError):
            config = yaml.safe_load((run / _FILE).read_bytes())
    if not isinstance(config, dict) or not {"format", "recipe", "data"} <= config.keys():
        if run.is_file() or any(run.glob("[!.]*")):
            raise UserError(f"run={run} exists and is not a run; name a new or empty folder")
        return None
    if config["format"] != FORMAT:
        raise UserError(f"run={run} has format {config['format']}; this release reads {FORMAT}")
    if (command := config.get("command", "search")) != command_of(like):
        raise UserError(f"run={run} belongs to nas.{command}; name a new folder")
    config = upgraded(config, type(like))
    fingerprint = config["data"]["fingerprint"]
    return config | to_config(validate(type(like), config), fingerprint=fingerprint)


def as_chosen_before(settings: S, stored: Config) -> S:
    """A run that continues keeps its automatic values, whatever this machine would choose."""
    chosen: Config = {}
    for name, value in vars(settings).items():
        if name in _INCIDENTAL:
            continue
        if is_dataclass(value):
            chosen[name] = as_chosen_before(value, stored[name])  # type: ignore[type-var]
        # A null follows from another option (no trial count, given minutes), so it is not kept.
        elif value == "auto" and stored[name] is not None:
            chosen[name] = stored[name]
    if "space" in vars(settings) and _is_earlier_union(stored["space"], vars(settings)["space"]):
        chosen["space"] = stored["space"]
    return replace(settings, **chosen)


def _is_earlier_union(stored: Config, space: Config) -> bool:
    """Whether a stored space is this one, but for the mobile modules that joined it in 0.3.0."""
    if not stored["family"] == space["family"] == UNION:
        return False
    old, new = Space.from_dict(stored), deepcopy(space)
    for knobs in new.values():
        if isinstance(knobs, dict) and isinstance(knobs.get("module"), list):
            knobs["module"] = [m for m in knobs["module"] if m != UNION_MOBILE] or knobs["module"]
    return UNION_MOBILE not in other_families(old) and old == Space.from_dict(new)


def refuse_changes(run: Path, stored: Config, config: Config) -> None:
    if changes := list(_differences(_essence(stored), _essence(config))):
        raise UserError(
            f"run={run} was started with other settings ({'; '.join(changes[:5])}); "
            "name a new folder"
        )


def is_extended(stored: Config, config: Config) -> bool:
    return bool(stored.get("search") != config.get("search"))


def _essence(config: Config) -> Config:
    principles = config.get("principles", {"enforce": []})
    # The password may move from the URL into the environment.
    storage = re.sub(r":\*\*\*(?=@)|[?&]\w+=\*\*\*", "", config.get("storage") or "") or None
    return config | {
        "storage": storage,
        "data": {name: config["data"][name] for name in _DATA},
        "principles": {name: principles[name] for name in ("enforce", *principles["enforce"])},
    }


def _differences(old: Any, new: Any, name: str = "") -> Iterator[str]:
    if name in _INCIDENTAL or old in (new, "auto"):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{name}.{key}".lstrip("."))
    elif name == "data.fingerprint":
        yield f"the images, their labels or their splits have changed, from {old} to {new}"
    elif name not in _MAY_RISE or None in (old, new) or new < old:
        yield f"{name} was {old}, now {new}"
