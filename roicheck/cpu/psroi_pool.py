"""psroi_pool and its gradient, one bin of a tile of output channels at a time."""

import numpy as np

from roicheck import geometry
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.lanes import load
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.pooling import Axis, pooling_axes
from roicheck.cpu.position_sensitive import count_tasks, gather, locate_task, planes_by_bin, scatter
from roicheck.cpu.tiles import (
    Boxes,
    accumulate,
    boxes_of,
    filled,
    group_boxes,
    to_tile,
    transpose,
    zero_tile,
)

_round_half_away = inline(geometry.round_half_away)
_psroi_pool_extent = inline(geometry.psroi_pool_extent)
_psroi_pool_window = inline(geometry.psroi_pool_window)
_bin_edge = inline(geometry.bin_edge)


@widens_16_bit_floats
def psroi_pool(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: np.ndarray,
) -> None:
    axes = pooling_axes(x, (pooled_height, pooled_width), spatial_scale)
    boxes = group_boxes(rois, batch_index, len(x))
    x = read_only(planes_by_bin(x, output_channels))
    run_tasks(
        _forward, x, boxes, axes, planes(into), tasks=count_tasks(x), elements=x.size + into.size
    )


@widens_16_bit_floats
def psroi_pool_grad(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    grad_out: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: np.ndarray,
) -> None:
    axes = pooling_axes(x, (pooled_height, pooled_width), spatial_scale)
    boxes = group_boxes(rois, batch_index, len(x))
    grad_x = planes_by_bin(into, output_channels)
    arguments = boxes, read_only(planes(grad_out)), axes, grad_x
    run_tasks(_backward, *arguments, tasks=count_tasks(grad_x), elements=x.size + grad_out.size)


@kernel
def _forward(
    first: int, stop: int, x: np.ndarray, boxes: Boxes, axes: tuple[Axis, Axis], out: np.ndarray
) -> None:
    rows, columns = axes
    for task in range(first, stop):
        image, channels, bin_index = locate_task(task, x)
        i, j = divmod(bin_index, columns.bins)
        tile = to_tile(x[image, channels, bin_index])
        for box in boxes_of(boxes, image):
            top, bottom = _window(rows, boxes.rois[box, 1], boxes.rois[box, 3], i)
            left, right = _window(columns, boxes.rois[box, 0], boxes.rois[box, 2], j)
            total = filled(tile, 0)
            for row in range(top, bottom):
                for column in range(left, right):
                    total += load(tile, row * columns.size + column)
            area = max((bottom - top) * (right - left), 1)
            scatter(total / area, out[box, channels], bin_index)


@kernel
def _backward(
    first: int,
    stop: int,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    grad_x: np.ndarray,
) -> None:
    rows, columns = axes
    for task in range(first, stop):
        image, channels, bin_index = locate_task(task, grad_x)
        i, j = divmod(bin_index, columns.bins)
        grad_planes = grad_x[image, channels, bin_index]
        grad_tile = zero_tile(grad_planes.shape[1], len(grad_planes), grad_x.dtype)
        for box in boxes_of(boxes, image):
            top, bottom = _window(rows, boxes.rois[box, 1], boxes.rois[box, 3], i)
            left, right = _window(columns, boxes.rois[box, 0], boxes.rois[box, 2], j)
            area = max((bottom - top) * (right - left), 1)
            share = gather(grad_out[box, channels], bin_index) / area
            for row in range(top, bottom):
                for column in range(left, right):
                    accumulate(grad_tile, row * columns.size + column, share)
        transpose(grad_tile, grad_planes)


@inline
def _window(axis: Axis, low: float, high: float, index: int) -> tuple[int, int]:
    start, step = _psroi_pool_extent(
        _round_half_away(low), _round_half_away(high), axis.scale, axis.bins
    )
    return _psroi_pool_window(
        _bin_edge(start, step, index), _bin_edge(start, step, index + 1), axis.size
    )
