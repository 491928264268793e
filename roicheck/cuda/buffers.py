"""Clearing outputs, accumulating into them, and scratch memory."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import DTypeLike

from roicheck.cuda.launch import GROUP, THREADS, ceil_div, launch
from roicheck.cuda.runtime import Array, cuda, kernel

# A larger workspace is not kept: its kernels take far longer than allocating it does.
MOST_KEPT_BYTES = 2**28


class _Kept(threading.local):
    """A host thread's workspaces. Its launches run in order, so they can reuse the same memory."""

    def __init__(self) -> None:
        self.context: object = None
        self.arrays: dict[tuple[str, np.dtype], Array] = {}
        self.open_accumulators = 0


_kept = _Kept()


def workspace(name: str, size: int, dtype: DTypeLike) -> Array:
    """A 1-D array of at least `size` elements, holding whatever its last user left."""
    if (context := cuda.current_context()) is not _kept.context:
        _kept.context, _kept.arrays = context, {}
    key = name, np.dtype(dtype)
    array = _kept.arrays.get(key)
    if array is None or array.size < size:
        array = cuda.device_array(size, dtype)
        if array.nbytes <= MOST_KEPT_BYTES:
            _kept.arrays[key] = array
    return array


def clear(array: Array, size: int | None = None) -> None:
    """Zero a contiguous array, or its first `size` elements, in order with the default stream."""
    size = array.size if size is None else size
    if size:
        cuda.cudadrv.driver.device_memset(array, 0, size * array.dtype.itemsize)


@kernel
def convert(source: Array, target: Array) -> None:
    values = cuda.local.array(GROUP, source.dtype)
    first = cuda.blockIdx.x * GROUP * THREADS + cuda.threadIdx.x
    for lane in range(GROUP):
        values[lane] = source.flat[min(first + lane * THREADS, target.size - 1)]
    for lane in range(GROUP):
        if first + lane * THREADS < target.size:
            target.flat[first + lane * THREADS] = values[lane]


@contextmanager
def accumulator(into: Array) -> Iterator[Array]:
    """Yield a flat, cleared array to add to, whose sums end up in `into`.

    The array is `into` itself, except that float16 is summed in a float32 workspace, which may be
    longer than `into`, and rounded once at the end.
    """
    if into.dtype != np.float16:
        clear(into)
        yield into.ravel()
        return
    _kept.open_accumulators += 1
    try:
        sums = workspace(f"sums {_kept.open_accumulators}", into.size, np.float32)
        clear(sums, into.size)
        yield sums
        launch(convert, ceil_div(into.size, GROUP * THREADS), THREADS, sums, into)
    finally:
        _kept.open_accumulators -= 1
