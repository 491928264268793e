"""unpool and its gradient, for any number of spatial axes: the planes are flattened.

Where indices repeat, any one of the writes wins. An index outside its plane lands inside it.
"""

import math
from collections.abc import Sequence

import numpy as np

from roicheck.cuda.buffers import clear
from roicheck.cuda.launch import (
    GROUP,
    THREADS,
    ceil_div,
    clamp,
    find_task,
    launch,
    launch_tasks,
    require_32_bits,
)
from roicheck.cuda.runtime import Array, Kernel, cuda, device_function, int64, kernel, uint32

# A block per plane fills a GPU only if there are this many planes, each with work for all threads.
FEWEST_PLANES, PLANE_THREADS = 256, 2 * THREADS

# Clearing is rounded up to a multiple of this many elements, to end on a cache line.
LINE = 32


@device_function
def clear_together(flat: Array, first: int, stop: int) -> None:
    element = first + cuda.threadIdx.x
    while element < stop:
        flat[element] = 0
        element += PLANE_THREADS


@kernel
def scatter_while_clearing(x: Array, indices: Array, out: Array, small: int, large: int) -> None:
    """A block takes a plane, and clears only as far as its next indices reach.

    Indices from pooling rise steadily, so the scatter lands on zeros that are still in the cache,
    and the output goes through memory once. Any other order is slower but just as right.
    """
    reach = cuda.shared.array(1, np.uint32)
    values = cuda.local.array(GROUP, x.dtype)
    targets = cuda.local.array(GROUP, np.uint32)
    source, places, target = x.flat, indices.flat, out.flat
    source_plane, target_plane = cuda.blockIdx.x * small, cuda.blockIdx.x * large
    if cuda.threadIdx.x == 0:
        reach[0] = 0
    cuda.syncthreads()

    start = cleared = 0
    while start < small:
        farthest = uint32(0)
        for lane in range(GROUP):
            position = min(
                uint32(start + lane * PLANE_THREADS + cuda.threadIdx.x), uint32(small - 1)
            )
            values[lane] = source[source_plane + position]
            targets[lane] = clamp(places[source_plane + position], large)
            farthest = max(farthest, targets[lane])
        cuda.atomic.max(reach, 0, farthest)
        cuda.syncthreads()
        stop = min((int64(reach[0]) | (LINE - 1)) + 1, large)
        clear_together(target, target_plane + cleared, target_plane + stop)
        cuda.syncthreads()
        for lane in range(GROUP):
            target[target_plane + int64(targets[lane])] = values[lane]
        start, cleared = start + GROUP * PLANE_THREADS, stop
    clear_together(target, target_plane + cleared, target_plane + large)


@kernel
def scatter(x: Array, indices: Array, out: Array, planes: int, large: int, small: int) -> None:
    """A thread moves the element at one position in GROUP planes. Spare lanes repeat the last."""
    group, position = find_task(small)
    if position >= small:
        return
    values = cuda.local.array(GROUP, x.dtype)
    targets = cuda.local.array(GROUP, np.int64)
    source, places, target = x.flat, indices.flat, out.flat
    # All loads come before the stores, since the compiler will not reorder what might alias.
    for lane in range(GROUP):
        element = min(group * GROUP + lane, planes - 1) * small + position
        values[lane], targets[lane] = source[element], clamp(places[element], large)
    for lane in range(GROUP):
        target[min(group * GROUP + lane, planes - 1) * large + targets[lane]] = values[lane]


@kernel
def gather(
    grad_out: Array, indices: Array, grad_x: Array, planes: int, large: int, small: int
) -> None:
    """The transpose of `scatter`."""
    group, position = find_task(small)
    if position >= small:
        return
    values = cuda.local.array(GROUP, grad_out.dtype)
    source, places, target = grad_out.flat, indices.flat, grad_x.flat
    for lane in range(GROUP):
        plane = min(group * GROUP + lane, planes - 1)
        values[lane] = source[plane * large + clamp(places[plane * small + position], large)]
    for lane in range(GROUP):
        target[min(group * GROUP + lane, planes - 1) * small + position] = values[lane]


def unpool(x: Array, indices: Array, *, output_size: Sequence[int], into: Array) -> None:
    planes, small, large = _sizes(x, into)
    if planes >= FEWEST_PLANES and PLANE_THREADS <= small < 2**31 and 0 < large < 2**31:
        launch(scatter_while_clearing, planes, PLANE_THREADS, x, indices, into, small, large)
    else:
        clear(into)
        _move(scatter, x, indices, into, planes, small, large)


def unpool_grad(
    x: Array, indices: Array, grad_out: Array, *, output_size: Sequence[int], into: Array
) -> None:
    if grad_out.size == 0:
        clear(into)
    _move(gather, grad_out, indices, into, *_sizes(x, grad_out))


def _sizes(x: Array, out: Array) -> tuple[int, int, int]:
    """How many planes there are, and the elements in one before and after unpooling."""
    return math.prod(x.shape[:2]), math.prod(x.shape[2:]), math.prod(out.shape[2:])


def _move(
    mover: Kernel, source: Array, indices: Array, target: Array, planes: int, small: int, large: int
) -> None:
    require_32_bits(large, "elements in a plane")
    groups = ceil_div(planes, GROUP) if large else 0
    launch_tasks(mover, groups, small, source, indices, target, planes, large)
