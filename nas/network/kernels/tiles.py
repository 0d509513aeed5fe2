"""The innermost step of a bf16 matrix product on AVX-512, as a type of Numba's.

A tile is 8 x 16 sums in registers. Its factors come as pairs: two bf16 numbers that are adjacent
along the summed dimension, and together fill one fp32's place.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from nas.network.kernels.vectors import LANES, call, repeated, vector_of

ROWS, COLUMNS, PAIRS = 8, 16, 2
"""Each of a step's pairs has sums of its own, since one set would wait for its last result."""

_PAIR = ir.IntType(32)
_FACTORS, _SUMS = ir.VectorType(_PAIR, COLUMNS), ir.VectorType(ir.FloatType(), COLUMNS)
_ALL_SUMS = ir.ArrayType(_SUMS, ROWS * PAIRS)


class _TileType(types.Type):
    """A tile, to Numba."""


_TILE = _TileType("Tile")


@register_model(_TileType)
class _TileModel(models.PrimitiveModel):
    """A tile, to LLVM."""

    def __init__(self, manager: Any, kind: _TileType) -> None:
        super().__init__(manager, kind, _ALL_SUMS)


@intrinsic
def empty_tile(_: Any) -> Any:
    return _TILE(), lambda *_: ir.Constant(_ALL_SUMS, None)


@intrinsic
def add_products(_: Any, tile: Any, left: Any, left_at: Any, right: Any, right_at: Any) -> Any:
    """The tile plus 8 rows of `left` times 16 adjacent columns of `right`, over `PAIRS` pairs.

    Counted in pairs, `left_at` is the start and the steps to the next pair and to the next row,
    and `right_at` the start and the step to the next pair.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        sums, left, left_at, right, right_at = arguments

        def address(memory: Any, at: Any, *steps: int) -> Any:
            index = builder.extract_value(at, 0)
            for axis, count in enumerate(steps, start=1):
                step = builder.extract_value(at, axis)
                index = builder.add(index, builder.mul(step, step.type(count)))
            start = builder.inttoptr(builder.extract_value(memory, 0), _PAIR.as_pointer())
            return builder.gep(start, [index])

        for pair in range(PAIRS):
            columns = builder.bitcast(address(right, right_at, pair), _FACTORS.as_pointer())
            columns = builder.load(columns, align=4)
            for row in range(ROWS):
                factor = repeated(builder, builder.load(address(left, left_at, pair, row)), COLUMNS)
                place = pair * ROWS + row
                operands = builder.extract_value(sums, place), columns, factor
                total = call(builder, "llvm.x86.avx512bf16.dpbf16ps.512", _SUMS, *operands)
                sums = builder.insert_value(sums, total, place)
        return sums

    return _TILE(tile, left, left_at, right, right_at), generate


@intrinsic
def rows_of(_: Any, tile: Any, memory: Any) -> Any:
    """Each row as the first half of a vector that can be stored in this memory."""
    result = types.UniTuple(vector_of(memory), ROWS)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(_PAIR, LANES), list(range(LANES)))
        rows = []
        for row in range(ROWS):
            total = builder.fadd(*(builder.extract_value(arguments[0], row + s) for s in (0, ROWS)))
            rows.append(builder.shuffle_vector(total, ir.Constant(_SUMS, ir.Undefined), lanes))
        return context.make_tuple(builder, result, rows)

    return result(tile, memory), generate
