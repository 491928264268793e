"""roi_align and its gradient. The kernels of the mode "max" are in roi_align_max.py."""

from collections.abc import Callable

from roicheck.cuda import roi_align_max
from roicheck.cuda.bins import Sizes, fill, find_bin, launch_bins, load, pool, sizes_of, store
from roicheck.cuda.buffers import accumulator
from roicheck.cuda.gathering import (
    BIN_TEAM,
    LANES,
    Pixel,
    add_shares,
    gather_pixels,
    launch_gathering,
    mark_box,
    store_in_table,
    table,
    table_index,
)
from roicheck.cuda.launch import (
    GROUP,
    MOST_SHARED_BYTES,
    THREADS,
    ceil_div,
    clamp,
    divide,
    launch,
    require_32_bits,
)
from roicheck.cuda.runtime import Array, cuda, device_function, kernel, uint32, unsigned
from roicheck.cuda.sampling import (
    Axis,
    average_bin,
    bins_near,
    box_axes,
    pixels_touched,
    sample_count,
    weight_in_bin,
    window_of,
)

# An odd stride puts neighbouring bins in different banks of shared memory.
PADDED_LANES = LANES + 1


@kernel
def average_samples(
    x: Array,
    out: Array,
    rois: Array,
    batch_index: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    position_sensitive: bool,
    tasks: int,
) -> None:
    sizes = sizes_of(x, out)
    bin = find_bin(tasks, sizes, batch_index, position_sensitive, 1)
    if bin.lanes:
        means = cuda.local.array(GROUP, rois.dtype)
        rows, columns = box_axes(rois, bin.box, sizes, scale, ratio, aligned)
        average_bin(x, bin, rows, columns, means)
        store(out, bin, means)


@device_function
def add_bins(
    add_bin: Callable[[Array, tuple, int, int, float], None],
    source: tuple,
    sums: Array,
    rows: Axis,
    columns: Axis,
    row: int,
    column: int,
) -> None:
    """Call `add_bin(sums, source, i, j, weight)` for each bin that gives a pixel some weight."""
    real = type(rows.step)
    share = real(1) / sample_count(rows, columns)
    first_i, stop_i = bins_near(rows, row)
    first_j, stop_j = bins_near(columns, column)
    for i in range(first_i, stop_i):
        row_weight = weight_in_bin(rows, i, row)
        for j in range(first_j, stop_j if row_weight > real(0) else first_j):
            weight = row_weight * weight_in_bin(columns, j, column)
            if weight > real(0):
                add_bin(sums, source, i, j, weight * share)


@device_function
def copy_bins(grad_out: Array, box: int, channel: int, bins: int, shares: Array) -> None:
    """The block copies LANES channels of a box to shared memory, with the channels last."""
    channels, source, target = grad_out.shape[1], grad_out.flat, shares.flat
    first, last_lane = (box * channels + channel) * bins, uint32(channels - 1 - channel)
    index = cuda.threadIdx.x
    while index < bins:
        for lane in range(LANES):
            value = source[first + index + uint32(min(uint32(lane), last_lane) * uint32(bins))]
            target[index * PADDED_LANES + lane] = value
        index += THREADS


@device_function
def add_from_shared(sums: Array, source: tuple, i: int, j: int, weight: float) -> None:
    shares, pooled_width = source
    flat, first = shares.flat, (i * pooled_width + j) * PADDED_LANES
    for lane in range(LANES):
        sums[lane] += weight * flat[first + lane]


