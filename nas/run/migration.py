"""Everything that lets today's code open and continue the runs of release 0.2.0.

The one exception is how that release read and split images, which is in `nas.data.migration`.
"""

import shlex
from copy import deepcopy
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nas.config.compose import REMOVED, read_settings
from nas.run.folder import COMPARISONS, EARLIER, JOURNAL, PROGRESS, RESULTS, keep_earlier_results
from search_spaces.architecture import TIMM
from search_spaces.assembly import RESOLUTION
from search_spaces.baselines import Role, other_families
from search_spaces.families import FAMILIES
from search_spaces.space import UNION, UNION_MOBILE, Space

Json = dict[str, Any]

WAS_CUT = "was_cut"
"""Marks the config of a run whose networks were cut from a fine-tuned parent, as none now are."""
_AUGMENTATION = ("flip", "shift", "crop", "vflip", "rotate", "jitter")


def upgraded_config(config: Json, kind: type[Any]) -> Json:
    """A stored config as today's code would have written it. `kind` is its settings' class.

    Where today's value cannot be known before the run goes on, it is `auto`.
    """
    if "parent_images" not in config["recipe"]:
        return config
    budget = {"latency_ms": None, "also": []} | config["budget"]
    config = {"init": "scratch", "weights": None, "widths": None} | config | {"budget": budget}
    if config["init"] == "scratch":
        return config

    # The defaults of init=pretrained have changed, so its command is read again.
    arguments = list(filter(_still_applies, shlex.split(config["command_line"])[3:]))
    if "space" in config:
        arguments.append(f"space={config['space']['family']}")
    today = asdict(read_settings(kind, arguments))
    config |= {name: today[name] for name in ("recipe", "space", "widths") if name in today}
    if "search" in config:
        config["search"] = config["search"] | {"keep": today["search"]["keep"]}
    config["data"] = config["data"] | {name: today["data"][name] for name in _AUGMENTATION}
    if "architecture" in config:
        config["architecture"] = "auto"
    return config | {WAS_CUT: True}


def _still_applies(argument: str) -> bool:
    name = argument.lstrip("+").partition("=")[0]
    is_knob = name.startswith(("space", "knobs.")) and RESOLUTION not in name
    return name not in REMOVED and not is_knob


def set_aside(run: Path) -> None:
    """Move away the study and the results of a run that was cut, which starts again in place."""
    keep_earlier_results(run)
    aside = run / EARLIER / "cut_from_a_parent"
    aside.mkdir(parents=True, exist_ok=True)
    for name in (JOURNAL, PROGRESS, COMPARISONS):
        if (run / name).exists():
            (run / name).rename(aside / name)
    (run / RESULTS).unlink(missing_ok=True)


def is_earlier_union(stored: Json, space: Json) -> bool:
    """Whether a stored space is this one, but for the mobile modules that have joined the union."""
    if not stored["family"] == space["family"] == UNION:
        return False
    old, new = Space.from_dict(stored), deepcopy(space)
    for knobs in new.values():
        if isinstance(knobs, dict) and isinstance(knobs.get("module"), list):
            knobs["module"] = [m for m in knobs["module"] if m != UNION_MOBILE] or knobs["module"]
    return UNION_MOBILE not in other_families(old) and old == Space.from_dict(new)


def is_earlier_timm_export(folder: Path) -> bool:
    """Whether it has timm's two files only. Those stay, to spare training the model again."""
    return (folder / "config.json").exists() and not (folder / "architecture.json").exists()


def upgraded_results(results: Json) -> Json:
    """Stored results, or a later comparison, with what the rows of a comparison have gained."""
    for row in results.get("comparison", []):
        row.setdefault("role", _role(row["entrant"]))
        row.setdefault("fingerprints", [row["fingerprint"]] * len(row["seeds"]))
    return results


def _role(name: str) -> Role:
    roles: dict[Role, bool] = {
        "searched": name == "searched",
        "rescaled": name == "rescaled",
        "timm": name.startswith(TIMM),
        "fitted": name.partition("@")[0] in FAMILIES,
        "resized": name.endswith("_resized"),
        "unchanged": name.endswith("_unchanged"),
    }
    return next((role for role, applies in roles.items() if applies), "given")
