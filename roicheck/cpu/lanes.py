"""A vector of 16 numbers as a Numba value, with +, *, /, > and ==.

Numba does not vectorise short loops over channels. These are generic LLVM vectors, which each
processor splits into whatever registers it has. A scalar operand is cast to the vector's element
type and repeated, so nothing is promoted to float64.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from roicheck.cpu.jit import intrinsic
from roicheck.cpu.memory import element_pointer

LANES = 16

# For annotations: a vector exists only inside compiled code.
Vector = Any


class VectorType(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(name=f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, LANES), lanes)
    return builder.shuffle_vector(first, second, mask)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    blank = context.get_constant_undef(vector)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return _shuffle(builder, first, blank, [0] * LANES)


def _common_type(*operands: Any) -> Any:
    """The one vector type among numbers and vectors, or None for any other mix of types."""
    vectors = {operand for operand in operands if not isinstance(operand, types.Number)}
    vector = vectors.pop() if len(vectors) == 1 else None
    return vector if isinstance(vector, VectorType) else None


def _define(function: Callable, emit: Callable, result: VectorType | None = None) -> None:
    @type_callable(function)
    def infer(context: Any) -> Callable:
        return lambda left, right: (
            _common_type(left, right) and (result or _common_type(left, right))
        )

    @lower_builtin(function, VectorType, VectorType)
    @lower_builtin(function, VectorType, types.Number)
    @lower_builtin(function, types.Number, VectorType)
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = _common_type(*signature.args)
        left, right = (
            _as_vector(context, builder, value, given, vector)
            for value, given in zip(values, signature.args, strict=True)
        )
        return emit(builder, left, right)


# Vectors hold pixel values, never geometry, so their multiplies and adds may fuse.
_FUSE = ("contract",)
_MASK = VectorType(types.boolean)
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.iadd, lambda builder, a, b: builder.fadd(a, b, flags=_FUSE))
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSE))
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
_define(operator.gt, lambda builder, a, b: builder.fcmp_ordered(">", a, b), _MASK)
_define(operator.eq, lambda builder, a, b: builder.icmp_signed("==", a, b), _MASK)


@intrinsic
def repeat(typing_context: Any, value: Any) -> Any:
    """A vector with `value` in every lane."""
    vector = VectorType(types.unliteral(value))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[0], value, vector)

    return vector(value), emit


@intrinsic
def where(typing_context: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    """Choose lane by lane, like `numpy.where`."""
    vector = _common_type(if_true, if_false)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(
            values[0],
            _as_vector(context, builder, values[1], if_true, vector),
            _as_vector(context, builder, values[2], if_false, vector),
        )

    return vector(mask, if_true, if_false), emit


def _pointer(context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any) -> Any:
    start = element_pointer(context, builder, kind, value, row, column)
    return builder.bitcast(start, context.get_value_type(VectorType(kind.dtype)).as_pointer())


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any) -> Any:
    """The 16 elements from the start of a row. Those past its end belong to the next rows."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, matrix, values[0], values[1], cgutils.intp_t(0))
        return builder.load(pointer, align=1)

    return VectorType(matrix.dtype)(matrix, types.intp), emit


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, vector: Any) -> Any:
    """Write the elements that `load` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, matrix, values[0], values[1], cgutils.intp_t(0))
        builder.store(values[2], pointer, align=1)

    return types.none(matrix, types.intp, VectorType(matrix.dtype)), emit


@intrinsic
def get_lane(typing_context: Any, vector: Any, lane: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), emit


@intrinsic
def with_lane(typing_context: Any, vector: Any, lane: Any, value: Any) -> Any:
    """A copy of `vector` with one lane replaced."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.insert_element(values[0], values[2], values[1])

    return vector(vector, types.intp, vector.dtype), emit


@intrinsic
def transpose_square(typing_context: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Transpose the 16×16 square at source[row, column] into target[column, row]."""
    half = LANES // 2
    lower = [lane // 2 + lane % 2 * LANES for lane in range(LANES)]
    upper = [lane + half for lane in lower]

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows(kind: Any, matrix: Any, top: Any, left: Any) -> list[Any]:
            indices = [builder.add(top, top.type(lane)) for lane in range(LANES)]
            return [_pointer(context, builder, kind, matrix, index, left) for index in indices]

        source_value, target_value, top, left = values
        vectors = [builder.load(at, align=1) for at in rows(source, source_value, top, left)]
        # Interleaving the two halves of the square log2(16) times transposes it.
        for _ in range(LANES.bit_length() - 1):
            pairs = zip(vectors[:half], vectors[half:], strict=True)
            vectors = [_shuffle(builder, a, b, lanes) for a, b in pairs for lanes in (lower, upper)]
        for vector, at in zip(vectors, rows(target, target_value, left, top), strict=True):
            builder.store(vector, at, align=1)

    return types.none(source, target, types.intp, types.intp), emit
