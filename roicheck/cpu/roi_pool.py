"""roi_pool and its gradient, a tile of channels at a time."""

import numpy as np

from roicheck.cpu.intrinsics import prefetch
from roicheck.cpu.jit import inline, kernel, subroutine
from roicheck.cpu.lanes import LANES, Vector, load, repeat, store, where
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.pooling import Axis, pooling_axes
from roicheck.cpu.tiles import (
    Boxes,
    boxes_of,
    count_tiles,
    filled,
    group_boxes,
    locate_tile,
    new_tile,
    prefetch_share,
    to_tile,
    transpose,
)
from roicheck.kernel_math import geometry

_BOXES_AHEAD = 4

_round_half_away = inline(geometry.round_half_away)
_roi_pool_window = inline(geometry.roi_pool_window)


@widens_16_bit_floats
def roi_pool(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    into: np.ndarray,
) -> None:
    axes = pooling_axes(x, (pooled_height, pooled_width), spatial_scale)
    boxes = group_boxes(rois, batch_index, len(x))
    arguments = read_only(planes(x)), boxes, axes, planes(into)
    run_tasks(_forward, *arguments, tasks=count_tiles(*x.shape[:2]), elements=x.size + into.size)


@widens_16_bit_floats
def roi_pool_grad(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    grad_out: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    into: np.ndarray,
) -> None:
    if planes(x).shape[2] > np.iinfo(np.int32).max:
        raise NotImplementedError("a plane has more pixels than an int32 winner can number")
    axes = pooling_axes(x, (pooled_height, pooled_width), spatial_scale)
    boxes = group_boxes(rois, batch_index, len(x))
    arguments = read_only(planes(x)), boxes, read_only(planes(grad_out)), axes, planes(into)
    run_tasks(
        _backward, *arguments, tasks=count_tiles(*x.shape[:2]), elements=x.size + grad_out.size
    )


@kernel
def _forward(
    first: int, stop: int, x: np.ndarray, boxes: Boxes, axes: tuple[Axis, Axis], out: np.ndarray
) -> None:
    rows, columns = axes
    ys, xs = np.empty((rows.bins, 2), np.intp), np.empty((columns.bins, 2), np.intp)
    bins = new_tile(out.shape[2], LANES, out.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_tile(x[image, channels])
        for box in boxes_of(boxes, image):
            _place_windows(ys, rows, boxes.rois[box, 1], boxes.rois[box, 3])
            _place_windows(xs, columns, boxes.rois[box, 0], boxes.rois[box, 2])
            pooled = out[box, channels]
            for i in range(rows.bins):
                for j in range(columns.bins):
                    largest, _ = _largest_pixel(tile, columns.size, ys[i], xs[j])
                    prefetch_share(pooled, i * columns.bins + j)
                    store(bins, i * columns.bins + j, largest)
            transpose(bins, pooled)


@kernel
def _backward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    grad_x: np.ndarray,
) -> None:
    rows, columns = axes
    ys, xs = np.empty((rows.bins, 2), np.intp), np.empty((columns.bins, 2), np.intp)
    bins = np.empty((grad_out.shape[2], LANES), np.int32)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile, members = to_tile(x[image, channels]), boxes_of(boxes, image)
        winners = np.empty((len(members), tile.shape[1], len(bins)), np.int32)
        for k, box in enumerate(members):
            _place_windows(ys, rows, boxes.rois[box, 1], boxes.rois[box, 3])
            _place_windows(xs, columns, boxes.rois[box, 0], boxes.rois[box, 2])
            for i in range(rows.bins):
                for j in range(columns.bins):
                    _, winner = _largest_pixel(tile, columns.size, ys[i], xs[j])
                    store(bins, i * columns.bins + j, winner)
            transpose(bins, winners[k])
        for lane in range(tile.shape[1]):
            channel = channels.start + lane
            _route(winners[:, lane], grad_out[:, channel], members, grad_x[image, channel])


@subroutine
def _route(winners: np.ndarray, grads: np.ndarray, members: np.ndarray, plane: np.ndarray) -> None:
    """Give one channel's gradients to their winners. Unlike a tile, a plane stays in the cache."""
    plane[:] = 0
    for k, box in enumerate(members):
        ahead = min(k + _BOXES_AHEAD, len(members) - 1)
        for index in range(0, grads.shape[1], LANES):
            prefetch(grads, members[ahead], index)
            prefetch(winners, ahead, index)
        for index in range(grads.shape[1]):
            if winners[k, index] >= 0:
                plane[np.uint32(winners[k, index])] += grads[box, index]


@inline
def _place_windows(windows: np.ndarray, axis: Axis, low: float, high: float) -> None:
    """Fill each row of `windows` with the pixels [first, stop) of a bin."""
    first, last = _round_half_away(low * axis.scale), _round_half_away(high * axis.scale)
    for index in range(axis.bins):
        windows[index, 0], windows[index, 1] = _roi_pool_window(
            first, last, index, axis.bins, axis.size
        )


@inline
def _largest_pixel(
    tile: np.ndarray, width: int, y: np.ndarray, x: np.ndarray
) -> tuple[Vector, Vector]:
    """Each channel's maximum in a window and the first pixel that holds it; 0 and -1 if empty."""
    is_empty = y[0] >= y[1] or x[0] >= x[1]
    first = -1 if is_empty else y[0] * width + x[0]
    largest, winner = filled(tile, 0 if is_empty else -np.inf), repeat(np.int32(first))
    for row in range(y[0], y[1]):
        for column in range(x[0], x[1]):
            pixel = row * width + column
            value = load(tile, pixel)
            winner = where(value > largest, pixel, winner)
            largest = where(value > largest, value, largest)
    return largest, winner
