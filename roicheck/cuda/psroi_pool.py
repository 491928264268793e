"""psroi_pool and its gradient: the mean of a window, in a plane of its own for each bin."""

from roicheck.cuda.bins import (
    Bin,
    Shape,
    fill,
    input_index,
    launch_bins,
    load_shares,
    locate_bin,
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
def window(rois: Array, scale: float, bin: Bin, pooled_shape: Shape, map_shape: Shape) -> Shape:
    k = bin.box
    top, bottom = span(rois[k, 1], rois[k, 3], scale, bin.i, pooled_shape[2], map_shape[2])
    left, right = span(rois[k, 0], rois[k, 2], scale, bin.j, pooled_shape[3], map_shape[3])
    return top, bottom, left, right


@kernel
def average_windows(
    x: Array, rois: Array, batch_index: Array, scale: float, out: Array, tasks: int
) -> None:
    real = type(scale)
    pooled_shape, map_shape = out.shape, x.shape
    sums = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, True)
        top, bottom, left, right = window(rois, scale, bin, pooled_shape, map_shape)
        fill(sums, real(0))
        for row in range(top, bottom):
            for column in range(left, right):
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        sums[lane] += real(x[input_index(bin, lane, row, column)])
        store_means(out, bin, sums, (bottom - top) * (right - left))


@kernel
def spread_over_windows(
    grad_out: Array, rois: Array, batch_index: Array, scale: float, grad_x: Array, tasks: int
) -> None:
    pooled_shape, map_shape = grad_out.shape, grad_x.shape
    shares = cuda.local.array(GROUP, rois.dtype)
    for task in range(cuda.grid(1), tasks, cuda.gridsize(1)):
        bin = locate_bin(task, pooled_shape, batch_index, True)
        top, bottom, left, right = window(rois, scale, bin, pooled_shape, map_shape)
        load_shares(grad_out, bin, shares, (bottom - top) * (right - left))
        for row in range(top, bottom):
            for column in range(left, right):
                for lane in range(GROUP):
                    if lane < bin.lanes:
                        cuda.atomic.add(grad_x, input_index(bin, lane, row, column), shares[lane])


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
    launch_bins(average_windows, into, x, rois, batch_index, scale, into)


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
    with accumulator(into) as grad_x:
        launch_bins(spread_over_windows, grad_out, grad_out, rois, batch_index, scale, grad_x)
