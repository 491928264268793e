"""The kernels of roi_align in max mode, which must visit every sample."""

import numpy as np

from roicheck.cpu.jit import inline, kernel, subroutine
from roicheck.cpu.lanes import LANES, Vector, load, repeat, store, where
from roicheck.cpu.sampling import Axis, interpolate, interpolate_grad, new_taps, place_taps
from roicheck.cpu.tiles import (
    Boxes,
    boxes_of,
    clear,
    filled,
    flush_tile,
    locate_tile,
    new_tile,
    prefetch_share,
    to_tile,
    transpose,
    zero_tile,
)


@kernel
def forward(
    first: int, stop: int, x: np.ndarray, boxes: Boxes, axes: tuple[Axis, Axis], out: np.ndarray
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows), new_taps(columns)
    bins = new_tile(out.shape[2], LANES, out.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_tile(x[image, channels])
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3])
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2])
            pooled = out[box, channels]
            if my == 0 or mx == 0:
                clear(bins, len(bins))
            else:
                _max(tile, columns.size, row_taps, column_taps, my, mx, bins, pooled)
            transpose(bins, pooled)


@kernel
def backward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    grad_x: np.ndarray,
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows), new_taps(columns)
    grad_tile = zero_tile(x.shape[2], min(x.shape[1], LANES), x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile, bins = to_tile(x[image, channels]), zero_tile(grad_out.shape[2], LANES, x.dtype)
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3])
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2])
            transpose(grad_out[box, channels], bins)
            upcoming = grad_out[boxes.successor[box], channels]
            _max_grad(tile, columns.size, grad_tile, row_taps, column_taps, my, mx, bins, upcoming)
        flush_tile(grad_tile, grad_x[image, channels])


@subroutine
def _max(
    tile: np.ndarray,
    width: int,
    row_taps: np.ndarray,
    column_taps: np.ndarray,
    my: int,
    mx: int,
    bins: np.ndarray,
    pooled: np.ndarray,
) -> None:
    for i in range(len(row_taps)):
        for j in range(len(column_taps)):
            prefetch_share(pooled, i * len(column_taps) + j)
            largest, _ = _largest_sample(tile, width, row_taps[i, :my], column_taps[j, :mx])
            store(bins, i * len(column_taps) + j, largest)


@subroutine
def _max_grad(
    tile: np.ndarray,
    width: int,
    grad_tile: np.ndarray,
    row_taps: np.ndarray,
    column_taps: np.ndarray,
    my: int,
    mx: int,
    bins: np.ndarray,
    upcoming: np.ndarray,
) -> None:
    """Add one box to `grad_tile`: each bin's gradient goes to its largest sample in `tile`."""
    for i in range(len(row_taps)):
        for j in range(len(column_taps)):
            ys, xs = row_taps[i, :my], column_taps[j, :mx]
            prefetch_share(upcoming, i * len(column_taps) + j)
            grad = load(bins, i * len(column_taps) + j)
            _, winner = _largest_sample(tile, width, ys, xs)
            for u in range(len(ys)):
                for v in range(len(xs)):
                    share = where(winner == u * len(xs) + v, grad, 0)
                    interpolate_grad(grad_tile, width, ys[u], xs[v], share)


@inline
def _largest_sample(
    tile: np.ndarray, width: int, ys: np.ndarray, xs: np.ndarray
) -> tuple[Vector, Vector]:
    """Each channel's largest sample, and the row-major number of the first that reaches it."""
    largest, winner = filled(tile, -np.inf), repeat(np.int32(0))
    for u in range(len(ys)):
        for v in range(len(xs)):
            sample = interpolate(tile, width, ys[u], xs[v])
            winner = where(sample > largest, u * len(xs) + v, winner)
            largest = where(sample > largest, sample, largest)
    return largest, winner
