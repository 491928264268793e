"""roi_align and its gradient, a tile of channels at a time.

The mean is separable. It goes by way of a strip: four rows of bins that are pooled along the rows
but not yet along the columns, with four vectors for each column of the map. A row of bins takes at
least one pass over the strip, even if it touches no row of the map, because the pass resets it.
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

# A strip's rows share each loop over a bin's columns, whose length the processor cannot predict.
_STRIP_ROWS = 4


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
    strip = zero_tile(columns.size * _STRIP_ROWS, LANES, x.dtype)
    bins = new_tile(_bins_in_whole_strips(rows, columns), LANES, x.dtype)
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
    strip = zero_tile(columns.size * _STRIP_ROWS, LANES, grad_x.dtype)
    grad_tile = zero_tile(pixels, min(depth, LANES), grad_x.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, images)
        bins = zero_tile(_bins_in_whole_strips(rows, columns), LANES, grad_x.dtype)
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
    support, width = support_of(columns, position), columns.bins
    for top in range(0, rows.bins, _STRIP_ROWS):
        for i in range(min(_STRIP_ROWS, rows.bins - top)):
            first, stop = term_bounds(rows, position, top + i)
            for u in range(first, max(stop, first + 1), ROWS_PER_PASS):
                starts, weights = _next_rows(rows, u, columns.size)
                for k in support:
                    column = columns.support[k]
                    total = load(strip, column * _STRIP_ROWS + i) if u > first else filled(tile, 0)
                    for r in range(ROWS_PER_PASS):
                        if r < stop - u:
                            total += weights[r] * load(tile, starts[r] + column)
                    store(strip, column * _STRIP_ROWS + i, total)
        for j in range(width):
            a = b = c = d = filled(tile, 0)
            for v in terms_of(columns, position, j):
                at, weight = columns.pixel[v] * _STRIP_ROWS, columns.weight[v]
                a, b = a + weight * load(strip, at), b + weight * load(strip, at + 1)
                c, d = c + weight * load(strip, at + 2), d + weight * load(strip, at + 3)
            for i, total in enumerate((a, b, c, d)):
                prefetch_share(pooled, top * width + j * _STRIP_ROWS + i)
                store(bins, (top + i) * width + j, total)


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
    support, width = support_of(columns, position), columns.bins
    for top in range(0, rows.bins, _STRIP_ROWS):
        for j in range(width):
            for i in range(_STRIP_ROWS):
                prefetch_share(upcoming, top * width + j * _STRIP_ROWS + i)
            at = top * width + j
            a, b = load(bins, at), load(bins, at + width)
            c, d = load(bins, at + 2 * width), load(bins, at + 3 * width)
            for v in terms_of(columns, position, j):
                at, weight = columns.pixel[v] * _STRIP_ROWS, columns.weight[v]
                accumulate(strip, at, weight * a)
                accumulate(strip, at + 1, weight * b)
                accumulate(strip, at + 2, weight * c)
                accumulate(strip, at + 3, weight * d)
        for i in range(min(_STRIP_ROWS, rows.bins - top)):
            first, stop = term_bounds(rows, position, top + i)
            for u in range(first, max(stop, first + 1), ROWS_PER_PASS):
                starts, weights = _next_rows(rows, u, columns.size)
                for k in support:
                    column = columns.support[k]
                    total = load(strip, column * _STRIP_ROWS + i)
                    if stop - u <= ROWS_PER_PASS:
                        store(strip, column * _STRIP_ROWS + i, filled(strip, 0))
                    for r in range(ROWS_PER_PASS):
                        if r < stop - u:
                            accumulate(grad_tile, starts[r] + column, weights[r] * total)


@inline
def _bins_in_whole_strips(rows: Weights, columns: Weights) -> int:
    """The number of bins with the spare rows of the last strip, which a gradient keeps at zero."""
    return -(-rows.bins // _STRIP_ROWS) * _STRIP_ROWS * columns.bins


@inline
def _next_rows(rows: Weights, u: int, width: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """The first pixels and the weights of a pass's rows, as tuples, which stay in registers."""
    y, weight = rows.pixel, rows.weight
    return (
        (y[u] * width, y[u + 1] * width, y[u + 2] * width, y[u + 3] * width),
        (weight[u], weight[u + 1], weight[u + 2], weight[u + 3]),
    )
