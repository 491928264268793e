"""roi_pool and its gradient, which finds each window's maximum again rather than storing it."""

import numpy as np

from roicheck.cuda.bins import (
    Bin,
    Sizes,
    fill,
    input_index,
    launch_bins,
    locate_bin,
    output_index,
    sizes_of,
    store,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.geometry import roi_pool_window, round_half_away, rounded_product
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, kernel

NOWHERE = -1


@device_function
def window(rois: Array, scale: float, bin: Bin, sizes: Sizes) -> tuple[int, int, int, int]:
    x1 = round_half_away(rounded_product(rois[bin.box, 0], scale))
    y1 = round_half_away(rounded_product(rois[bin.box, 1], scale))
    x2 = round_half_away(rounded_product(rois[bin.box, 2], scale))
    y2 = round_half_away(rounded_product(rois[bin.box, 3], scale))
    top, bottom = roi_pool_window(y1, y2, bin.i, sizes.pooled_height, sizes.height)
    left, right = roi_pool_window(x1, x2, bin.j, sizes.pooled_width, sizes.width)
    return top, bottom, left, right


@device_function
def find_maxima(
    x: Array, rois: Array, scale: float, bin: Bin, sizes: Sizes, maxima: Array, where: Array
) -> None:
    """Each lane's first maximum and its pixel; 0 and NOWHERE in an empty window."""
    real = type(scale)
    top, bottom, left, right = window(rois, scale, bin, sizes)
    fill(maxima, real(0))
    fill(where, NOWHERE)
    for row in range(top, bottom):
        for pixel in range(row * sizes.width + left, row * sizes.width + right):
            for lane in range(GROUP):
                if lane < bin.lanes:
                    value = real(x[input_index(bin, lane, pixel)])
                    if pixel == top * sizes.width + left or value > maxima[lane]:
                        maxima[lane], where[lane] = value, pixel


@kernel
def take_maxima(
    x: Array, rois: Array, batch_index: Array, scale: float, out: Array, sizes: Sizes, tasks: int
) -> None:
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array(GROUP, np.int64)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, False)
        find_maxima(x, rois, scale, bin, sizes, maxima, where)
        store(out, bin, maxima)


@kernel
def route_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    scale: float,
    grad_x: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    real = type(scale)
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array(GROUP, np.int64)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, False)
        find_maxima(x, rois, scale, bin, sizes, maxima, where)
        for lane in range(GROUP):
            if where[lane] != NOWHERE:
                grad = real(grad_out[output_index(bin, lane)])
                cuda.atomic.add(grad_x, input_index(bin, lane, where[lane]), grad)


def roi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    into: Array,
) -> None:
    scale = rois.dtype.type(spatial_scale)
    sizes = sizes_of(x, into)
    launch_bins(take_maxima, sizes, x.ravel(), rois, batch_index, scale, into.ravel())


def roi_pool_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    into: Array,
) -> None:
    scale = rois.dtype.type(spatial_scale)
    sizes = sizes_of(x, grad_out)
    with accumulator(into) as grad_x:
        launch_bins(
            route_to_maxima, sizes, x.ravel(), grad_out.ravel(), rois, batch_index, scale, grad_x
        )
