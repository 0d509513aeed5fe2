"""InceptionNeXt (Yu et al., 2024), in its smallest size."""

from search_spaces.families.blueprint import Family
from search_spaces.families.mobile import (
    MobileModule,
    MobileStage,
    MobileStem,
    PatchReduction,
    Top,
)
from search_spaces.nodes import Conv, GlobalPool, LayerNorm


def _stage(depth: int, widening: float) -> MobileStage:
    """A quarter of the channels each for nothing, a 3x3, a 1x9 and a 9x1."""
    module = MobileModule(
        widening=widening,
        identity=0.25,
        small=0.25,
        band=0.5,
        n=9,
        bank=True,
        activation="gelu",
        filters_first=True,
    )
    return MobileStage((module,) * depth)


INCEPTION_NEXT_ATTO = Family(
    "inception_next_atto",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": MobileStem("patches", 40, stride=4, smallest_grid=16),
        "stage_a": _stage(2, widening=4.0),
        "reduction_a": PatchReduction(80),
        "stage_b": _stage(2, widening=4.0),
        "reduction_b": PatchReduction(160),
        "stage_c": _stage(6, widening=4.0),
        "reduction_c": PatchReduction(320),
        "stage_d": _stage(2, widening=3.0),
        "top": Top((GlobalPool(), Conv(960, norm=False, activation="gelu"), LayerNorm())),
    },
)
