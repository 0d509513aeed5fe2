"""Inception-ResNet (Szegedy et al., 2017): v1 as in the FaceNet ports, and v2 as released."""

from search_spaces.families.blueprint import Family, conv, parallel, valid
from search_spaces.families.dense import DOWN, Filter, Module, Modules, Reduction, Stem
from search_spaces.knobs import StageKnobs
from search_spaces.nodes import Pool

_OPENING = (valid(32, 2), valid(32), conv(64, 3), DOWN, conv(80), valid(192))


def _stage_a(depth: int, long: Filter) -> Modules:
    module = ((conv(32),), (conv(32), conv(32, 3)), (conv(32), long), ())
    return Modules((module,), StageKnobs(depth, "3x3", residual=True, scale=0.17))


def _two_branches(point: int, bottleneck: int, short: Filter) -> tuple[Module]:
    return (((conv(point),), (conv(bottleneck), short), (), ()),)


def _asymmetric(depth: int, n: int, scale: float) -> StageKnobs:
    return StageKnobs(depth, "asymmetric", n, residual=True, scale=scale)


def _reduction_a(first: int, second: int, third: int) -> Reduction:
    return Reduction(((valid(384, 2),), (conv(first), conv(second, 3), valid(third, 2))))


def _reduction_b(middle: int, last: int) -> Reduction:
    return Reduction(
        (
            (conv(256), valid(384, 2)),
            (conv(256), valid(middle, 2)),
            (conv(256), conv(middle, 3), valid(last, 2)),
        )
    )


INCEPTION_RESNET_V1 = Family(
    "inception_resnet_v1",
    size=299,
    parts={
        "stem": Stem((*_OPENING, valid(256, 2))),
        "stage_a": _stage_a(5, Filter(32, 32)),
        "reduction_a": _reduction_a(192, 192, 256),
        "stage_b": Modules(_two_branches(128, 128, Filter(128, 128)), _asymmetric(10, 7, 0.1)),
        "reduction_b": _reduction_b(256, 256),
        "stage_c": Modules(
            _two_branches(192, 192, Filter(192, 192)), _asymmetric(6, 3, 0.2), closes=True
        ),
    },
)

_WIDENING = parallel(
    [conv(96)],
    [conv(48), conv(64, 5)],
    [conv(64), conv(96, 3), conv(96, 3)],
    [Pool("average", count_padding=False), conv(64)],
)

INCEPTION_RESNET_V2 = Family(
    "inception_resnet_v2",
    size=299,
    parts={
        "stem": Stem((*_OPENING, DOWN, _WIDENING)),
        "stage_a": _stage_a(10, Filter(48, 64)),
        "reduction_a": _reduction_a(256, 256, 384),
        "stage_b": Modules(_two_branches(192, 128, Filter(160, 192)), _asymmetric(20, 7, 0.1)),
        "reduction_b": _reduction_b(288, 320),
        "stage_c": Modules(
            _two_branches(192, 192, Filter(224, 256)),
            _asymmetric(10, 3, 0.2),
            closes=True,
            after=(conv(1536),),
        ),
    },
)
