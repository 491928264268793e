"""psroi_pool and its gradient: the mean of a window, in a plane of its own for each bin."""

from roicheck.cuda.bins import (
    Bin,
    Sizes,
    fill,
    input_index,
    launch_bins,
    load_shares,
    locate_bin,
    sizes_of,
    store_means,
)
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.geometry import cells_covered, round_half_away, rounded_product
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, kernel


@device_function
def span(
    low: float, high: float, scale: float, index: int, bins: int, size: int
) -> tuple[int, int]:
    """The pixels [first, stop) of a bin along one axis.

    This is `psroi_pool_extent` and `bin_edge` with each product kept from being fused.
    """
    real = type(scale)
    start = rounded_product(round_half_away(low), scale)
    end = rounded_product(round_half_away(high) + real(1), scale)
    step = max(end - start, real(0.1)) / real(bins)
    low_edge = rounded_product(real(index), step) + start
    high_edge = rounded_product(real(index + 1), step) + start
    return cells_covered(low_edge, high_edge, size)


@device_function
def window(rois: Array, scale: float, bin: Bin, sizes: Sizes) -> tuple[int, int, int, int]:
    k = bin.box
    top, bottom = span(rois[k, 1], rois[k, 3], scale, bin.i, sizes.pooled_height, sizes.height)
    left, right = span(rois[k, 0], rois[k, 2], scale, bin.j, sizes.pooled_width, sizes.width)
    return top, bottom, left, right


@kernel
def average_windows(
    x: Array, rois: Array, batch_index: Array, scale: float, out: Array, sizes: Sizes, tasks: int
) -> None:
    real = type(scale)
    sums = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, True)
        top, bottom, left, right = window(rois, scale, bin, sizes)
        fill(sums, real(0))
        for row in range(top, bottom):
            for pixel in range(row * sizes.width + left, row * sizes.width + right):
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        sums[lane] += real(x[input_index(bin, lane, pixel)])
        store_means(out, bin, sums, (bottom - top) * (right - left))


@kernel
def spread_over_windows(
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    scale: float,
    grad_x: Array,
    sizes: Sizes,
    tasks: int,
) -> None:
    shares = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, sizes, batch_index, True)
        top, bottom, left, right = window(rois, scale, bin, sizes)
        load_shares(grad_out, bin, shares, (bottom - top) * (right - left))
        for row in range(top, bottom):
            for pixel in range(row * sizes.width + left, row * sizes.width + right):
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        cuda.atomic.add(grad_x, input_index(bin, lane, pixel), shares[lane])


def psroi_pool(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: Array,
) -> None:
    scale = rois.dtype.type(spatial_scale)
    sizes = sizes_of(x, into)
    launch_bins(average_windows, sizes, x.ravel(), rois, batch_index, scale, into.ravel())


def psroi_pool_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    output_channels: int,
    into: Array,
) -> None:
    scale = rois.dtype.type(spatial_scale)
    sizes = sizes_of(x, grad_out)
    with accumulator(into) as grad_x:
        launch_bins(spread_over_windows, sizes, grad_out.ravel(), rois, batch_index, scale, grad_x)
