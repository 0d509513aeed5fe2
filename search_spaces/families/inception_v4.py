"""Inception-v4 (Szegedy et al., 2017)."""

from search_spaces.families.blueprint import Family, conv, parallel, valid
from search_spaces.families.dense import DOWN, Bank, Filter, Module, Modules, Reduction, Stem
from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Pool

AVERAGE = Pool("average", count_padding=False)

_STEM = (
    valid(32, 2),
    valid(32),
    conv(64, 3),
    parallel([DOWN], [valid(96, 2)]),
    parallel([conv(64), valid(96)], [conv(64), conv(64, 1, 7), conv(64, 7, 1), valid(96)]),
    parallel([valid(192, 2)], [DOWN]),
)
_MODULE_A: Module = (
    (conv(96),),
    (conv(64), conv(96, 3)),
    (conv(64), Filter(96, 96)),
    (AVERAGE, conv(96)),
)
_MODULE_B: Module = (
    (conv(384),),
    (conv(192), Filter(224, 256)),
    (conv(192), Filter(192, 224, tall=True), Filter(224, 256, tall=True)),
    (AVERAGE, conv(128)),
)
_MODULE_C: Module = (
    (conv(256),),
    (conv(384), Bank(256)),
    (conv(384), Filter(448, 512, tall=True), Bank(256)),
    (AVERAGE, conv(256)),
)

INCEPTION_V4 = Family(
    "inception_v4",
    size=299,
    parts={
        "stem": Stem(_STEM),
        "stage_a": Modules((_MODULE_A,), StageKnobs(4, "3x3")),
        "reduction_a": Reduction(((valid(384, 2),), (conv(192), conv(224, 3), valid(256, 2)))),
        "stage_b": Modules((_MODULE_B,), StageKnobs(7, "asymmetric", n=7)),
        "reduction_b": Reduction(
            (
                (conv(192), valid(192, 2)),
                (conv(256), conv(256, 1, 7), conv(320, 7, 1), valid(320, 2)),
            )
        ),
        "stage_c": Modules((_MODULE_C,), StageKnobs(3, "asymmetric", n=3, bank=True)),
    },
)
