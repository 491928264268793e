"""Matrix products for deform_conv2d, since Numba has no cuBLAS. They sum in a fixed order.

A block works out a tile of a product, and each of its threads SPAN×SPAN elements in registers. The
shared axis is taken DEPTH at a time: while one such slab of both factors is multiplied in shared
memory, the next is on its way.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cuda.buffers import workspace
from roicheck.cuda.launch import ceil_div, divide, divide_up, find_task, launch, launch_tasks
from roicheck.cuda.runtime import Array, cuda, device_function, kernel

SPAN, DEPTH = 8, 16
THREADS_DOWN, THREADS_ACROSS = 8, 16
THREADS = THREADS_DOWN * THREADS_ACROSS
ROWS, COLUMNS = THREADS_DOWN * SPAN, THREADS_ACROSS * SPAN
# Each thread's share of a slab.
FROM_LEFT, FROM_RIGHT = ROWS * DEPTH // THREADS, COLUMNS * DEPTH // THREADS
# The spare column puts each row in other banks.
LEFT_SLAB, RIGHT_SLAB = (DEPTH, ROWS + 1), (DEPTH, COLUMNS + 1)
# A sum over images is split into about this many blocks, to fill the GPU.
ENOUGH_BLOCKS = 512


class Shape(NamedTuple):
    """The sizes of a product: (rows, depth) times (depth, columns), for each image and group."""

    images: int
    groups: int
    rows: int
    depth: int
    columns: int


class Factor(NamedTuple):
    """A contiguous array of the left or right matrices of a product, or of their transposes."""

    array: Array
    transposed: bool = False
    per_image: bool = True


def multiply(
    left: Factor,
    right: Factor,
    shape: Shape,
    real: np.dtype,
    product: Array,
    bias: Array | None = None,
) -> None:
    """Fill `product` (images, groups, rows, columns), summing in the dtype `real`.

    `bias` (groups, rows) is added to every column.
    """
    _launch(left, right, shape, real, product, shape.images, ceil_div(shape.depth, DEPTH), bias)


def multiply_and_sum(
    left: Factor, right: Factor, shape: Shape, real: np.dtype, total: Array
) -> None:
    """Fill `total` (groups, rows, columns) with the sum of the images' products."""
    slabs = shape.images * ceil_div(shape.depth, DEPTH)
    slabs_per_part = max(ceil_div(slabs * _tiles(shape), ENOUGH_BLOCKS), 1)
    parts = max(ceil_div(slabs, slabs_per_part), 1)
    sums = workspace("parts of a product", parts * total.size, real)
    _launch(left, right, shape, real, sums, parts, min(slabs_per_part, slabs))
    launch_tasks(add_parts, 1, total.size, sums, parts, total)


def sum_rows(product: Array, shape: Shape, real: np.dtype, total: Array) -> None:
    """Fill `total` (groups, rows) with the sums of `product` over its images and columns."""
    sums = workspace("parts of a product", THREADS * total.size, real)
    given = product, shape.images, total.size, shape.columns, real.type(0), sums
    launch_tasks(add_columns, total.size, THREADS, *given)
    launch_tasks(add_parts, 1, total.size, sums, THREADS, total)


def _tiles(shape: Shape) -> int:
    return shape.groups * ceil_div(shape.rows, ROWS) * ceil_div(shape.columns, COLUMNS)


def _launch(
    left: Factor,
    right: Factor,
    shape: Shape,
    real: np.dtype,
    product: Array,
    parts: int,
    slabs_per_part: int,
    bias: Array | None = None,
) -> None:
    # A kernel cannot be passed None, so any array stands in for an absent bias.
    added = (left.array, False) if bias is None else (bias, True)
    arguments = *left, *right, *shape, real.type(0), product, slabs_per_part, *added
    launch(multiply_tiles, parts * _tiles(shape), THREADS, *arguments)


@device_function
def _walk(tile_lines: int, along_depth: bool) -> tuple[int, int, int, int]:
    """The line and the depth of a thread's first element of a slab, and the steps to its next.

    A line is a row of the left factor or a column of the right. A warp reads neighbours in memory.
    """
    if along_depth:
        line, depth = divide(cuda.threadIdx.x, DEPTH)
        return line, depth, THREADS // DEPTH, 0
    depth, line = divide(cuda.threadIdx.x, tile_lines)
    return line, depth, 0, divide(THREADS, tile_lines)[0]


