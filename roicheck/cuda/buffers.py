"""Clearing outputs, and accumulating into them."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from roicheck.cuda.launch import launch_threads
from roicheck.cuda.runtime import Array, cuda, kernel, unsigned


@kernel
def fill_with_zeros(flat: Array) -> None:
    for index in range(cuda.grid(1), len(flat), cuda.gridsize(1)):
        flat[unsigned(index)] = 0


@kernel
def convert(source: Array, target: Array) -> None:
    for index in range(cuda.grid(1), len(source), cuda.gridsize(1)):
        target[unsigned(index)] = source[unsigned(index)]


def as_bits(array: Array) -> Array:
    """A flat view as unsigned integers, for moving values without touching a bit of them."""
    return array.ravel().view(f"u{array.dtype.itemsize}")


def clear(array: Array) -> None:
    launch_threads(fill_with_zeros, array.size, as_bits(array))


@contextmanager
def accumulator(into: Array) -> Iterator[Array]:
    """A flat, cleared array to add to, whose sums end up in `into`.

    That is `into` itself, except that float16 is summed in float32 and rounded once at the end.
    """
    narrow = into.dtype == np.float16
    sums = cuda.device_array(into.size, np.float32) if narrow else into.ravel()
    clear(sums)
    yield sums
    if narrow:
        launch_threads(convert, into.size, sums, into.ravel())
