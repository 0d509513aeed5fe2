"""Inception-v3 (Szegedy et al., 2016), as released: its first stage has a 5x5 branch."""

from search_spaces.families.blueprint import Family, conv, valid
from search_spaces.families.dense import DOWN, Bank, Filter, Module, Modules, Reduction, Stem
from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Pool

AVERAGE = Pool("average")


def _module_a(pooled: int) -> Module:
    return (
        (conv(64),),
        (conv(48), Filter(64, 64)),
        (conv(64), conv(96, 3), conv(96, 3)),
        (AVERAGE, conv(pooled)),
    )


def _module_b(inner: int) -> Module:
    return (
        (conv(192),),
        (conv(inner), Filter(inner, 192)),
        (conv(inner), Filter(inner, inner, tall=True), Filter(inner, 192, tall=True)),
        (AVERAGE, conv(192)),
    )


_MODULE_C: Module = (
    (conv(320),),
    (conv(384), Bank(384)),
    (conv(448), conv(384, 3), Bank(384)),
    (AVERAGE, conv(192)),
)

INCEPTION_V3 = Family(
    "inception_v3",
    size=299,
    parts={
        "stem": Stem((valid(32, 2), valid(32), conv(64, 3), DOWN, conv(80), valid(192), DOWN)),
        "stage_a": Modules(tuple(map(_module_a, (32, 64, 64))), StageKnobs(3, "5x5")),
        "reduction_a": Reduction(((valid(384, 2),), (conv(64), conv(96, 3), valid(96, 2)))),
        "stage_b": Modules(
            tuple(map(_module_b, (128, 160, 160, 192))), StageKnobs(4, "asymmetric", n=7)
        ),
        "reduction_b": Reduction(
            (
                (conv(192), valid(320, 2)),
                (conv(192), conv(192, 1, 7), conv(192, 7, 1), valid(192, 2)),
            )
        ),
        "stage_c": Modules((_MODULE_C,), StageKnobs(2, "asymmetric", n=3, bank=True)),
    },
)
