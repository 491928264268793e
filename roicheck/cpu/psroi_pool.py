"""psroi_pool and its gradient, one row of bins of a tile of output channels at a time."""

import numpy as np

from roicheck.cpu.jit import inline, kernel, subroutine
from roicheck.cpu.lanes import load, store
from roicheck.cpu.launch import read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.pooling import Axis, pooling_axes
from roicheck.cpu.position_sensitive import (
    count_tasks,
    gather_row,
    locate_task,
    new_bin_tile,
    new_row,
    planes_by_bin,
    scatter_row,
)
from roicheck.cpu.tiles import (
    Boxes,
    accumulate,
    boxes_of,
    filled,
    flush_tile,
    group_boxes,
    transpose,
)
from roicheck.kernel_math import geometry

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
    x = read_only(planes_by_bin(x, into))
    run_tasks(_forward, x, boxes, axes, into, tasks=count_tasks(x), elements=x.size + into.size)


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
    grad_x = planes_by_bin(into, grad_out)
    arguments = boxes, read_only(grad_out), axes, grad_x
    run_tasks(_backward, *arguments, tasks=count_tasks(grad_x), elements=x.size + grad_out.size)


@kernel
def _forward(
    first: int, stop: int, x: np.ndarray, boxes: Boxes, axes: tuple[Axis, Axis], out: np.ndarray
) -> None:
    width, tile = axes[1].size, new_bin_tile(x)
    for task in range(first, stop):
        image, channels, i = locate_task(task, x)
        members = boxes_of(boxes, image)
        ys, xs = _windows(boxes.rois, members, axes, i)
        means = new_row(out, len(members))
        for j in range(len(means)):
            transpose(x[image, channels, i, j], tile)
            for k in range(len(members)):
                top, bottom, left, right = ys[k, 0], ys[k, 1], xs[j, k, 0], xs[j, k, 1]
                total = filled(tile, 0)
                for row in range(top, bottom):
                    for column in range(left, right):
                        total += load(tile, row * width + column)
                store(means[j], k, total / max((bottom - top) * (right - left), 1))
        scatter_row(means, members, out[:, channels, i])


@kernel
def _backward(
    first: int,
    stop: int,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    grad_x: np.ndarray,
) -> None:
    width, grad_tile = axes[1].size, new_bin_tile(grad_x)
    for task in range(first, stop):
        image, channels, i = locate_task(task, grad_x)
        members = boxes_of(boxes, image)
        ys, xs = _windows(boxes.rois, members, axes, i)
        grads = new_row(grad_out, len(members))
        gather_row(grads, members, grad_out[:, channels, i])
        for j in range(len(grads)):
            for k in range(len(members)):
                top, bottom, left, right = ys[k, 0], ys[k, 1], xs[j, k, 0], xs[j, k, 1]
                share = load(grads[j], k) / max((bottom - top) * (right - left), 1)
                for row in range(top, bottom):
                    for column in range(left, right):
                        accumulate(grad_tile, row * width + column, share)
            flush_tile(grad_tile, grad_x[image, channels, i, j])


@subroutine
def _windows(
    rois: np.ndarray, members: np.ndarray, axes: tuple[Axis, Axis], i: int
) -> tuple[np.ndarray, np.ndarray]:
    """The pixels [first, stop) of row `i` of bins: rows by box, and columns by bin and box."""
    rows, columns = axes
    ys = np.empty((len(members), 2), np.intp)
    xs = np.empty((columns.bins, len(members), 2), np.intp)
    for k, box in enumerate(members):
        start, step = _extent(rows, rois[box, 1], rois[box, 3])
        ys[k, 0], ys[k, 1] = _window(rows, start, step, i)
        start, step = _extent(columns, rois[box, 0], rois[box, 2])
        for j in range(columns.bins):
            xs[j, k, 0], xs[j, k, 1] = _window(columns, start, step, j)
    return ys, xs


@inline
def _extent(axis: Axis, low: float, high: float) -> tuple[float, float]:
    return _psroi_pool_extent(_round_half_away(low), _round_half_away(high), axis.scale, axis.bins)


@inline
def _window(axis: Axis, start: float, step: float, index: int) -> tuple[int, int]:
    return _psroi_pool_window(
        _bin_edge(start, step, index), _bin_edge(start, step, index + 1), axis.size
    )