@kernel
def add_to_pixels(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    grad_x: Array,
    scale: float,
    ratio: int,
    aligned: bool,
) -> None:
    """The atomic gradient. A block takes a box in LANES channels, and a thread a pixel.

    Summing over the bins first leaves one atomic add per touched pixel, and a warp's adds fall
    along rows. Scattering from the bins would take four per sample, all over the plane.
    """
    sizes = sizes_of(x, grad_out)
    pixels = sizes.height * sizes.width
    group, box = divide(cuda.blockIdx.x, sizes.boxes)
    channel = group * LANES
    lanes = uint32(min(LANES, sizes.channels - channel))
    shares = cuda.shared.array(0, rois.dtype)
    copy_bins(grad_out, box, channel, sizes.pooled_height * sizes.pooled_width, shares)
    cuda.syncthreads()

    source = shares, sizes.pooled_width
    plane = (clamp(batch_index.flat[box], sizes.images) * sizes.channels + channel) * pixels
    rows, columns = box_axes(rois, box, sizes, scale, ratio, aligned)
    top, bottom = pixels_touched(rows, 0, rows.bins - 1)
    left, right = pixels_touched(columns, 0, columns.bins - 1)

    sums = cuda.local.array(LANES, rois.dtype)
    place = cuda.threadIdx.x
    while place < (bottom - top) * (right - left):
        down, across = divide(place, right - left)
        fill(sums, 0)
        add_bins(add_from_shared, source, sums, rows, columns, top + down, left + across)
        element = plane + (top + down) * sizes.width + left + across
        for lane in range(LANES):
            if (uint32(lane) < lanes) & (sums[lane] != type(scale)(0)):
                cuda.atomic.add(grad_x, unsigned(element), sums[lane])
            element += pixels
        place += THREADS


@kernel
def tabulate_bins(
    x: Array,
    grad_out: Array,
    rois: Array,
    batch_index: Array,
    masks: Array,
    shares: Array,
    scale: float,
    ratio: int,
    aligned: bool,
    position_sensitive: bool,
    tasks: int,
) -> None:
    sizes = sizes_of(x, grad_out)
    bin = find_bin(tasks, sizes, batch_index, position_sensitive, BIN_TEAM)
    if bin.lanes:
        values = cuda.local.array(GROUP, rois.dtype)
        load(grad_out, bin, values)
        store_in_table(shares, sizes, bin, values)
        if bin.channel == 0:
            rows, columns = box_axes(rois, bin.box, sizes, scale, ratio, aligned)
            mark_box(masks, sizes, bin, window_of(bin, rows, columns), position_sensitive)


@device_function
def add_from_table(sums: Array, source: tuple, i: int, j: int, weight: float) -> None:
    shares, sizes, box, channel = source
    add_shares(sums, shares, table_index(sizes, box, i, j, channel), weight)


@device_function
def add_box(sums: Array, sizes: Sizes, pixel: Pixel, box: int, operands: tuple) -> None:
    rois, shares, scale, ratio, aligned = operands
    rows, columns = box_axes(rois, box, sizes, scale, ratio, aligned)
    source = shares, sizes, box, pixel.channel
    add_bins(add_from_table, source, sums, rows, columns, pixel.row, pixel.column)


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
    gather_pixels(add_box, operands, sums, grad_x, masks, sizes_of(grad_x, grad_out), False, tasks)


def roi_align(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: Array,
) -> None:
    sampling = rois.dtype.type(spatial_scale), int(sampling_ratio), bool(aligned)
    if mode == "max":
        pool(roi_align_max.take_maxima, x, into, rois, batch_index, *sampling)
    else:
        pool(average_samples, x, into, rois, batch_index, *sampling, False)


def roi_align_grad(
    x: Array,
    rois: Array,
    batch_index: Array,
    grad_out: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    mode: str,
    into: Array,
    deterministic: bool = False,
) -> None:
    sampling = rois.dtype.type(spatial_scale), int(sampling_ratio), bool(aligned)
    arrays = x, grad_out, rois, batch_index
    shared_bytes = grad_out.shape[2] * grad_out.shape[3] * PADDED_LANES * rois.dtype.itemsize
    if mode == "max" and deterministic:
        tables = [table(name, grad_out, rois.dtype) for name in ("shares", "downs", "acrosses")]
        kernels = roi_align_max.tabulate_maxima, roi_align_max.gather_maxima
        launch_gathering(*kernels, *arrays, into, *tables, *sampling)
    elif mode == "max":
        with accumulator(into) as grad_x:
            launch_bins(roi_align_max.add_to_maxima, *arrays, grad_x, *sampling)
    elif deterministic or shared_bytes > MOST_SHARED_BYTES:
        shares = table("shares", grad_out, rois.dtype)
        launch_gathering(tabulate_bins, gather_bins, *arrays, into, shares, *sampling, False)
    else:
        require_32_bits(x.shape[2] * x.shape[3], "pixels in a plane")
        blocks = ceil_div(x.shape[1], LANES) * len(rois) if x.size else 0
        with accumulator(into) as grad_x:
            arguments = *arrays, grad_x, *sampling
            launch(add_to_pixels, blocks, THREADS, *arguments, shared_bytes=shared_bytes)
