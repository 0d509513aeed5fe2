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
    return _COLOURS.get(re.sub("(_unchanged|_resized|@.*)$", "", entrant), "#5f6b7a")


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
