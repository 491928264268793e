"""unpool and its gradient, for any number of spatial axes: the planes are flattened.

A thread moves the element at one position in each of a group of planes.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roicheck.cuda.buffers import as_bits, clear
from roicheck.cuda.launch import GROUP, ceil_div, launch_threads
from roicheck.cuda.runtime import Array, Kernel, cuda, kernel, unsigned


class Planes(NamedTuple):
    """How many planes there are, and the elements in one before and after unpooling."""

    number: int
    small: int
    large: int


@kernel
def scatter(x: Array, indices: Array, out: Array, planes: Planes, tasks: int) -> None:
    """Where indices repeat, any one of the writes wins."""
    values = cuda.local.array(GROUP, x.dtype)
    targets = cuda.local.array(GROUP, indices.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        group, position = divmod(task, planes.small)
        first = group * GROUP
        # Loads come before stores: the compiler will not reorder them, in case they overlap.
        for lane in range(GROUP):
            element = unsigned(min(first + lane, planes.number - 1) * planes.small + position)
            values[lane], targets[lane] = x[element], indices[element]
        for lane in range(GROUP):
            if first + lane < planes.number:
                out[unsigned((first + lane) * planes.large + targets[lane])] = values[lane]


@kernel
def gather(grad_out: Array, indices: Array, grad_x: Array, planes: Planes, tasks: int) -> None:
    values = cuda.local.array(GROUP, grad_out.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        group, position = divmod(task, planes.small)
        first = group * GROUP
        for lane in range(GROUP):
            plane = min(first + lane, planes.number - 1)
            target = indices[unsigned(plane * planes.small + position)]
            values[lane] = grad_out[unsigned(plane * planes.large + target)]
        for lane in range(GROUP):
            if first + lane < planes.number:
                grad_x[unsigned((first + lane) * planes.small + position)] = values[lane]


def unpool(x: Array, indices: Array, *, output_size: Sequence[int], into: Array) -> None:
    clear(into)
    _move(scatter, x, indices, into, output_size)


def unpool_grad(
    x: Array, indices: Array, grad_out: Array, *, output_size: Sequence[int], into: Array
) -> None:
    _move(gather, grad_out, indices, into, output_size)


def _move(
    mover: Kernel, source: Array, indices: Array, target: Array, output_size: Sequence[int]
) -> None:
    images, channels, *input_size = indices.shape
    planes = Planes(images * channels, math.prod(input_size), math.prod(map(int, output_size)))
    tasks = ceil_div(planes.number, GROUP) * planes.small
    launch_threads(mover, tasks, as_bits(source), indices.ravel(), as_bits(target), planes, tasks)