@device_function
def _fetch(
    values: Array,
    factor: Array,
    along_depth: bool,
    matrix: int,
    size: tuple[int, int],
    corner: tuple[int, int],
    tile_lines: int,
) -> None:
    """Read a thread's share of a slab. Whatever lies beyond the matrix is 0.

    `size` and `corner` are in lines and depth.
    """
    real, (lines, depths) = type(values[0]), size
    line, depth, line_step, depth_step = _walk(tile_lines, along_depth)
    line, depth = corner[0] + line, corner[1] + depth
    element = matrix * lines * depths
    element += line * depths + depth if along_depth else depth * lines + line
    step = line_step * depths + depth_step * lines
    for index in range(len(values)):
        values[index] = real(factor.flat[element]) if (line < lines) & (depth < depths) else real(0)
        line, depth, element = line + line_step, depth + depth_step, element + step


@device_function
def _share(slab: Array, values: Array, along_depth: bool, tile_lines: int) -> None:
    line, depth, line_step, depth_step = _walk(tile_lines, along_depth)
    element = depth * (tile_lines + 1) + line
    for index in range(len(values)):
        slab.flat[element] = values[index]
        element += depth_step * (tile_lines + 1) + line_step


@kernel
def multiply_tiles(
    left: Array,
    left_transposed: bool,
    left_per_image: bool,
    right: Array,
    right_transposed: bool,
    right_per_image: bool,
    images: int,
    groups: int,
    rows: int,
    depth: int,
    columns: int,
    zero: float,
    product: Array,
    slabs_per_part: int,
    bias: Array,
    has_bias: bool,
) -> None:
    """Sum a run of slabs into each part of `product`. Slabs are numbered across the images."""
    real = type(zero)
    left_slab, right_slab = cuda.shared.array(LEFT_SLAB, real), cuda.shared.array(RIGHT_SLAB, real)
    lefts, rights = cuda.local.array(FROM_LEFT, real), cuda.local.array(FROM_RIGHT, real)
    sums = cuda.local.array((SPAN, SPAN), real)
    for i in range(SPAN):
        for j in range(SPAN):
            sums[i, j] = zero

    rest, tile_row = divide(cuda.blockIdx.x, divide_up(rows, ROWS))
    matrix, tile_column = divide(rest, divide_up(columns, COLUMNS))
    part, group = divide(matrix, groups)
    top, start = tile_row * ROWS, tile_column * COLUMNS
    down, across = divide(cuda.threadIdx.x, THREADS_ACROSS)
    has_elements = (top + down < rows) & (start + across < columns)
    slabs = divide_up(depth, DEPTH)
    first = part * slabs_per_part
    stop = min(first + slabs_per_part, images * slabs)

    # Each round fetches one slab and multiplies the one before.
    for slab in range(first, stop + 1):
        if slab < stop:
            image, index = divide(slab, slabs)
            own, k = image * groups + group, index * DEPTH
            which = own if left_per_image else group
            _fetch(lefts, left, not left_transposed, which, (rows, depth), (top, k), ROWS)
            which = own if right_per_image else group
            _fetch(rights, right, right_transposed, which, (columns, depth), (start, k), COLUMNS)
        for k in range(DEPTH if has_elements & (slab > first) else 0):
            for i in range(SPAN):
                value = left_slab.flat[k * (ROWS + 1) + i * THREADS_DOWN + down]
                for j in range(SPAN):
                    other = right_slab.flat[k * (COLUMNS + 1) + j * THREADS_ACROSS + across]
                    sums[i, j] += value * other
        if slab < stop:
            cuda.syncthreads()
            _share(left_slab, lefts, not left_transposed, ROWS)
            _share(right_slab, rights, right_transposed, COLUMNS)
            cuda.syncthreads()

    for i in range(SPAN):
        for j in range(SPAN):
            row, column = top + i * THREADS_DOWN + down, start + j * THREADS_ACROSS + across
            if row < rows and column < columns:
                if has_bias:
                    sums[i, j] += real(bias.flat[group * rows + row])
                product.flat[(matrix * rows + row) * columns + column] = sums[i, j]


@kernel
def add_columns(
    product: Array, images: int, rows: int, columns: int, zero: float, sums: Array, parts: int
) -> None:
    """Sum every `parts`-th column of a row, across the images."""
    row, part = find_task(parts)
    if part < parts:
        value = zero
        for image in range(images):
            first = (image * rows + row) * columns + part
            for turn in range(divide(columns + parts - 1 - part, parts)[0]):
                value += type(zero)(product.flat[first + turn * parts])
        sums.flat[part * rows + row] = value


@kernel
def add_parts(sums: Array, parts: int, total: Array, size: int) -> None:
    _, element = find_task(size)
    if element < size:
        value = sums.flat[element]
        for part in range(1, parts):
            value += sums.flat[part * size + element]
        total.flat[element] = value
