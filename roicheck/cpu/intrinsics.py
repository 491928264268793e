"""Memory operations that Numba does not expose: memcpy, memset, prefetching and fences."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from roicheck.cpu.jit import intrinsic

CACHE_LINE = 64


def element_pointer(
    context: Any, builder: Any, kind: Any, value: Any, row: Any, column: Any
) -> Any:
    """Emit the address of [row, column] in a matrix whose rows are contiguous, without checks."""
    matrix = context.make_array(kind)(context, builder, value)
    if kind.layout == "C":  # step by the width, which the compiler may know
        start = builder.mul(row, builder.extract_value(matrix.shape, 1))
        return builder.gep(matrix.data, [builder.add(start, column)])
    row_offset = builder.mul(row, builder.extract_value(matrix.strides, 0))
    row_start = builder.bitcast(_byte(context, builder, kind, value, row_offset), matrix.data.type)
    return builder.gep(row_start, [column])


def _byte(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.gep(builder.bitcast(data, cgutils.voidptr_t), [offset])


@intrinsic
def copy_bytes(
    typing_context: Any, target: Any, to: Any, source: Any, start: Any, count: Any
) -> Any:
    """Copy `count` bytes from offset `start` of one contiguous array to offset `to` of another."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target_byte = _byte(context, builder, target, values[0], values[1])
        source_byte = _byte(context, builder, source, values[2], values[3])
        cgutils.raw_memcpy(builder, target_byte, source_byte, values[4], itemsize=1)

    return types.none(target, types.intp, source, types.intp, types.intp), emit


@intrinsic
def clear_bytes(typing_context: Any, target: Any, start: Any, count: Any) -> Any:
    """Zero `count` bytes from offset `start` of a contiguous array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        cgutils.memset(builder, _byte(context, builder, target, values[0], values[1]), values[2], 0)

    return types.none(target, types.intp, types.intp), emit


@intrinsic
def fence(typing_context: Any) -> Any:
    """Make this thread's non-temporal stores visible to the others."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.fence("seq_cst")

    return types.none(), emit


@intrinsic
def prefetch(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start loading matrix[row, column] into the cache. Only a hint, so any index is safe."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = element_pointer(context, builder, matrix, *values)
        for_reading, keep_in_cache, is_data = map(cgutils.int32_t, (0, 3, 1))
        arguments = builder.bitcast(address, cgutils.voidptr_t), for_reading, keep_in_cache, is_data
        kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), arguments
        )

    return types.none(matrix, types.intp, types.intp), emit
