"""Vectors of 32 numbers as a type of Numba's, so that a kernel says what stays in registers.

They have arithmetic, and `load` and `store` convert from and to bf16. LLVM maps them to whatever
registers the CPU has. The annotations of these functions describe the compiler's side of them.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 32
Vector = Any
"""In a kernel's annotations."""

_CACHE_LINE = 64
_WORD = ir.IntType(32)
_WORDS, _HALVES = ir.VectorType(_WORD, LANES), ir.VectorType(ir.IntType(16), LANES)


class _VectorType(types.Type):
    """A vector, to Numba."""

    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(f"Vector({element})")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    """A vector, to LLVM."""

    def __init__(self, manager: Any, kind: _VectorType) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, LANES))


def _stored_as(memory: Any) -> Any:
    """The elements' type, of an array or of `launching.Memory`; uint16 stands for bf16."""
    return memory.dtype if isinstance(memory, types.Array) else memory[1]


def vector_of(memory: Any) -> _VectorType:
    return _VectorType(types.float64 if _stored_as(memory) == types.float64 else types.float32)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def repeated(builder: Any, value: Any, lanes: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, lanes), ir.Undefined)
    first = builder.insert_element(empty, value, _WORD(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(_WORD, lanes), None))


def _locate(context: Any, builder: Any, signature: Any, arguments: Any) -> tuple[Any, Any, str]:
    """From memory, an index and a count: the address, the mask, and LLVM's name for the type."""
    memory, stored = signature.args[0], _stored_as(signature.args[0])
    element = context.get_value_type(stored)
    if isinstance(memory, types.Array):
        start = context.make_array(memory)(context, builder, arguments[0]).data
    else:
        start = builder.inttoptr(builder.extract_value(arguments[0], 0), element.as_pointer())
    whole = ir.VectorType(element, LANES).as_pointer()
    address = builder.bitcast(builder.gep(start, [arguments[1]]), whole)
    count = repeated(builder, builder.trunc(arguments[2], _WORD))
    mask = builder.icmp_signed("<", ir.Constant(_WORDS, list(range(LANES))), count)
    return address, mask, f"v{LANES}{'i' if stored == types.uint16 else 'f'}{stored.bitwidth}.p0"


@intrinsic
def load(_: Any, memory: Any, index: Any, count: Any) -> Any:
    """Up to `count` numbers from this index on. Further lanes are zero, and are not read."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, mask, name = _locate(context, builder, signature, arguments)
        kind = ir.VectorType(context.get_value_type(_stored_as(memory)), LANES)
        zeros = ir.Constant(kind, None)
        values = call(builder, f"llvm.masked.load.{name}", kind, address, _WORD(1), mask, zeros)
        if kind == _HALVES:
            values = builder.shl(builder.zext(values, _WORDS), ir.Constant(_WORDS, 16))
        return builder.bitcast(values, context.get_value_type(signature.return_type))

    return vector_of(memory)(memory, types.int64, types.int64), generate


@intrinsic
def store(_: Any, memory: Any, index: Any, count: Any, values: Any) -> Any:
    """Write up to `count` lanes from this index on."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask, name = _locate(context, builder, signature, arguments)
        vector = arguments[3]
        if _stored_as(memory) == types.uint16:
            rounded = builder.add(builder.bitcast(vector, _WORDS), ir.Constant(_WORDS, 0x8000))
            halves = builder.bitcast(rounded, ir.VectorType(ir.IntType(16), 2 * LANES))
            upper = ir.Constant(_WORDS, list(range(1, 2 * LANES, 2)))
            vector = builder.shuffle_vector(halves, halves, upper)
        is_whole = builder.icmp_signed(">=", arguments[2], arguments[2].type(LANES))
        with builder.if_else(is_whole) as (whole, partial):  # AVX2's masked stores can be slow
            with whole:
                builder.store(vector, address, align=1)
            with partial:
                masked = f"llvm.masked.store.{name}"
                call(builder, masked, ir.VoidType(), vector, address, _WORD(1), mask)

    return types.void(memory, types.int64, types.int64, vector_of(memory)), generate


