"""EfficientNet-B0 (Tan and Le, 2019)."""

from search_spaces.families.blueprint import Family
from search_spaces.families.mobile import (
    MobileModule,
    MobileReduction,
    MobileStage,
    MobileStem,
    Top,
)
from search_spaces.nodes import Conv


def _module(kernel: int, channels: int | None = None, widening: float = 6.0) -> MobileModule:
    return MobileModule(
        widening=widening,
        channels=channels,
        small=1.0 if kernel == 3 else 0.0,
        large=1.0 if kernel == 5 else 0.0,
        activation="silu",
        gate=True,
        squeeze=1 / 4 / widening,  # a quarter of the module's input
    )


_SMALL, _LARGE = _module(3), _module(5)

EFFICIENTNET_B0 = Family(
    "efficientnet_b0",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": MobileStem("strided", 32, stride=2, smallest_grid=32, activation="silu"),
        "stage_a": MobileStage((_module(3, 16, widening=1.0),)),
        "reduction_a": MobileReduction(_module(3, 24)),
        "stage_b": MobileStage((_SMALL,)),
        "reduction_b": MobileReduction(_module(5, 40)),
        "stage_c": MobileStage((_LARGE,)),
        "reduction_c": MobileReduction(_module(3, 80)),
        "stage_d": MobileStage((_SMALL, _SMALL, _module(5, 112), _LARGE, _LARGE)),
        "reduction_d": MobileReduction(_module(5, 192)),
        "stage_e": MobileStage((_LARGE, _LARGE, _LARGE, _module(3, 320))),
        "top": Top((Conv(1280, activation="silu"),)),
    },
)
