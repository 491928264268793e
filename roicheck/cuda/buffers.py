"""Clearing outputs, and accumulating into them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from roicheck.cuda.launch import launch_threads
from roicheck.cuda.runtime import Array, cuda, kernel


@kernel
def fill_with_zeros(flat: Array) -> None:
    for index in range(cuda.grid(1), len(flat), cuda.gridsize(1)):
        flat[index] = 0


@kernel
def convert(source: Array, target: Array) -> None:
    for index in range(cuda.grid(1), len(source), cuda.gridsize(1)):
        target[index] = source[index]


def as_bits(array: Array, *shape: int) -> Array:
    """A reshaped view as unsigned integers, for moving values without touching a bit of them."""
    return array.reshape(shape).view(f"u{array.dtype.itemsize}")


def clear(array: Array) -> None:
    if array.size > 0:
        launch_threads(fill_with_zeros, array.size, as_bits(array, array.size))


@contextmanager
def accumulator(into: Array) -> Iterator[Array]:
    """A cleared array to add to, whose sums end up in `into`.

    That is `into` itself, except that float16 is summed in float32 and rounded once at the end.
    """
    if into.dtype != np.float16 or into.size == 0:
        clear(into)
        yield into
        return
    sums = cuda.device_array(into.shape, np.float32)
    clear(sums)
    yield sums
    launch_threads(convert, into.size, sums.ravel(), into.ravel())