@intrinsic
def prefetch(_: Any, memory: Any, index: Any, count: Any) -> Any:
    """Start bringing what `load` would read into the cache. Any index is safe."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, *_ = _locate(context, builder, signature, arguments)
        start = builder.bitcast(address, ir.IntType(8).as_pointer())
        for_reading, keep_long, is_data = _WORD(0), _WORD(3), _WORD(1)
        for offset in range(0, LANES * _stored_as(memory).bitwidth // 8, _CACHE_LINE):
            line = builder.gep(start, [_WORD(offset)])
            call(builder, "llvm.prefetch.p0", ir.VoidType(), line, for_reading, keep_long, is_data)

    return types.void(memory, types.int64, types.int64), generate


@intrinsic
def zeros_for(_: Any, memory: Any) -> Any:
    """A vector of zeros, in the precision that this memory is loaded in."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return vector_of(memory)(memory), generate


def _lanewise(operation: Callable[..., Any], *kinds: Any) -> Any:
    """The typing of an operation on vectors, in which a number stands for a vector of it."""
    vector = next(kind for kind in kinds if isinstance(kind, _VectorType))

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            value
            if kind == vector
            else repeated(builder, context.cast(builder, value, kind, vector.element))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return operation(builder, *operands)

    return vector(*kinds), generate


@intrinsic
def if_below(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """In each lane, `then if left < right else otherwise`."""

    def choose(builder: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", left, right), then, otherwise)

    return _lanewise(choose, left, right, then, otherwise)


@intrinsic
def paired(_: Any, first: Any, second: Any) -> Any:
    """Two vectors that were loaded from bf16, side by side in the bits of one of fp32."""

    def pair(builder: Any, first: Any, second: Any) -> Any:
        lower = builder.lshr(builder.bitcast(first, _WORDS), ir.Constant(_WORDS, 16))
        return builder.bitcast(builder.or_(lower, builder.bitcast(second, _WORDS)), first.type)

    return _lanewise(pair, first, second)


@intrinsic
def exp2(_: Any, exponent: Any) -> Any:
    """Two to a power between -126 and 126; in fp32, to five digits."""

    def power(builder: Any, x: Any) -> Any:
        if exponent.element == types.float64:
            return call(builder, f"llvm.exp2.v{LANES}f64", x.type, x)
        # Adding this leaves the nearest whole number in the sum's lowest bits.
        shifter = ir.Constant(x.type, 1.5 * 2**23)
        shifted = builder.fadd(x, shifter)
        rest = builder.fsub(x, builder.fsub(shifted, shifter))
        series = ir.Constant(x.type, _EXP2_SERIES[0])
        for term in _EXP2_SERIES[1:]:
            product = builder.fmul(series, rest, flags=["contract"])
            series = builder.fadd(product, ir.Constant(x.type, term), flags=["contract"])
        whole = builder.shl(builder.bitcast(shifted, _WORDS), ir.Constant(_WORDS, 23))
        return builder.bitcast(builder.add(builder.bitcast(series, _WORDS), whole), x.type)

    return _lanewise(power, exponent)


_EXP2_SERIES = 0.00967077, 0.0558755, 0.240222, 0.693127, 1.0  # fitted from -1/2 to 1/2


def _define(operators: tuple[Any, ...], instruction: str) -> None:
    def emit(builder: Any, left: Any, right: Any) -> Any:
        return getattr(builder, instruction)(left, right, flags=["contract"])

    @intrinsic
    def operation(_: Any, left: Any, right: Any) -> Any:
        return _lanewise(emit, left, right)

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba wants a lambda's signature
        if isinstance(left, _VectorType) or isinstance(right, _VectorType):
            return lambda left, right: operation(left, right)
        return None

    for each in operators:
        overload(each)(choose)


_define((operator.add, operator.iadd), "fadd")
_define((operator.sub,), "fsub")
_define((operator.mul,), "fmul")
_define((operator.truediv,), "fdiv")
