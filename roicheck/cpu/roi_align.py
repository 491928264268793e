"""roi_align and its gradient, a tile of channels at a time."""

import numpy as np

from roicheck.cpu.jit import inline, kernel, subroutine
from roicheck.cpu.lanes import LANES, Vector, load, repeat, store, where
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.sampling import (
    Axis,
    interpolate,
    interpolate_grad,
    new_taps,
    place_taps,
    sampling_axes,
)
from roicheck.cpu.strips import (
    Strip,
    assign_slots,
    new_strip,
    pool_columns,
    pool_rows,
    spread_over_columns,
    spread_over_rows,
)
from roicheck.cpu.tiles import (
    Boxes,
    boxes_of,
    clear,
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


@widens_16_bit_floats
def roi_align(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: np.ndarray,
) -> None:
    axes = sampling_axes(x, (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned)
    boxes = group_boxes(rois, batch_index, len(x))
    arguments = read_only(planes(x)), boxes, axes, mode == "max", planes(into)
    run_tasks(_forward, *arguments, tasks=count_tiles(*x.shape[:2]), elements=x.size + into.size)


@widens_16_bit_floats
def roi_align_grad(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    grad_out: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: np.ndarray,
) -> None:
    axes = sampling_axes(x, (pooled_height, pooled_width), spatial_scale, sampling_ratio, aligned)
    boxes = group_boxes(rois, batch_index, len(x))
    arguments = (
        read_only(planes(x)),
        boxes,
        read_only(planes(grad_out)),
        axes,
        mode == "max",
        planes(into),
    )
    run_tasks(
        _backward, *arguments, tasks=count_tiles(*x.shape[:2]), elements=x.size + grad_out.size
    )


@kernel
def _forward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    axes: tuple[Axis, Axis],
    use_max: bool,
    out: np.ndarray,
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows, rows.bins), new_taps(columns, columns.bins)
    strip = new_strip(columns.size, column_taps, x.dtype)
    bins = new_tile(out.shape[2], LANES, out.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_tile(x[image, channels])
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3], 0)
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2], 0)
            pooled = out[box, channels]
            if my * mx == 0:
                clear(bins, len(bins))
            elif use_max:
                _max(tile, row_taps, column_taps, my, mx, bins, pooled)
            else:
                _average(strip, tile, row_taps, column_taps, my, mx, bins, pooled)
            transpose(bins, pooled)


@kernel
def _backward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    grad_out: np.ndarray,
    axes: tuple[Axis, Axis],
    use_max: bool,
    grad_x: np.ndarray,
) -> None:
    rows, columns = axes
    row_taps, column_taps = new_taps(rows, rows.bins), new_taps(columns, columns.bins)
    strip = new_strip(columns.size, column_taps, x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        grad_planes = grad_x[image, channels]
        grad_tile = zero_tile(grad_planes.shape[1], len(grad_planes), x.dtype)
        tile = to_tile(x[image, channels]) if use_max else grad_tile
        bins = zero_tile(grad_out.shape[2], LANES, x.dtype)
        for box in boxes_of(boxes, image):
            my = place_taps(row_taps, rows, boxes.rois[box, 1], boxes.rois[box, 3], 0)
            mx = place_taps(column_taps, columns, boxes.rois[box, 0], boxes.rois[box, 2], 0)
            transpose(grad_out[box, channels], bins)
            upcoming = grad_out[boxes.successor[box], channels]
            if use_max:
                _max_grad(tile, grad_tile, row_taps, column_taps, my, mx, bins, upcoming)
            else:
                _average_grad(strip, grad_tile, row_taps, column_taps, my, mx, bins, upcoming)
        transpose(grad_tile, grad_planes)


@subroutine
def _average(
    strip: Strip,
    tile: np.ndarray,
    row_taps: np.ndarray,
    column_taps: np.ndarray,
    my: int,
    mx: int,
    bins: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """Fill `bins` for one box, and prefetch `pooled`, where they go next."""
    slots = assign_slots(strip, column_taps, mx)
    for i in range(len(row_taps)):
        pool_rows(strip, slots, row_taps[i, :my], tile)
        for j in range(len(column_taps)):
            prefetch_share(pooled, i * len(column_taps) + j)
            total = pool_columns(strip, column_taps[j, :mx])
            store(bins, i * len(column_taps) + j, total / (my * mx))


@subroutine
def _average_grad(
    strip: Strip,
    grad_tile: np.ndarray,
    row_taps: np.ndarray,
    column_taps: np.ndarray,
    my: int,
    mx: int,
    bins: np.ndarray,
    upcoming: np.ndarray,
) -> None:
    """Add one box to `grad_tile`. Measurably slower if inlined."""
    slots = assign_slots(strip, column_taps, mx)
    for i in range(len(row_taps)):
        clear(strip.sums, slots)
        for j in range(len(column_taps)):
            prefetch_share(upcoming, i * len(column_taps) + j)
            grad = load(bins, i * len(column_taps) + j)
            spread_over_columns(strip, column_taps[j, :mx], grad / max(my * mx, 1))
        spread_over_rows(strip, slots, row_taps[i, :my], grad_tile)


@subroutine
def _max(
    tile: np.ndarray,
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
            largest, _ = _largest_sample(tile, row_taps[i, :my], column_taps[j, :mx])
            store(bins, i * len(column_taps) + j, largest)


@subroutine
def _max_grad(
    tile: np.ndarray,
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
            _, winner = _largest_sample(tile, ys, xs)
            for u in range(len(ys)):
                for v in range(len(xs)):
                    share = where(winner == u * len(xs) + v, grad, 0)
                    interpolate_grad(grad_tile, ys[u], xs[v], share)


@inline
def _largest_sample(tile: np.ndarray, ys: np.ndarray, xs: np.ndarray) -> tuple[Vector, Vector]:
    """Each channel's largest sample, and the row-major number of the first that reaches it."""
    largest, winner = filled(tile, -np.inf), repeat(np.int32(0))
    for u in range(len(ys)):
        for v in range(len(xs)):
            sample = interpolate(tile, ys[u], xs[v])
            winner = where(sample > largest, u * len(xs) + v, winner)
            largest = where(sample > largest, sample, largest)
    return largest, winner
