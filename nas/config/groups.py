"""Having Hydra compose the config groups, the user's own files and the command line's values."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import lru_cache
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_dir
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from nas.config.files import CONF, choices, own_file, read_yaml
from nas.config.options import check_name, dotted, option_types, set_option
from nas.config.settings import COMMANDS
from nas.errors import UserError, users_fault

Config = dict[str, Any]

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
_SECTIONS = {"augment": "data", "profile": "_global_", "init": "_global_"}
"""Where a group's options go, unless that is the section of its own name."""
_OWN, _VALUES = "_own", "inception_nas_values"  # names in Hydra's store


def compose_groups(
    groups: Mapping[str, str], values: Mapping[str, Any], folder: str | None = None
) -> Config:
    """The defaults, under the chosen groups, under these options' values.

    `folder` is the `--config-dir`. The result's `space` has only what a profile changes.
    """
    if folder and not Path(folder).expanduser().is_dir():
        raise UserError(f"--config-dir {folder} is not a folder")
    files = {group: own_file(group, choice, folder) for group, choice in groups.items()}
    chosen = [f"{group}={groups[group]}" for group, file in files.items() if file is None]
    # A file changes what would have been chosen without it, which may follow from another group.
    usual = (
        _hydra("options", chosen, folder, with_choices=True).hydra.runtime.choices
        if any(files.values())
        else {}
    )
    for group, file in files.items():
        if file is not None:
            chosen.append(f"{group}={_register(group, file, usual[group])}")
    nested: Config = {}
    for name, value in values.items():
        set_option(nested, name, value)
    with _as_users_fault():
        ConfigStore.instance().store(_VALUES, nested, group=_VALUES, package="_global_")
        return _plain(_hydra("options", [*chosen, f"+{_VALUES}={_VALUES}"], folder))


def compose_one(group: str, choice: str, folder: str | None = None) -> Config:
    """What one choice of a group sets by itself."""
    file = own_file(group, choice, folder)
    if group == "init":
        return {"init": choice}  # its file chooses among other groups, which are not here
    if file is None:
        return deepcopy(bundled(group, choice))
    return _plain(_hydra(f"{group}/{_register(group, file, None)}", [], folder))


@lru_cache(maxsize=64)
def bundled(group: str, choice: str) -> Config:
    """Shared between callers, so copy it before changing it."""
    return _plain(_hydra(f"{group}/{choice}", [], None))


def _register(group: str, file: Path, usual: str | None) -> str:
    """Make a user's file a choice of its group, over `usual` unless it has its own `defaults`."""
    if group == "init":
        raise UserError(
            f"init= takes {' or '.join(choices(group))}; put other defaults in a profile"
        )
    written, section = read_yaml(file, group), _SECTIONS.get(group, group)
    if b"@package _global_" in file.read_bytes().partition(b"\n")[0]:
        section = "_global_"
    if group == "data" and written.keys() & {"path", "hub"}:
        usual = "folder"
    elif group in ("data", "launcher") and written.get("name") in choices(group):
        usual = written["name"]
    defaults = written.pop("defaults", [usual] if usual else [])
    known = {name: None for kind in COMMANDS.values() for name in option_types(kind)}
    with users_fault(f"{file}: "):
        for name in dotted(written, "" if section == "_global_" else f"{section}."):
            if name != "knobs" and name != "launcher.sbatch":
                check_name(name, known, groups=())
    recipe = (
        written.get("recipe") if section == "_global_" else written if section == "recipe" else None
    )
    if isinstance(recipe, dict) and "images" in recipe:
        recipe.setdefault("epochs", None)
    if not isinstance(defaults, list):
        raise UserError(f"{file}: `defaults` must be a list")
    # What it builds on keeps that group's own section, whichever this file has.
    node = {"defaults": defaults if "_self_" in defaults else [*defaults, "_self_"], **written}
    with _as_users_fault():
        ConfigStore.instance().store(_OWN, node, group=group, package=section)
    return _OWN


def _hydra(
    name: str, overrides: Sequence[str], folder: str | None, *, with_choices: bool = False
) -> DictConfig:
    if folder and name == "options":
        overrides = [
            *overrides,
            f"hydra.searchpath=['file://{Path(folder).expanduser().absolute()}']",
        ]
    # A program that calls `nas.find` may have a Hydra of its own, which is put back afterwards.
    theirs, GlobalHydra.instance().hydra = GlobalHydra.instance().hydra, None
    try:
        with _as_users_fault(), initialize_config_dir(str(CONF), version_base="1.3"):
            return compose(name, list(overrides), return_hydra_config=with_choices)
    finally:
        GlobalHydra.instance().hydra = theirs


def _plain(composed: DictConfig) -> Config:
    with _as_users_fault():
        config: Any = OmegaConf.to_container(composed, resolve=True)
    return dict(config)


@contextmanager
def _as_users_fault() -> Iterator[None]:
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        lines = str(error).partition("\n\n")[0].partition("    full_key")[0].split()
        raise UserError(f"cannot compose the options: {' '.join(lines)}") from None
