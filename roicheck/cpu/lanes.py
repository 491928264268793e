"""A vector of 16 numbers as a Numba value, with +, *, /, > and ==.

Numba does not vectorise short loops over channels. These are generic LLVM vectors, which each
processor splits into whatever registers it has. A scalar operand is cast to the vector's element
type and repeated, so nothing is promoted to float64.

A wide vector, for matrix products, has as many numbers as suit the processor's registers.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from roicheck.cpu.intrinsics import CACHE_LINE, element_pointer
from roicheck.cpu.jit import HAS_AVX512, intrinsic

LANES = 16
_GROUP = 4  # the lanes of float32 in the smallest vector register
# Six wide vectors fill three quarters of the registers of AVX-512, AVX2 or NEON.
WIDE_BYTES = 256 if HAS_AVX512 else 64

# For annotations: a vector exists only inside compiled code.
Vector = Any


class VectorType(types.Type):
    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(name=f"Vector({dtype}, {lanes})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(cgutils.int32_t, len(lanes)), lanes)
    return builder.shuffle_vector(first, second, mask)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, vector: VectorType) -> Any:
    if isinstance(given, VectorType):
        return value
    scalar = context.cast(builder, value, given, vector.dtype)
    blank = context.get_constant_undef(vector)
    first = builder.insert_element(blank, scalar, cgutils.int32_t(0))
    return _shuffle(builder, first, blank, [0] * vector.lanes)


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


def _pointer(
    context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any, lanes: int = LANES
) -> Any:
    start = element_pointer(context, builder, kind, value, row, column)
    return builder.bitcast(start, ir.VectorType(start.type.pointee, lanes).as_pointer())


@intrinsic
def load(typing_context: Any, matrix: Any, row: Any) -> Any:
    """Load 16 elements from the start of a row. A shorter row runs on into the next rows."""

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


def _wide(matrix: Any) -> VectorType:
    return VectorType(matrix.dtype, 8 * WIDE_BYTES // matrix.dtype.bitwidth)


@intrinsic
def wide_zeros(typing_context: Any, matrix: Any) -> Any:
    """A wide vector of zeros of the matrix's type."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _wide(matrix)(matrix), emit


@intrinsic
def load_wide(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Load WIDE_BYTES from matrix[row, column] on."""
    vector = _wide(matrix)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        matrix_value, row, column = values
        pointer = _pointer(context, builder, matrix, matrix_value, row, column, vector.lanes)
        return builder.load(pointer, align=1)

    return vector(matrix, types.intp, types.intp), emit


@intrinsic
def store_wide(typing_context: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write the elements that `load_wide` reads."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        matrix_value, row, column, stored = values
        pointer = _pointer(context, builder, matrix, matrix_value, row, column, vector.lanes)
        builder.store(stored, pointer, align=1)

    return types.none(matrix, types.intp, types.intp, _wide(matrix)), emit


@intrinsic
def copy_non_temporal(
    typing_context: Any, source: Any, target: Any, row: Any, start: Any, to: Any
) -> Any:
    """Copy a vector from source[row, start] to target[row, to], which must begin a cache line.

    The store bypasses the cache, so the line is not read first. Call `fence` after the last.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_value, target_value, row, start, to = values
        vector = builder.load(_pointer(context, builder, source, source_value, row, start), align=1)
        pointer = _pointer(context, builder, target, target_value, row, to)
        hint = builder.module.add_metadata([cgutils.int32_t(1)])
        builder.store(vector, pointer, align=CACHE_LINE).set_metadata("nontemporal", hint)

    return types.none(source, target, types.intp, types.intp, types.intp), emit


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


def _interleave(builder: Any, vectors: list[Any]) -> list[Any]:
    """One of the two rounds that transpose four vectors, each group of four lanes by itself."""
    lower = [
        lane // _GROUP * _GROUP + lane % _GROUP // 2 + lane % 2 * LANES for lane in range(LANES)
    ]
    upper = [lane + _GROUP // 2 for lane in lower]
    pairs = zip(vectors[:2], vectors[2:], strict=True)
    return [_shuffle(builder, *pair, lanes) for pair in pairs for lanes in (lower, upper)]


def _concatenate(builder: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    middle = len(parts) // 2
    first, second = _concatenate(builder, parts[:middle]), _concatenate(builder, parts[middle:])
    return _shuffle(builder, first, second, list(range(2 * first.type.count)))


@intrinsic
def transpose_square(typing_context: Any, source: Any, target: Any, row: Any, column: Any) -> Any:
    """Transpose the 16×16 square at source[row, column] into target[column, row].

    Loads put each group of four elements in its place, so no shuffle has to cross a group. Those
    that do are slow, and spill, wherever a register holds less than a vector.
    """

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        source_value, target_value, *corner = values
        rows, columns = ([builder.add(at, at.type(k)) for k in range(LANES)] for at in corner)

        def group(row: Any, column: Any) -> Any:
            pointer = _pointer(context, builder, source, source_value, row, column, _GROUP)
            return builder.load(pointer, align=1)

        for first in range(0, LANES, _GROUP):
            groups = [group(row, columns[first]) for row in rows]
            vectors = [_concatenate(builder, groups[k::_GROUP]) for k in range(_GROUP)]
            for k, vector in enumerate(_interleave(builder, _interleave(builder, vectors)), first):
                pointer = _pointer(context, builder, target, target_value, columns[k], rows[0])
                builder.store(vector, pointer, align=1)

    return types.none(source, target, types.intp, types.intp), emit
