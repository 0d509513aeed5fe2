"""What the PNG figures share."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nas.files import staged

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {
    "searched": "#0072b2",
    "rescaled": "#009e73",
    "inception_v1": "#7b5cc4",
    "inception_v2": "#b38600",
    "inception_v3": "#d55e00",
    "inception_v4": "#cc79a7",
    "inception_resnet_v1": "#56b4e9",
    "inception_resnet_v2": "#8c564b",
}


def colour(entrant: str) -> str:
    """That of the family, darker if it is unchanged and paler if it is resized."""
    family, variant = re.findall("^(.*?)(_unchanged|_resized|@.*)?$", entrant, re.DOTALL)[0]
    own = bytes.fromhex(_COLOURS.get(family, "#5f6b7a")[1:])
    toward = {"_unchanged": 0, "_resized": 255}.get(variant)
    return "#" + bytes(v if toward is None else round(0.6 * v + 0.4 * toward) for v in own).hex()


@contextmanager
def drawing(path: Path, inches: tuple[float, float]) -> Iterator["Figure"]:
    """A figure that is saved when the block ends. Users' dollar signs stay text."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield (figure := Figure(inches, layout="constrained"))
        with staged(path) as partial:
            figure.savefig(partial, format="png", dpi=130)
