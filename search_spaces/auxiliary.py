"""Auxiliary classifiers: small networks that read the middle stage, during training only."""

from search_spaces.architecture import Architecture, Stage
from search_spaces.cost import modules, parts
from search_spaces.nodes import Chain, Conv, GlobalPool, Pool, Shape
from search_spaces.rewriting import widened

_POOLED_GRID = 5
_REDUCTION = 6  # Inception-v3's head takes 768 channels to 128


def auxiliary_heads(architecture: Architecture, count: int, norm: bool) -> dict[int, Architecture]:
    """Heads by the index of the block whose output they take.

    One follows the last block before the last grid reduction, as in Inception-v3. A second follows
    the first module on that grid, as in GoogLeNet.
    """
    outputs = _module_outputs(architecture)
    places, grids = list(outputs), [shape.height for shape in outputs.values()]
    finer = [number for number, grid in enumerate(grids) if grid > grids[-1]]
    last = finer[-1] if finer else (len(grids) - 1) // 2
    first = min(grids.index(grids[last]) + 1, last)
    return {
        index: Architecture(
            outputs[index].height,
            outputs[index].channels,
            (Stage("auxiliary", _layers(outputs[index], norm)),),
            architecture.head,
            architecture.norm_epsilon,
        )
        for index in sorted([places[last], places[first]][:count])
    }


def _module_outputs(architecture: Architecture) -> dict[int, Shape]:
    """What each module puts out, by the index of its last block, until the grid is pooled away."""
    outputs: dict[int, Shape] = {}
    count = 0
    for blocks in parts(architecture).values():
        for module in modules(blocks):
            if outputs and any(isinstance(block.node, GlobalPool) for block in module):
                return outputs
            count += len(module)
            outputs[count - 1] = module[-1].output
    return outputs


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
