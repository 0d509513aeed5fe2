"""What `nas.train arch=EXPORT` keeps of the run that made the export."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from nas.config.compose import CONFIG_DIR, read_settings, split_options
from nas.config.groups import compose_one
from nas.config.settings import TrainSettings
from nas.data.augmentation import Augmentation
from nas.exports.metadata import ARCHITECTURE, METADATA, read_metadata
from nas.run.config import raw_config
from nas.run.images import data_options, run_around

_AUGMENTATION = [option.name for option in fields(Augmentation)]
_SOURCE = ("name", "path", "hub")


def kept_arguments(arguments: Sequence[str]) -> list[str]:
    """The data options and augmentation of `arch`, as arguments, less those that these decide."""
    options = split_options(arguments)
    theirs = _options_behind(Path(options.get("arch", "")).expanduser())
    if not theirs:
        return []
    # A run that goes on keeps what it was started with.
    if "run" in options and (own := raw_config(Path(options["run"]).expanduser())):
        theirs = data_options(own) if own.get("command") == "train" else theirs

    has_own_images = bool(options.keys() & {"data.path", "data.hub"})
    name = theirs.get("name", "folder")
    if "data" in options and (options["data"] != name or name == "folder"):
        return []
    if has_own_images and name != "folder":
        return []
    source = []
    if "name" in theirs and not has_own_images and "data" not in options:
        places = [f"data.{place}={theirs[place]}" for place in ("path", "hub") if theirs.get(place)]
        source = places or [f"data={name}"]

    told = {option.removeprefix("data.") for option in options if option.startswith("data.")}
    if "augment" in options:
        told |= {*_AUGMENTATION}
    if "profile" in options:
        told |= {
            *compose_one("profile", options["profile"], options.get(CONFIG_DIR)).get("data", ())
        }
    otherwise = vars(read_settings(TrainSettings, [*source, *arguments]).data)
    return source + [
        f"data.{option}={_as_typed(value)}"
        for option, value in theirs.items()
        if option not in {*told, *_SOURCE, "size"} and value not in ("auto", otherwise[option])
    ]


def _options_behind(arch: Path) -> dict[str, Any]:
    """An export that has left its run knows its augmentation only."""
    export = arch.parent if arch.name == ARCHITECTURE else arch
    if not arch.name or not arch.exists():
        return {}
    run = run_around(arch)
    options = data_options(raw_config(run) or {}) if run else {}
    if (export / METADATA).is_file():
        options |= read_metadata(export).augmentation or {}
    return options


def _as_typed(value: object) -> str:
    return (
        "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    )
