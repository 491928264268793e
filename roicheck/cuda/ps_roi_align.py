"""ps_roi_align and its gradient: an aligned average, in a plane of its own for each bin."""

from roicheck.cuda.bins import Sizes, pool, sizes_of
from roicheck.cuda.gathering import (
    LANES,
    Pixel,
    add_shares,
    gather_pixels,
    launch_gathering,
    table,
    table_index,
)
from roicheck.cuda.roi_align import average_samples, tabulate_bins
from roicheck.cuda.runtime import Array, cuda, device_function, kernel
from roicheck.cuda.sampling import box_axes, sample_count, weight_in_bin


@device_function
def add_box(sums: Array, sizes: Sizes, pixel: Pixel, box: int, operands: tuple) -> None:
    rois, shares, scale, ratio, aligned = operands
    rows, columns = box_axes(rois, box, sizes, scale, ratio, aligned)
    weight = weight_in_bin(rows, pixel.i, pixel.row) * weight_in_bin(columns, pixel.j, pixel.column)
    if weight > type(scale)(0):
        first = table_index(sizes, box, pixel.i, pixel.j, pixel.channel)
        add_shares(sums, shares, first, weight / sample_count(rows, columns))


@kernel
def gather_bins(
    grad_x: Array,
    grad_out: Array,
    rois: Array,
    masks: Array,
    shares: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    position_sensitive: bool,
    tasks: int,
) -> None:
    sums = cuda.local.array(LANES, rois.dtype)
    operands = rois, shares, scale, ratio, aligned
    gather_pixels(add_box, operands, sums, grad_x, masks, sizes_of(grad_x, grad_out), True, tasks)


def ps_roi_align(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: Array,
) -> None:
    sampling = rois.dtype.type(spatial_scale), int(sampling_ratio), True
    pool(average_samples, x, into, rois, batch_index, *sampling, True)


def ps_roi_align_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    output_channels: int,
    into: Array,
) -> None:
    sampling = rois.dtype.type(spatial_scale), int(sampling_ratio), True
    arrays = x, grad_out, rois, batch_index, into, table("shares", grad_out, rois.dtype)
    launch_gathering(tabulate_bins, gather_bins, *arrays, *sampling, True)
