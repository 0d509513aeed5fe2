"""Each entrant's colour, in the figures and the report."""

import re

_COLOURS = {
    "searched": "#0072b2",
    "rescaled": "#009e73",
    "inception_v1": "#7b5cc4",
    "inception_v2": "#b38600",
    "inception_v3": "#d55e00",
    "inception_v4": "#cc79a7",
    "inception_resnet_v1": "#56b4e9",
    "inception_resnet_v2": "#8c564b",
    "timm": "#e69f00",
}


def colour(entrant: str) -> str:
    """That of the family, darker if it is unchanged and paler if it is resized."""
    family, variant = re.findall("^(.*?)(_unchanged|_resized|@.*)?$", entrant, re.DOTALL)[0]
    own = bytes.fromhex(_COLOURS.get(family.partition(":")[0], "#5f6b7a")[1:])
    toward = {"_unchanged": 0, "_resized": 255}.get(variant)
    return "#" + bytes(v if toward is None else round(0.6 * v + 0.4 * toward) for v in own).hex()
