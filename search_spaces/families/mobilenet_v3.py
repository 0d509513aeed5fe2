"""MobileNetV3 (Howard et al., 2019), large and small."""

from dataclasses import replace
from functools import partial

from search_spaces.families.blueprint import Family
from search_spaces.families.mobile import (
    MobileModule,
    MobileReduction,
    MobileStage,
    MobileStem,
    Top,
)
from search_spaces.nodes import Activation, Conv, GlobalPool

_STEM = MobileStem("strided", 16, stride=2, smallest_grid=32, activation="hard_swish")


def _module(
    activation: Activation,
    kernel: int,
    inputs: int,
    inner: int,
    outputs: int,
    *,
    squeezed: int | None = None,
) -> MobileModule:
    """From the published widths. `squeezed` is that of its gate, if it has one."""
    return MobileModule(
        widening=inner / inputs,
        channels=None if outputs == inputs else outputs,
        small=1.0 if kernel == 3 else 0.0,
        large=1.0 if kernel == 5 else 0.0,
        activation=activation,
        gate=squeezed is not None,
        squeeze=squeezed / inner if squeezed else 1 / 4,
        hard_gate=True,
    )


_relu, _swish = partial(_module, "relu"), partial(_module, "hard_swish")


def _stage(*modules: MobileModule) -> MobileStage:
    return MobileStage(modules)


def _top(before_pooling: int, after_pooling: int) -> Top:
    before = Conv(before_pooling, activation="hard_swish")
    return Top((before, GlobalPool(), Conv(after_pooling, norm=False, activation="hard_swish")))


MOBILENETV3_LARGE = Family(
    "mobilenetv3_large",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": _STEM,
        "stage_a": _stage(_relu(3, 16, 16, 16)),
        "reduction_a": MobileReduction(_relu(3, 16, 64, 24)),
        "stage_b": _stage(_relu(3, 24, 72, 24)),
        "reduction_b": MobileReduction(_relu(5, 24, 72, 40, squeezed=24)),
        "stage_c": _stage(*[_relu(5, 40, 120, 40, squeezed=32)] * 2),
        "reduction_c": MobileReduction(_swish(3, 40, 240, 80)),
        "stage_d": _stage(
            _swish(3, 80, 200, 80),
            *[_swish(3, 80, 184, 80)] * 2,
            _swish(3, 80, 480, 112, squeezed=120),
            _swish(3, 112, 672, 112, squeezed=168),
        ),
        "reduction_d": MobileReduction(_swish(5, 112, 672, 160, squeezed=168)),
        "stage_e": _stage(*[_swish(5, 160, 960, 160, squeezed=240)] * 2),
        "top": _top(960, 1280),
    },
)

MOBILENETV3_SMALL = Family(
    "mobilenetv3_small",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": _STEM,
        "stage_a": _stage(replace(_relu(3, 16, 16, 16, squeezed=8), stride=2)),
        "reduction_a": MobileReduction(_relu(3, 16, 72, 24)),
        "stage_b": _stage(_relu(3, 24, 88, 24)),
        "reduction_b": MobileReduction(_swish(5, 24, 96, 40, squeezed=24)),
        "stage_c": _stage(
            *[_swish(5, 40, 240, 40, squeezed=64)] * 2,
            _swish(5, 40, 120, 48, squeezed=32),
            _swish(5, 48, 144, 48, squeezed=40),
        ),
        "reduction_c": MobileReduction(_swish(5, 48, 288, 96, squeezed=72)),
        "stage_d": _stage(*[_swish(5, 96, 576, 96, squeezed=144)] * 2),
        "top": _top(576, 1024),
    },
)
