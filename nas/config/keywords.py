"""The keywords of `nas.find` and `nas.fit`, written as a command's arguments."""

import os
from collections.abc import Iterator, Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from hydra.core.override_parser.types import Quote, QuotedString

from nas.config.compose import CONFIG_DIR
from nas.config.files import choices
from nas.config.groups import GROUPS, compose_groups
from nas.errors import UserError

_SPLITS = ("train", "val", "test")


def as_arguments(keywords: Mapping[str, Any]) -> list[str]:
    """A dictionary stands for a section, and its `name` for the choice of that config group."""
    # These two cannot be null, so None leaves them to their defaults.
    options = {n: v for n, v in keywords.items() if v is not None or n not in ("run", "data")}
    arguments = []
    if folder := options.pop("config_dir", None):
        arguments.append(f"{CONFIG_DIR}={os.fspath(folder)}")
    if "data" in options:
        options["data"] = _data(options["data"], options.get("data.cache"), folder)
    for name, value in options.items():
        arguments += _arguments(name, value)
    return arguments


def _data(data: Any, cache: Any, folder: Any) -> Any:
    """`data` as a group's choice or a section. Images in memory are written to the cache."""
    if isinstance(data, str | os.PathLike):
        return data if _is_data_choice(data, folder) else {"path": data}
    section = dict(data) if isinstance(data, Mapping) else {"train": data}
    if not isinstance(section.get("path", ""), str | os.PathLike):
        section["train"] = section.pop("path")
    if splits := {name: section.pop(name) for name in _SPLITS if name in section}:
        from nas.data.memory import write_images

        cache = section.get("cache") or cache or compose_groups({}, {})["data"]["cache"]
        is_file = isinstance(section.get("classes"), str | os.PathLike | None)
        names = None if is_file else list(section.pop("classes"))
        section = write_images(splits, names, Path(cache).expanduser().absolute()) | section
    return section


def _is_data_choice(data: str | os.PathLike[str], folder: Any) -> bool:
    """Whether it names a built-in set or a file of the group, and so is no path to images."""
    if data in choices("data") or Path(data).suffix.lower() in (".yaml", ".yml"):
        return True
    return bool(folder) and Path(folder, "data", f"{data}.yaml").expanduser().is_file()


def _arguments(name: str, value: Any) -> Iterator[str]:
    is_knob = name.startswith("space.") and name.count(".") == 2  # its dictionary is an interval
    if isinstance(value, Mapping) and not is_knob:
        for key, member in value.items():
            is_choice = name in GROUPS and key == "name"
            yield from _arguments(name if is_choice else f"{name}.{key}", member)
    elif isinstance(value, str | os.PathLike):
        yield f"{name}={os.fspath(value)}"
    else:
        yield f"{name}={_written(name, value)}"


def _written(name: str, value: Any) -> str:
    """In Hydra's grammar."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, Real):
        return str(value)
    if isinstance(value, str | os.PathLike):
        return QuotedString(os.fspath(value), Quote.double).with_quotes()
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{key}:{_written(name, v)}" for key, v in value.items()) + "}"
    if isinstance(value, list | tuple | range):
        return "[" + ",".join(_written(name, member) for member in value) + "]"
    raise UserError(
        f"{name} cannot be a {type(value).__name__}; give text, numbers or lists of them"
    )
