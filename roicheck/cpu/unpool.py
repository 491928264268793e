"""unpool and its gradient, a plane at a time, for any number of spatial axes.

An index outside its plane is invalid. It is ignored, and its gradient is 0.
"""

import math

import numpy as np

from roicheck.cpu.intrinsics import clear_bytes, prefetch
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import read_only, run_tasks

# Pooling indices drift forward but hop between rows, which the processor fails to predict.
PREFETCH_DISTANCE = 2048
CLEARED_AHEAD = 256


def unpool(
    x: np.ndarray, indices: np.ndarray, *, output_size: tuple[int, ...], into: np.ndarray
) -> None:
    x, indices, out = read_only(_plane_bits(x)), read_only(_plane_bits(indices)), _plane_bits(into)
    run_tasks(_scatter, x, indices, out, tasks=len(x), elements=x.size + out.size)


def unpool_grad(
    x: np.ndarray,
    indices: np.ndarray,
    grad_out: np.ndarray,
    *,
    output_size: tuple[int, ...],
    into: np.ndarray,
) -> None:
    grad_out, indices = read_only(_plane_bits(grad_out)), read_only(_plane_bits(indices))
    grad_x = _plane_bits(into)
    run_tasks(
        _gather, grad_out, indices, grad_x, tasks=len(grad_x), elements=grad_x.size + grad_out.size
    )


def _plane_bits(array: np.ndarray) -> np.ndarray:
    """View an array as unsigned rows, one per plane: values keep their bits, indices lose signs."""
    shape = math.prod(array.shape[:2]), math.prod(array.shape[2:])
    return array.reshape(shape).view(f"u{array.itemsize}")


@kernel
def _scatter(first: int, stop: int, x: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    for plane in range(first, stop):
        # The plane is cleared just ahead of the writes, which then find their lines in the cache.
        cleared = 0
        for t in range(x.shape[1]):
            index = indices[plane, t]
            if index >= np.uintp(out.shape[1]):
                continue
            if index >= cleared:
                cleared = _clear(out[plane], cleared, np.intp(index) + CLEARED_AHEAD)
            prefetch(out, plane, index + PREFETCH_DISTANCE)
            out[plane, index] = x[plane, t]
        _clear(out[plane], cleared, out.shape[1])


@inline
def _clear(plane: np.ndarray, first: int, stop: int) -> int:
    """Zero plane[first:stop], and return where that ended."""
    stop = min(stop, len(plane))
    clear_bytes(plane, first * plane.itemsize, (stop - first) * plane.itemsize)
    return stop


@kernel
def _gather(
    first: int, stop: int, grad_out: np.ndarray, indices: np.ndarray, grad_x: np.ndarray
) -> None:
    for plane in range(first, stop):
        for t in range(grad_x.shape[1]):
            index = indices[plane, t]
            prefetch(grad_out, plane, index + PREFETCH_DISTANCE)
            if index < np.uintp(grad_out.shape[1]):
                grad_x[plane, t] = grad_out[plane, index]
            else:
                grad_x[plane, t] = 0
