"""MixNet-S (Tan and Le, 2019), whose modules have square filters of several sizes."""

from search_spaces.families.blueprint import Family
from search_spaces.families.mobile import (
    MobileModule,
    MobileReduction,
    MobileStage,
    MobileStem,
    Top,
)
from search_spaces.nodes import Conv

_BOTH, _LAST = (2, 2), (1, 2)  # which of a module's two 1x1 are divided into halves


def _mixed(
    n: int,
    widening: float,
    squeezed: float,
    *,
    channels: int | None = None,
    groups: tuple[int, int] = (1, 1),
) -> MobileModule:
    """Equal shares for every odd side from 3 to n. `squeezed` is relative to the module's input."""
    return MobileModule(
        widening=widening,
        channels=channels,
        large=1.0,
        n=n,
        between=tuple(range(5, n, 2)),
        activation="silu",
        gate=True,
        squeeze=squeezed / widening,
        groups=groups,
    )


MIXNET_S = Family(
    "mixnet_s",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": MobileStem("strided", 16, stride=2, smallest_grid=32),
        "stage_a": MobileStage((MobileModule(widening=1.0),)),
        "reduction_a": MobileReduction(MobileModule(widening=6.0, channels=24, groups=_BOTH)),
        "stage_b": MobileStage((MobileModule(widening=3.0, groups=_BOTH),)),
        "reduction_b": MobileReduction(_mixed(7, 6.0, 0.5, channels=40)),
        "stage_c": MobileStage((_mixed(5, 6.0, 0.5, groups=_BOTH),) * 3),
        "reduction_c": MobileReduction(_mixed(7, 6.0, 0.25, channels=80, groups=_LAST)),
        "stage_d": MobileStage(
            (
                *[_mixed(5, 6.0, 0.25, groups=_LAST)] * 2,
                _mixed(7, 6.0, 0.5, channels=120, groups=_BOTH),
                *[_mixed(9, 3.0, 0.5, groups=_BOTH)] * 2,
            )
        ),
        "reduction_d": MobileReduction(_mixed(11, 6.0, 0.5, channels=200)),
        "stage_e": MobileStage((_mixed(9, 6.0, 0.5, groups=_LAST),) * 2),
        "top": Top((Conv(1536),)),
    },
)
