"""A run's `config.yaml`: what the run was started with, and what may change when it continues."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, fields, is_dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import yaml

from nas.config.groups import Config
from nas.config.settings import Settings
from nas.config.validation import validate
from nas.data.augmentation import Augmentation
from nas.errors import UserError, without_passwords
from nas.files import write_whole
from nas.run.migration import WAS_CUT, is_earlier_union, upgraded_config

FORMAT = 1
PRIVATE = ("command_line", "started_in")
"""What a config has that stays out of W&B."""
_FILE = "config.yaml"
# These say where and how a run goes on, not what it is.
_INCIDENTAL = (
    *(*PRIVATE, WAS_CUT, "run", "id", "device", "workers", "launcher", "wandb", "recipe.epochs"),
    *("checkpoint_minutes", "hang_minutes", "claims", "only", "arch", "knobs", "weights", "report"),
)
# The fingerprint stands for the other data options, so the same images may come from elsewhere.
_DATA = ("fingerprint", "size", "split_seed", *(option.name for option in fields(Augmentation)))
_MAY_RISE = ("search.trials", "search.minutes")


def to_config(settings: Settings, fingerprint: str) -> Config:
    """`fingerprint` is the data set's."""
    config: Config = {"format": FORMAT, "command": settings.command, **asdict(settings)}
    if config.get("storage"):
        config["storage"] = without_passwords(config["storage"])
    return with_values(config, data={"fingerprint": fingerprint})


def with_values(config: Config, **values: Any) -> Config:
    """The config with these values. A dictionary changes only the options that it names."""
    return config | {
        name: config.get(name, {}) | value if isinstance(value, dict) else value
        for name, value in values.items()
    }


def write_config(run: Path, config: Config) -> None:
    write_whole(run / _FILE, yaml.safe_dump(config, sort_keys=False, allow_unicode=True))


def raw_config(run: Path) -> Config | None:
    """As it is in the file, if this folder has one."""
    config = None
    if (run / _FILE).is_file():
        with suppress(yaml.YAMLError, RecursionError):
            config = yaml.safe_load((run / _FILE).read_bytes())
        is_whole = isinstance(config, dict) and {"id", "command_line"} <= config.keys()  # the last
        if not is_whole and (run / "trainings").is_dir():
            raise UserError(
                f"{run / _FILE} is damaged, and cannot be made again; restore it from a copy, or "
                "start in a new folder"
            )
    return config if isinstance(config, dict) else None


def read_config(run: Path, kind: type[Settings]) -> Config | None:
    """The config of the run in this folder, or None if a run may start there.

    Options that did not exist when it was written are filled in.
    """
    config = raw_config(run)
    if config is None or not {"format", "command", "recipe", "data"} <= config.keys():
        if run.is_file() or any(run.glob("[!.]*")):
            raise UserError(f"run={run} exists and is not a run; name a new or empty folder")
        return None
    if config["format"] != FORMAT:
        raise UserError(f"run={run} has format {config['format']}; this release reads {FORMAT}")
    if config["command"] != kind.command:
        raise UserError(f"run={run} belongs to nas.{config['command']}; name a new folder")
    config = upgraded_config(config, kind)
    return config | to_config(validate(kind, config), config["data"]["fingerprint"])


def located[S: Settings](settings: S, name: str) -> S:
    """With a folder, whose name starts with `name` if none was given.

    A run that continues there keeps its automatic values, whatever this machine would choose.
    """
    run = Path(settings.run).expanduser()
    if settings.run == "auto":
        run = new_folder(name)
    settings = replace(settings, run=str(run))
    if (stored := read_config(run, type(settings))) is None:
        return settings
    settings = _as_chosen_before(settings, stored)
    # Refused now, because other checks would take the values that followed from them.
    causes: Config = {"init": settings.init}
    if isinstance(settings.budget.flops, int):
        causes["budget"] = {"flops": settings.budget.flops}
    refuse_changes(run, stored, with_values(stored, **causes))
    return settings


def new_folder(name: str) -> Path:
    """One in `runs/` that does not exist yet."""
    first = run = Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")
    number = 1
    while run.exists():
        number += 1
        run = first.with_name(f"{first.name}-{number}")
    return run


def _as_chosen_before[S: Settings](settings: S, stored: Config) -> S:
    chosen: Config = {}
    for name, value in vars(settings).items():
        if name in _INCIDENTAL:
            continue
        if is_dataclass(value):
            chosen[name] = _as_chosen_before(value, stored[name])  # type: ignore[type-var]
        # A null follows from another option (no trial count, given minutes), so it is not kept.
        elif value == "auto" and stored[name] is not None:
            chosen[name] = stored[name]
    if "space" in vars(settings) and is_earlier_union(stored["space"], vars(settings)["space"]):
        chosen["space"] = stored["space"]
    return replace(settings, **chosen)


def refuse_changes(run: Path, stored: Config, config: Config) -> None:
    if changes := list(_differences(_essence(stored), _essence(config))):
        raise UserError(
            f"run={run} was started with other settings ({'; '.join(changes[:5])}); "
            "name a new folder"
        )


def is_extended(stored: Config, config: Config) -> bool:
    return bool(stored.get("search") != config.get("search"))


def storage_url(config: Config) -> str | None:
    """Without the password that was hidden, which may come from the environment instead."""
    return re.sub(r":\*\*\*(?=@)|[?&]\w+=\*\*\*", "", config.get("storage") or "") or None


def _essence(config: Config) -> Config:
    principles = config.get("principles", {"enforce": []})
    return config | {
        "storage": storage_url(config),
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
