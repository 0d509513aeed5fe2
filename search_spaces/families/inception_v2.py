"""BN-Inception (Ioffe and Szegedy, 2015), as in the ports from Caffe."""

from search_spaces.families.blueprint import Family, conv
from search_spaces.families.dense import CEIL, Filter, Module, Modules, Reduction
from search_spaces.families.inception_v1 import STEM
from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Pool


def _module(point: int, to_short: int, short: int, to_long: int, long: int, pooled: int) -> Module:
    return (
        (conv(point),),
        (conv(to_short), conv(short, 3)),
        (conv(to_long), Filter(long, long)),
        (Pool("average"), conv(pooled)),
    )


def _stage(*modules: Module) -> Modules:
    return Modules(modules, StageKnobs(len(modules), "3x3"))


def _reduction(short: int, to_long: int, long: int) -> Reduction:
    branches = (
        (conv(128), conv(short, 3, stride=2)),
        (conv(to_long), conv(long, 3), conv(long, 3, stride=2)),
    )
    return Reduction(branches, CEIL)


_LAST = (*_module(352, 192, 320, 192, 224, 128)[:3], (Pool("max"), conv(128)))

INCEPTION_V2 = Family(
    "inception_v2",
    size=224,
    norm_epsilon=1e-5,
    parts={
        "stem": STEM,
        "stage_a": _stage(_module(64, 64, 64, 64, 96, 32), _module(64, 64, 96, 64, 96, 64)),
        "reduction_a": _reduction(160, 64, 96),
        "stage_b": _stage(
            _module(224, 64, 96, 96, 128, 128),
            _module(192, 96, 128, 96, 128, 128),
            _module(160, 128, 160, 128, 160, 128),
            _module(96, 128, 192, 160, 192, 128),
        ),
        "reduction_b": _reduction(192, 192, 256),
        "stage_c": _stage(_module(352, 192, 320, 160, 224, 128), _LAST),
    },
)
