"""GoogLeNet (Szegedy et al., 2015) as torchvision has it: normalized, and 3x3 in place of 5x5."""

from search_spaces.families.blueprint import Family, conv
from search_spaces.families.dense import CEIL, Filter, Module, Modules, Reduction, Stem
from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Pool

STEM = Stem((conv(64, 7, stride=2), CEIL, conv(64), conv(192, 3), CEIL))


def _module(point: int, to_short: int, short: int, to_long: int, long: int, pooled: int) -> Module:
    return (
        (conv(point),),
        (conv(to_short), conv(short, 3)),
        (conv(to_long), Filter(long, long)),
        (Pool("max"), conv(pooled)),
    )


def _stage(*modules: Module) -> Modules:
    return Modules(modules, StageKnobs(len(modules), "one_3x3"))


INCEPTION_V1 = Family(
    "inception_v1",
    size=224,
    parts={
        "stem": STEM,
        "stage_a": _stage(_module(64, 96, 128, 16, 32, 32), _module(128, 128, 192, 32, 96, 64)),
        "reduction_a": Reduction((), CEIL),
        "stage_b": _stage(
            _module(192, 96, 208, 16, 48, 64),
            _module(160, 112, 224, 24, 64, 64),
            _module(128, 128, 256, 24, 64, 64),
            _module(112, 144, 288, 32, 64, 64),
            _module(256, 160, 320, 32, 128, 128),
        ),
        "reduction_b": Reduction((), Pool("max", 2, stride=2, padded=False, ceil=True)),
        "stage_c": _stage(
            _module(256, 160, 320, 32, 128, 128), _module(384, 192, 384, 48, 128, 128)
        ),
    },
)
