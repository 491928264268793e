"""roi_pool and its gradient, which finds each window's maximum again rather than storing it."""

import numpy as np

from roicheck.cuda.bins import (
    Bin,
    Sizes,
    Window,
    box_ends,
    fill,
    find_bin,
    launch_bins,
    load,
    plane_of,
    pool,
    sizes_of,
    store,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.gathering import (
    BIN_TEAM,
    LANES,
    PIXEL_TEAM,
    Pixel,
    gather_pixels,
    launch_gathering,
    mark_box,
    store_in_table,
    table,
    table_index,
)
from roicheck.cuda.geometry import cells_near, roi_pool_window, round_half_away, rounded_product
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, int64, kernel, uint32, unsigned

# No pixel has this number, since a plane has fewer than 2³².
NOWHERE = 2**32 - 1


@device_function
def corner_pixels(rois: Array, box: int, scale: float) -> tuple[float, float, float, float]:
    x1, y1, x2, y2 = box_ends(rois, box)
    return (
        round_half_away(rounded_product(x1, scale)),
        round_half_away(rounded_product(y1, scale)),
        round_half_away(rounded_product(x2, scale)),
        round_half_away(rounded_product(y2, scale)),
    )


@device_function
def window_of(rois: Array, bin: Bin, sizes: Sizes, scale: float) -> Window:
    x1, y1, x2, y2 = corner_pixels(rois, bin.box, scale)
    top, bottom = roi_pool_window(y1, y2, bin.i, sizes.pooled_height, sizes.height)
    left, right = roi_pool_window(x1, x2, bin.j, sizes.pooled_width, sizes.width)
    return Window(top, bottom, left, right)


@device_function
def find_maxima(x: Array, bin: Bin, window: Window, maxima: Array, winners: Array) -> None:
    """Find each lane's first maximum and its pixel; 0 and NOWHERE in an empty window."""
    fill(maxima, 0)
    fill(winners, NOWHERE)
    real, flat, width = type(maxima[0]), x.flat, x.shape[3]
    for row in range(window.top, window.bottom):
        for pixel in range(row * width + window.left, row * width + window.right):
            is_first = pixel == window.top * width + window.left
            for lane in range(GROUP):
                value = real(flat[plane_of(bin, lane) + pixel])
                if is_first | (value > maxima[lane]):
                    maxima[lane], winners[lane] = value, pixel


@kernel
def take_maxima(
    x: Array, out: Array, rois: Array, batch_index: Array, scale: float, tasks: int
) -> None:
    sizes = sizes_of(x, out)
    bin = find_bin(tasks, sizes, batch_index, False, 1)
    if bin.lanes:
        maxima = cuda.local.array(GROUP, rois.dtype)
        unused = cuda.local.array(GROUP, np.uint32)
        find_maxima(x, bin, window_of(rois, bin, sizes, scale), maxima, unused)
        store(out, bin, maxima)


@kernel
def add_to_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    grad_x: Array,
    scale: float,
    tasks: int,
) -> None:
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, False, 1)
    if not bin.lanes:
        return
    values = cuda.local.array(GROUP, rois.dtype)
    winners = cuda.local.array(GROUP, np.uint32)
    find_maxima(x, bin, window_of(rois, bin, sizes, scale), values, winners)
    load(grad_out, bin, values)
    for lane in range(GROUP):
        if lane < bin.lanes and winners[lane] != NOWHERE:
            element = plane_of(bin, lane) + int64(winners[lane])
            cuda.atomic.add(grad_x, unsigned(element), values[lane])


@kernel
def tabulate_maxima(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    masks: Array,
    shares: Array,
    winner_table: Array,
    scale: float,
    tasks: int,
) -> None:
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, False, BIN_TEAM)
    if not bin.lanes:
        return
    values = cuda.local.array(GROUP, rois.dtype)
    winners = cuda.local.array(GROUP, np.uint32)
    window = window_of(rois, bin, sizes, scale)
    find_maxima(x, bin, window, values, winners)
    load(grad_out, bin, values)
    store_in_table(shares, sizes, bin, values)
    store_in_table(winner_table, sizes, bin, winners)
    mark_box(masks, sizes, bin, window, False)


@device_function
def bins_near(first_pixel: float, last_pixel: float, bins: int, pixel: int) -> tuple[int, int]:
    """The bins [first, stop), which include all whose window holds the pixel."""
    real = type(first_pixel)
    bins_per_pixel = real(bins) / max(last_pixel - first_pixel + real(1), real(1))
    return cells_near(pixel, pixel, first_pixel, bins_per_pixel, bins)


@device_function
def add_box(sums: Array, sizes: Sizes, pixel: Pixel, box: int, operands: tuple) -> None:
    rois, share_table, winner_table, scale = operands
    real, shares, winners = type(scale), share_table.flat, winner_table.flat
    place = uint32(pixel.row * sizes.width + pixel.column)
    x1, y1, x2, y2 = corner_pixels(rois, box, scale)
    first_i, stop_i = bins_near(y1, y2, sizes.pooled_height, pixel.row)
    first_j, stop_j = bins_near(x1, x2, sizes.pooled_width, pixel.column)
    for i in range(first_i, stop_i):
        for j in range(first_j, stop_j):
            first = table_index(sizes, box, i, j, pixel.channel)
            for lane in range(LANES):
                element = first + lane * PIXEL_TEAM
                sums[lane] += cuda.selp(winners[element] == place, shares[element], real(0))


@kernel
def gather_maxima(
    grad_x: Array,
    grad_out: Array,
    rois: Array,
    masks: Array,
    shares: Array,
    winners: Array,
    scale: float,
    tasks: int,
) -> None:
    sums, sizes = cuda.local.array(LANES, rois.dtype), sizes_of(grad_x, grad_out)
    gather_pixels(add_box, (rois, shares, winners, scale), sums, grad_x, masks, sizes, False, tasks)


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
    pool(take_maxima, x, into, rois, batch_index, rois.dtype.type(spatial_scale))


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
    deterministic: bool = False,
) -> None:
    scale, arrays = rois.dtype.type(spatial_scale), (x, grad_out, rois, batch_index)
    if deterministic:
        tables = table("shares", grad_out, rois.dtype), table("winners", grad_out, np.uint32)
        launch_gathering(tabulate_maxima, gather_maxima, *arrays, into, *tables, scale)
    else:
        with accumulator(into) as grad_x:
            launch_bins(add_to_maxima, *arrays, grad_x, scale)
