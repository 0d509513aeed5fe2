"""Everything that lets today's code open and continue the runs of release 0.2.0."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nas.config.compose import REMOVED, read_settings
from nas.results.run_folder import EARLIER, PROGRESS, RESULTS, keep_earlier_results
from search_spaces.assembly import RESOLUTION

Config = dict[str, Any]

WAS_CUT = "was_cut"
"""Marks the config of a run whose networks were cut from a fine-tuned parent, as none now are."""
_NEW_DATA_OPTIONS = {"vflip": False, "rotate": 0.0, "jitter": 0.0}


def upgraded(config: Config, kind: type[Any]) -> Config:
    """A stored config as today's code would have written it. `kind` is its settings' class."""
    if "parent_images" not in config["recipe"]:
        return config
    config = config | {
        "widths": None,
        "budget": {"latency_ms": None, "also": []} | config["budget"],
        "data": _NEW_DATA_OPTIONS | config["data"],
    }
    if config.get("init") == "pretrained":
        config |= _as_meant_today(config, kind)
    return config


def _as_meant_today(config: Config, kind: type[Any]) -> Config:
    """What the run's command now asks for, where the defaults of `init=pretrained` have changed."""
    arguments = [each for each in shlex.split(config["command_line"])[3:] if _still_applies(each)]
    if "space" in config:
        arguments.append(f"space={config['space']['family']}")
    today = asdict(read_settings(kind, arguments))
    augmentation = {
        name: today["data"][name] for name in ("flip", "shift", "crop", *_NEW_DATA_OPTIONS)
    }
    changed: Config = {name: today[name] for name in ("recipe", "space", "widths") if name in today}
    if "architecture" in config:
        changed["architecture"] = "auto"
    return changed | {"data": config["data"] | augmentation, WAS_CUT: True}


def _still_applies(argument: str) -> bool:
    name = argument.lstrip("+").partition("=")[0]
    is_knob = name.startswith(("space", "knobs.")) and RESOLUTION not in name
    return name not in REMOVED and not is_knob


def set_aside(run: Path) -> None:
    """Move away the study and the results of a run that was cut, which starts again in place."""
    keep_earlier_results(run)
    aside = run / EARLIER / "cut_from_a_parent"
    aside.mkdir(parents=True, exist_ok=True)
    for name in ("study.log", PROGRESS, "comparisons"):
        if (run / name).exists():
            (run / name).rename(aside / name)
    (run / RESULTS).unlink(missing_ok=True)
