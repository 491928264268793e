"""unpool and its gradient, for any number of spatial axes: the planes are flattened.

A thread moves the element at one position in each of a group of planes.
"""

from collections.abc import Sequence

from roicheck.cuda.buffers import as_bits, clear
from roicheck.cuda.launch import GROUP, ceil_div, launch_threads
from roicheck.cuda.runtime import Array, Kernel, cuda, kernel


@kernel
def scatter(x: Array, indices: Array, out: Array, tasks: int) -> None:
    """Where indices repeat, any one of the writes wins."""
    planes, plane_size = indices.shape
    values = cuda.local.array(GROUP, x.dtype)
    targets = cuda.local.array(GROUP, indices.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        first, position = task // plane_size * GROUP, task % plane_size
        # Loads come before stores: the compiler will not reorder them, in case they overlap.
        for lane in range(GROUP):
            plane = min(first + lane, planes - 1)
            values[lane], targets[lane] = x[plane, position], indices[plane, position]
        for lane in range(GROUP):
            if first + lane < planes:
                out[first + lane, targets[lane]] = values[lane]


@kernel
def gather(grad_out: Array, indices: Array, grad_x: Array, tasks: int) -> None:
    planes, plane_size = indices.shape
    values = cuda.local.array(GROUP, grad_out.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        first, position = task // plane_size * GROUP, task % plane_size
        for lane in range(GROUP):
            plane = min(first + lane, planes - 1)
            values[lane] = grad_out[plane, indices[plane, position]]
        for lane in range(GROUP):
            if first + lane < planes:
                grad_x[first + lane, position] = values[lane]


def unpool(x: Array, indices: Array, *, output_size: Sequence[int], into: Array) -> None:
    clear(into)
    _move(scatter, x, indices, into)


def unpool_grad(
    x: Array, indices: Array, grad_out: Array, *, output_size: Sequence[int], into: Array
) -> None:
    _move(gather, grad_out, indices, into)


def _move(mover: Kernel, source: Array, indices: Array, target: Array) -> None:
    if indices.size == 0:
        return
    planes = indices.shape[0] * indices.shape[1]
    indices = indices.reshape(planes, -1)
    source, target = as_bits(source, planes, -1), as_bits(target, planes, -1)
    tasks = ceil_div(planes, GROUP) * indices.shape[1]
    launch_threads(mover, tasks, source, indices, target, tasks)
