"""A space as it is written, from its layers: the family's, a profile's, a file's and the options'.

Hydra cannot merge these. A list of choices must replace an interval, and a later layer's `stages`
must replace what an earlier one set for a single stage.
"""

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

from nas.config.files import CONF, choices, own_file, read_yaml
from nas.config.groups import bundled
from nas.config.options import check_name, parse_value
from nas.errors import UserError
from search_spaces.families.own import anchored, is_own
from search_spaces.knobs import GROUPS
from search_spaces.space import parts_named, ungrouped

Written = dict[str, Any]

DEFAULT_SPACE = "inception_mobile"


def written_space(
    choice: str | None,
    init: str,
    from_profile: Written | None,
    folder: str | None,
    *,
    is_sized: bool,
) -> Written:
    """`choice` is the value of `space=`. From ImageNet, it has other ranges than from scratch.

    `is_sized` says that the user has set `data.size`, which then is the only resolution.
    """
    names = "|".join(choices("space"))
    if choice is None:
        raise UserError(f"name a space: +space={names}|FILE.yaml")
    own: Written = {}
    if file := own_file("space", choice, folder):
        own = read_yaml(file, "space")
        family = own.pop("family", None)
        if not is_own(family) and family not in choices("space"):
            raise UserError(f"{file} needs a line `family: {names}|FILE.py:FUNCTION`")
        choice = anchored(family, file.parent)
    space: Written = {"family": choice}
    if init == "pretrained" and choice in (ranges := _from_imagenet()):
        space = _over(space, ranges[choice])
        if is_sized:
            space["stem"]["resolution"] = 1.0
    elif not is_own(choice):
        space = _over(space, bundled("space", choice)["space"])
    return _over(_over(space, from_profile or {}), own)


def _from_imagenet() -> dict[str, Written]:
    return read_yaml(CONF / "space" / "_pretrained.yaml", "space")


def changed_space(space: Written, options: Mapping[str, str]) -> Written:
    """With the command line's `space.*` options."""
    if "space.family" in options:
        raise UserError("space.family follows from +space=; name the other space there")
    space = deepcopy(space)
    # Groups of parts come first, so that a single part can differ from its group.
    for name in sorted(options, key=lambda name: name.split(".")[1] not in GROUPS):
        _, group, *path = name.split(".")
        for part in parts_named(space, group) if path else [group]:
            _set(space, [part, *path], parse_value(name, options[name]))
    return space


def _set(space: Written, path: list[str], value: Any) -> None:
    name, (part, *rest) = ".".join(["space", *path]), path
    if not rest and isinstance(space.get(part), dict):
        members = ", ".join(f"{name}.{knob}" for knob in space[part])
        raise UserError(f"{name} is a group of options: {members}")
    if not rest or not isinstance(knobs := space.setdefault(part, {}), dict):
        space[part] = value  # `Space` says what is wrong with that
    elif len(rest) == 1:
        knobs[rest[0]] = value
    elif isinstance(interval := knobs.get(rest[0]), dict):
        knob = ".".join(["space", part, rest[0]])
        check_name(name, [f"{knob}.{end}" for end in ("low", "high", "log")], groups=())
        interval[rest[1]] = value
    else:
        knob = ".".join(["space", part, rest[0]])
        raise UserError(f"{knob} is not an interval; replace it whole, as {knob}=[1,2]")


def _over(space: Written, layer: Written) -> Written:
    """Each knob that the layer names is replaced whole."""
    changed = dict(space)
    for part, knobs in ungrouped({"family": space["family"]} | deepcopy(layer)).items():
        is_mergeable = isinstance(changed.get(part), dict) and isinstance(knobs, dict)
        changed[part] = changed[part] | knobs if is_mergeable else knobs
    return changed
