"""roi_pool and its gradient, a tile of channels at a time."""

import numpy as np

from roicheck import geometry
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.lanes import LANES, Vector, load, repeat, store, where
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.pooling import Axis, pooling_axes
from roicheck.cpu.tiles import (
    Boxes,
    accumulate,
    boxes_of,
    count_tiles,
    filled,
    group_boxes,
    locate_tile,
    new_tile,
    prefetch_share,
    to_tile,
    transpose,
    zero_tile,
)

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
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_tile(x[image, channels])
        grad_tile = zero_tile(tile.shape[0], tile.shape[1], x.dtype)
        bins = zero_tile(grad_out.shape[2], LANES, x.dtype)
        for box in boxes_of(boxes, image):
            _place_windows(ys, rows, boxes.rois[box, 1], boxes.rois[box, 3])
            _place_windows(xs, columns, boxes.rois[box, 0], boxes.rois[box, 2])
            transpose(grad_out[box, channels], bins)
            upcoming = grad_out[boxes.successor[box], channels]
            for i in range(rows.bins):
                for j in range(columns.bins):
                    _, winner = _largest_pixel(tile, columns.size, ys[i], xs[j])
                    prefetch_share(upcoming, i * columns.bins + j)
                    grad = load(bins, i * columns.bins + j)
                    for row in range(ys[i, 0], ys[i, 1]):
                        for column in range(xs[j, 0], xs[j, 1]):
                            pixel = row * columns.size + column
                            accumulate(grad_tile, pixel, where(winner == pixel, grad, 0))
        transpose(grad_tile, grad_x[image, channels])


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
    largest, winner = filled(tile, 0 if is_empty else -np.inf), repeat(-1)
    for row in range(y[0], y[1]):
        for column in range(x[0], x[1]):
            pixel = row * width + column
            value = load(tile, pixel)
            winner = where(value > largest, pixel, winner)
            largest = where(value > largest, value, largest)
    return largest, winner
