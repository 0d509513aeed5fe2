"""Auxiliary classifiers: small networks that read the middle stage, during training only."""

from itertools import takewhile

from search_spaces.architecture import Architecture, Stage
from search_spaces.cost import walk
from search_spaces.nodes import Chain, Conv, GlobalPool, Pool, Shape
from search_spaces.rewriting import widened

_POOLED_GRID = 5
_REDUCTION = 6  # Inception-v3's head takes 768 channels to 128


def auxiliary_heads(architecture: Architecture, count: int, norm: bool) -> dict[int, Architecture]:
    """Heads by the index of the block whose output they take.

    One follows the last block before the last grid reduction, as in Inception-v3. A second follows
    the first module on that grid, as in GoogLeNet.
    """
    unpooled = takewhile(lambda block: not isinstance(block.node, GlobalPool), walk(architecture))
    shapes = [block.output for block in unpooled]
    finer = [index for index, shape in enumerate(shapes) if shape.height > shapes[-1].height]
    last = finer[-1] if finer else (len(shapes) - 1) // 2
    reduction = next(i for i, shape in enumerate(shapes) if shape.height == shapes[last].height)
    return {
        index: Architecture(
            shapes[index].height,
            shapes[index].channels,
            (Stage("auxiliary", _layers(shapes[index], norm)),),
            architecture.head,
            architecture.norm_epsilon,
        )
        for index in sorted([last, min(reduction + 1, last)][:count])
    }


def _layers(shape: Shape, norm: bool) -> Chain:
    """On Inception-v3's grid of 17: a 5x5 pool of stride 3, a 1x1 and a 5x5, as published."""
    side = min(shape.height, _POOLED_GRID)
    stride = shape.height // side
    pool = Pool("average", shape.height - (side - 1) * stride, stride, padded=False)
    return (
        *([pool] if side < shape.height else []),
        *widened([Conv(shape.channels, norm=norm)], 1 / _REDUCTION),
        Conv(shape.channels, (side, side), padded=False, norm=norm),
    )
