"""roi_align and its gradient, a tile of channels at a time.

The mean is separable. It goes by way of a strip: a row of bins that is pooled along the rows but
not yet along the columns, with a vector for each column of the map. A row of bins takes at least
one pass over the strip, even if it touches no row of the map, because the pass also resets it.
"""

import numpy as np

from roicheck.cpu import roi_align_max
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.lanes import LANES, load, store
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.sampling import sampling_axes
from roicheck.cpu.separable import (
    ROWS_PER_PASS,
    Weights,
    mean_weights,
    support_of,
    term_bounds,
    terms_of,
)
from roicheck.cpu.tiles import (
    Boxes,
    accumulate,
    count_tiles,
    filled,
    flush_tile,
    group_boxes,
    locate_tile,
    new_tile,
    positions_of,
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
    inputs = read_only(planes(x)), boxes
    size = {"tasks": count_tiles(*x.shape[:2]), "elements": x.size + into.size}
    if mode == "max":
        run_tasks(roi_align_max.forward, *inputs, axes, planes(into), **size)
    else:
        run_tasks(_forward, *inputs, mean_weights(boxes, axes), planes(into), **size)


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
    inputs = boxes, read_only(planes(grad_out))
    size = {"tasks": count_tiles(*x.shape[:2]), "elements": x.size + grad_out.size}
    if mode == "max":
        run_tasks(roi_align_max.backward, read_only(planes(x)), *inputs, axes, planes(into), **size)
    else:
        run_tasks(_backward, *inputs, mean_weights(boxes, axes), planes(into), **size)


@kernel
def _forward(
    first: int,
    stop: int,
    x: np.ndarray,
    boxes: Boxes,
    weights: tuple[Weights, Weights],
    out: np.ndarray,
) -> None:
    rows, columns = weights
    strip, bins = new_tile(columns.size, LANES, x.dtype), new_tile(out.shape[2], LANES, x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        tile = to_tile(x[image, channels])
        for position in positions_of(boxes, image):
            pooled = out[boxes.order[position], channels]
            _average(tile, rows, columns, position, strip, bins, pooled)
            transpose(bins, pooled)


@kernel
def _backward(
    first: int,
    stop: int,
    boxes: Boxes,
    grad_out: np.ndarray,
    weights: tuple[Weights, Weights],
    grad_x: np.ndarray,
) -> None:
    rows, columns = weights
    images, depth, pixels = grad_x.shape
    strip = zero_tile(columns.size, LANES, grad_x.dtype)
    grad_tile = zero_tile(pixels, min(depth, LANES), grad_x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, images)
        bins = zero_tile(grad_out.shape[2], LANES, grad_x.dtype)
        for position in positions_of(boxes, image):
            box = boxes.order[position]
            transpose(grad_out[box, channels], bins)
            upcoming = grad_out[boxes.successor[box], channels]
            _average_grad(grad_tile, rows, columns, position, strip, bins, upcoming)
        flush_tile(grad_tile, grad_x[image, channels])


@inline
def _average(
    tile: np.ndarray,
    rows: Weights,
    columns: Weights,
    position: int,
    strip: np.ndarray,
    bins: np.ndarray,
    pooled: np.ndarray,
) -> None:
    """Fill `bins` for one box, and prefetch `pooled`, where they go next."""
    support = support_of(columns, position)
    for i in range(rows.bins):
        first, stop = term_bounds(rows, position, i)
        for u in range(first, max(stop, first + 1), ROWS_PER_PASS):
            starts, weights = _next_rows(rows, u, columns.size)
            for k in support:
                column = columns.support[k]
                total = load(strip, column) if u > first else filled(tile, 0)
                for r in range(ROWS_PER_PASS):
                    if r < stop - u:
                        total += weights[r] * load(tile, starts[r] + column)
                store(strip, column, total)
        for j in range(columns.bins):
            prefetch_share(pooled, i * columns.bins + j)
            total = filled(tile, 0)
            for v in terms_of(columns, position, j):
                total += columns.weight[v] * load(strip, columns.pixel[v])
            store(bins, i * columns.bins + j, total)


@inline
def _average_grad(
    grad_tile: np.ndarray,
    rows: Weights,
    columns: Weights,
    position: int,
    strip: np.ndarray,
    bins: np.ndarray,
    upcoming: np.ndarray,
) -> None:
    """Add one box's `bins` to `grad_tile`, and prefetch the `upcoming` ones.

    The strip is zero before and after.
    """
    support = support_of(columns, position)
    for i in range(rows.bins):
        for j in range(columns.bins):
            prefetch_share(upcoming, i * columns.bins + j)
            grad = load(bins, i * columns.bins + j)
            for v in terms_of(columns, position, j):
                accumulate(strip, columns.pixel[v], columns.weight[v] * grad)
        first, stop = term_bounds(rows, position, i)
        for u in range(first, max(stop, first + 1), ROWS_PER_PASS):
            starts, weights = _next_rows(rows, u, columns.size)
            for k in support:
                column = columns.support[k]
                total = load(strip, column)
                if stop - u <= ROWS_PER_PASS:
                    store(strip, column, filled(strip, 0))
                for r in range(ROWS_PER_PASS):
                    if r < stop - u:
                        accumulate(grad_tile, starts[r] + column, weights[r] * total)


@inline
def _next_rows(rows: Weights, u: int, width: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The first pixels and the weights of a pass's rows, as tuples, which stay in registers."""
    y, weight = rows.pixel, rows.weight
    return (
        (y[u] * width, y[u + 1] * width, y[u + 2] * width, y[u + 3] * width),
        (weight[u], weight[u + 1], weight[u + 2], weight[u + 3]),
    )
