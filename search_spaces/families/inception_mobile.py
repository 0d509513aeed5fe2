"""A plain network of mobile modules, with as many stages as its images call for."""

import math
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any

from search_spaces.families.blueprint import Family, Part
from search_spaces.families.mobile import (
    MobileModule,
    MobileReduction,
    MobileStage,
    MobileStem,
    WideningTop,
)
from search_spaces.knobs import MOST_STAGES, CountingStemKnobs

_MODULE = MobileModule(widening=3.0, gate=True)
_WIDTHS = (64, 128, 256, 512, 768, 1024)
_FEWEST_AUTOMATIC_STAGES = 3
_LARGEST_LAST_GRID = 7


@dataclass(frozen=True, slots=True)
class _CountingStem(MobileStem):
    """A stem that also decides how many stages follow it."""

    def knobs(self, size: int) -> CountingStemKnobs:
        return CountingStemKnobs(stride=MobileStem.knobs(self, size).stride)


class _OpenEnded(Family):
    """Its networks end after `stem.stages` stages, or else once the grid is small."""

    def parts_in_use(self, stem: Any, size: int) -> list[str]:
        grid = size * stem.resolution / stem.stride
        halvings = math.ceil(math.log2(grid / _LARGEST_LAST_GRID))
        automatic = min(max(_FEWEST_AUTOMATIC_STAGES, 1 + halvings), MOST_STAGES)
        stages = getattr(stem, "stages", None) or automatic  # another family's stem has no count
        return [*list(self.parts)[: 2 * stages], "top"]


def _parts() -> dict[str, Part]:
    stage = MobileStage((_MODULE,), scale=0.3)
    parts: dict[str, Part] = {
        "stem": _CountingStem("pooled", _WIDTHS[0], stride=4, smallest_grid=14),
        "stage_a": stage,
    }
    for index in range(1, MOST_STAGES):
        reduction = MobileReduction(replace(_MODULE, channels=_WIDTHS[index]))
        parts[f"reduction_{ascii_lowercase[index - 1]}"] = reduction
        parts[f"stage_{ascii_lowercase[index]}"] = stage
    return parts | {"top": WideningTop(3)}


INCEPTION_MOBILE = _OpenEnded("inception_mobile", 224, _parts(), norm_epsilon=1e-5)
