"""roi_pool and its gradient, which finds each window's maximum again rather than storing it."""

import numpy as np

from roicheck.cuda.bins import (
    Bin,
    Shape,
    input_index,
    launch_bins,
    locate_bin,
    output_index,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.geometry import roi_pool_window, round_half_away, rounded_product
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, kernel

NOWHERE = -1


@device_function
def window(rois: Array, scale: float, bin: Bin, pooled_shape: Shape, map_shape: Shape) -> Shape:
    x1 = round_half_away(rounded_product(rois[bin.box, 0], scale))
    y1 = round_half_away(rounded_product(rois[bin.box, 1], scale))
    x2 = round_half_away(rounded_product(rois[bin.box, 2], scale))
    y2 = round_half_away(rounded_product(rois[bin.box, 3], scale))
    top, bottom = roi_pool_window(y1, y2, bin.i, pooled_shape[2], map_shape[2])
    left, right = roi_pool_window(x1, x2, bin.j, pooled_shape[3], map_shape[3])
    return top, bottom, left, right


@device_function
def find_maxima(x: Array, bin: Bin, edges: Shape, maxima: Array, where: Array) -> None:
    """Each lane's first maximum and its row and column; 0 and NOWHERE in an empty window."""
    real = type(maxima[0])
    top, bottom, left, right = edges
    for lane in range(GROUP):
        maxima[lane], where[lane, 0] = real(0), NOWHERE
    for row in range(top, bottom):
        for column in range(left, right):
            is_first = row == top and column == left
            for lane in range(GROUP):
                if lane < bin.lanes:
                    value = real(x[input_index(bin, lane, row, column)])
                    if is_first or value > maxima[lane]:
                        maxima[lane], where[lane, 0], where[lane, 1] = value, row, column


@kernel
def take_maxima(
    x: Array, rois: Array, batch_index: Array, scale: float, out: Array, tasks: int
) -> None:
    pooled_shape, map_shape = out.shape, x.shape
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), np.int64)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, False)
        find_maxima(x, bin, window(rois, scale, bin, pooled_shape, map_shape), maxima, where)
        for lane in range(GROUP):
            if lane < bin.lanes:
                out[output_index(bin, lane)] = maxima[lane]


@kernel
def route_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    scale: float,
    grad_x: Array,
    tasks: int,
) -> None:
    real = type(scale)
    pooled_shape, map_shape = grad_out.shape, x.shape
    maxima = cuda.local.array(GROUP, rois.dtype)
    where = cuda.local.array((GROUP, 2), np.int64)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, False)
        find_maxima(x, bin, window(rois, scale, bin, pooled_shape, map_shape), maxima, where)
        for lane in range(GROUP):
            if where[lane, 0] != NOWHERE:
                pixel = input_index(bin, lane, where[lane, 0], where[lane, 1])
                cuda.atomic.add(grad_x, pixel, real(grad_out[output_index(bin, lane)]))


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
    launch_bins(take_maxima, into, x, rois, batch_index, scale, into)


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
    with accumulator(into) as grad_x:
        launch_bins(route_to_maxima, grad_out, x, grad_out, rois, batch_index, scale, grad_x)
