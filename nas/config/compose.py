"""From `name=value` arguments to typed settings. Hydra merges the groups, and the arguments win."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import MISSING, fields, is_dataclass
from typing import Any

from nas.config.groups import GROUPS, Config, compose_groups, compose_one
from nas.config.options import check_name, is_text, option_types, parse_value, set_option
from nas.config.settings import SearchSettings
from nas.config.spaces import DEFAULT_SPACE, changed_space, written_space
from nas.config.validation import validate
from nas.errors import UserError, without_passwords

CONFIG_DIR = "--config-dir"
REMOVED = {
    "recipe.distill": "no parent is fine-tuned to imitate; leave it out",
    "recipe.parent_images": "no parent is fine-tuned; add its length to recipe.images",
}
"""The options that a release had, each with its upgrade step."""


def read_settings[T](
    kind: type[T],
    arguments: Sequence[str],
    stored: Config | None = None,
    *,
    only: Collection[str] | None = None,
    command: str | None = None,
) -> T:
    """The settings of this kind, from the arguments over the defaults, or over a `stored` config.

    `only` limits the options and groups that may be given. `command` is the one to record.
    """
    options, types = split_options(arguments), option_types(kind)
    folder = options.pop(CONFIG_DIR, None)
    if kind is SearchSettings and only is None and options.get("compare", "").lower() == "none":
        del options["compare"]
        options["compare.enabled"] = "false"
    offered = [group for group, option in GROUPS.items() if option in types]
    for name in options:
        if name in REMOVED:
            raise UserError(f"{name} is gone, because {REMOVED[name]}")
        check_name(name, types, offered, only)
    groups = {group: options.pop(group) for group in offered if group in options}
    space = groups.pop("space", None)
    knobs = {name: options.pop(name) for name in list(options) if name.startswith("space.")}
    texts = {name: text for name, text in options.items() if is_text(types.get(name), text)}
    values = {name: parse_value(name, text) for name, text in options.items() if name not in texts}
    if "recipe.images" in values:  # a length replaces the one that a group or a run has set
        values.setdefault("recipe.epochs", None)

    if stored is None:
        if options.keys() & {"data.path", "data.hub"}:
            groups.setdefault("data", "folder")
        if kind is SearchSettings:
            space = space or DEFAULT_SPACE
        else:  # only a search can choose its start
            groups.setdefault("init", "scratch")
        config = compose_groups(groups, values, folder)
        if "space" in offered:
            is_sized = config["data"]["size"] != "auto"
            layers = config["init"], config.get("space"), folder
            config["space"] = written_space(space, *layers, is_sized=is_sized)
    else:
        config = compose_groups({}, {}) | _over(stored, groups, folder)
        texts = values | texts
    for name, value in texts.items():
        set_option(config, name, value)
    if knobs:
        config["space"] = changed_space(config["space"], knobs)
    earlier = shlex.split((stored or {}).get("command_line", ""))[3:]
    name = command or getattr(kind, "command", "")
    config["command_line"] = _command_line(name, [*earlier, *arguments])
    for name, option in types.items():
        if option is str and "." not in name and config.get(name) is None:
            raise UserError(f"{name}= is required; --help lists the options")
    return validate(kind, _picked(kind, config))


def split_options(arguments: Sequence[str]) -> dict[str, str]:
    """Each argument's text by its name. Of two with one name, the later counts."""
    options = {}
    for argument in arguments:
        if not isinstance(argument, str):
            raise UserError(f"give the {type(argument).__name__} as a keyword, such as data=")
        name, _, text = argument.lstrip("+").partition("=")
        if not name or not text or (name.startswith("-") and name != CONFIG_DIR):
            raise UserError(f"expected OPTION=VALUE, not {argument!r}; --help lists the options")
        options[name] = text
    return options


def _over(stored: Config, groups: Mapping[str, str], folder: str | None) -> Config:
    """A stored config with what these groups set."""
    from omegaconf import OmegaConf

    layers = [compose_one(group, choice, folder) for group, choice in groups.items()]
    merged: Any = OmegaConf.to_container(OmegaConf.merge({}, *layers))
    config = {name: dict(v) if isinstance(v, dict) else v for name, v in stored.items()}
    for name, value in merged.items():
        if name == "space":
            continue  # its layers cannot be told apart any more, and it may not change
        is_section = isinstance(value, dict) and name in config
        config[name] = config[name] | value if is_section else value
    return config


def _command_line(command: str, arguments: Sequence[str]) -> str:
    """The command that gives these settings again."""
    last = {argument.lstrip("+").partition("=")[0]: argument for argument in arguments}
    return shlex.join(["python", "-m", f"nas.{command}", *map(without_passwords, last.values())])


def _picked(kind: Any, config: Config) -> Config:
    """The options that this kind has. Those that are left out have a default in their class."""
    picked: Config = {}
    for option in fields(kind):
        if is_dataclass(option.type):
            picked[option.name] = _picked(option.type, config.get(option.name) or {})
        elif option.name in config or option.default is option.default_factory is MISSING:
            picked[option.name] = config.get(option.name)
    return picked
