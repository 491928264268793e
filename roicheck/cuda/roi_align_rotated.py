"""roi_align_rotated and its gradient.

The kernels use no table of taps: with adaptive sampling, only the device could tell its size.
"""

from roicheck.cuda.buffers import accumulator, workspace
from roicheck.cuda.launch import (
    THREADS,
    ceil_div,
    clamp,
    divide,
    find_task,
    launch,
    launch_tasks,
)
from roicheck.cuda.runtime import Array, cuda, device_function, kernel
from roicheck.kernel_math.taps.bilinear import Map, require_int32
from roicheck.kernel_math.taps.rotated import (
    Box,
    Pooling,
    bins_within,
    footprint,
    offset_of,
    pooling_for,
    project,
    rotation,
    sample_taps,
    samples_within,
    scaled_box,
)

# How many channels share a bin's geometry, and how many share a pixel's, which costs more.
BIN_LANES, PIXEL_LANES = 16, 32


def roi_align_rotated(
    x: Array,
    rois: Array,
    batch_index: Array,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    into: Array,
) -> None:
    bins = pooled_height, pooled_width
    pooling = pooling_for(rois, bins, spatial_scale, sampling_ratio, aligned, clockwise)
    boxes = rois, _turns(rois, pooling), batch_index, pooling
    groups, tasks = ceil_div(x.shape[1], BIN_LANES), rois.shape[0] * pooling.height * pooling.width
    launch_tasks(average_bins, groups, tasks, x, *boxes, into)


def roi_align_rotated_grad(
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
    clockwise: bool,
    into: Array,
    deterministic: bool = False,
) -> None:
    bins = pooled_height, pooled_width
    pooling = pooling_for(rois, bins, spatial_scale, sampling_ratio, aligned, clockwise)
    boxes = rois, _turns(rois, pooling), batch_index, pooling
    images, channels, height, width = x.shape
    require_int32(height * width, "pixels")
    groups = ceil_div(channels, PIXEL_LANES)
    if deterministic:
        launch_tasks(gather_all_boxes, images * groups, height * width, grad_out, *boxes, into)
        return
    with accumulator(into) as sums:
        blocks = groups * rois.shape[0] if into.size else 0
        launch(add_each_box, blocks, THREADS, grad_out, *boxes, sums, images, height, width)


def _turns(rois: Array, pooling: Pooling) -> Array:
    """Compute each box's cosine and sine, in a separate kernel because they need local memory."""
    turns = workspace("turns", 2 * rois.shape[0], rois.dtype)
    launch_tasks(find_turns, 1, rois.shape[0], rois, pooling.clockwise, turns)
    return turns


@kernel
def find_turns(rois: Array, clockwise: bool, turns: Array, boxes: int) -> None:
    _, index = find_task(boxes)
    if index < boxes:
        turns.flat[2 * index], turns.flat[2 * index + 1] = rotation(rois[index, 4], clockwise)


@device_function
def _box(rois: Array, turns: Array, index: int, pooling: Pooling) -> Box:
    return scaled_box(rois, index, turns.flat[2 * index], turns.flat[2 * index + 1], pooling)


@kernel
def average_bins(
    x: Array,
    rois: Array,
    turns: Array,
    batch_index: Array,
    pooling: Pooling,
    out: Array,
    tasks: int,
) -> None:
    """A thread takes one bin in a group of channels."""
    group, task = find_task(tasks)
    if task >= tasks:
        return
    images, channels, height, width = x.shape
    real, bins, on = type(pooling.scale), pooling.height * pooling.width, Map(height, width, 0, 1)
    index, bin_index = divide(task, bins)
    i, j = divide(bin_index, pooling.width)
    box, channel = _box(rois, turns, index, pooling), group * BIN_LANES
    plane = (clamp(batch_index[index], images) * channels + channel) * height * width
    lanes = min(BIN_LANES, channels - channel)
    sums = cuda.local.array(BIN_LANES, rois.dtype)
    for lane in range(BIN_LANES):
        sums[lane] = 0

    vs, us = project(box, 0, 0, height, width)
    first_row, stop_row = samples_within(vs, box.rows, i)
    first_column, stop_column = samples_within(us, box.columns, j)
    for row in range(first_row, stop_row if images else 0):
        for column in range(first_column, stop_column):
            v, u = offset_of(box.rows, i, row), offset_of(box.columns, j, column)
            for pixel, weight in sample_taps(on, box, v, u):
                if weight != real(0):
                    _add_lanes(sums, lanes, weight, x, plane + pixel, height * width)
    for lane in range(BIN_LANES):
        if lane < lanes:
            out.flat[(index * channels + channel + lane) * bins + bin_index] = sums[lane]


@device_function
def _add_lanes(
    sums: Array, lanes: int, weight: float, source: Array, element: int, step: int
) -> None:
    """Add weighted channels to `sums`. Spare lanes repeat the last, so that the loads overlap."""
    for lane in range(len(sums)):
        sums[lane] += weight * type(weight)(source.flat[element])
        element += step if lane + 1 < lanes else 0


@device_function
def _gather_box(
    sums: Array, grad_out: Array, index: int, channel: int, box: Box, on: Map, pixel: int
) -> None:
    """Add to `sums` what a pixel receives from a box, in the channels from `channel` on."""
    real, channels, bins = type(box.y), grad_out.shape[1], box.rows.bins * box.columns.bins
    top, left = divide(pixel, on.width)
    vs, us = project(box, top, left, 1, 1)
    first_i, stop_i = bins_within(vs, box.rows)
    first_j, stop_j = bins_within(us, box.columns)
    for i in range(first_i, stop_i):
        first_row, stop_row = samples_within(vs, box.rows, i)
        for j in range(first_j, stop_j):
            first_column, stop_column = samples_within(us, box.columns, j)
            total = real(0)
            for row in range(first_row, stop_row):
                for column in range(first_column, stop_column):
                    v, u = offset_of(box.rows, i, row), offset_of(box.columns, j, column)
                    for touched, weight in sample_taps(on, box, v, u):
                        total += weight if touched == pixel else real(0)
            if total != real(0):
                element = (index * channels + channel) * bins + i * box.columns.bins + j
                _add_lanes(sums, channels - channel, total, grad_out, element, bins)


@kernel
def add_each_box(
    grad_out: Array,
    rois: Array,
    turns: Array,
    batch_index: Array,
    pooling: Pooling,
    grad_x: Array,
    images: int,
    height: int,
    width: int,
) -> None:
    """A block takes a box in a group of channels, and a thread a pixel.

    Summing over the bins first leaves one atomic add for each touched pixel, not four per sample.
    """
    real, channels, on = type(pooling.scale), grad_out.shape[1], Map(height, width, 0, 1)
    group, index = divide(cuda.blockIdx.x, len(rois))
    box, channel = _box(rois, turns, index, pooling), group * PIXEL_LANES
    plane = (clamp(batch_index[index], images) * channels + channel) * height * width
    top, left, rows, columns = footprint(box, on)
    sums = cuda.local.array(PIXEL_LANES, rois.dtype)
    for place in range(cuda.threadIdx.x, rows * columns, THREADS):
        row, column = divide(place, columns)
        pixel = (top + row) * width + left + column
        for lane in range(PIXEL_LANES):
            sums[lane] = 0
        _gather_box(sums, grad_out, index, channel, box, on, pixel)
        for lane in range(PIXEL_LANES):
            if channel + lane < channels and sums[lane] != real(0):
                cuda.atomic.add(grad_x, plane + lane * height * width + pixel, sums[lane])


@kernel
def gather_all_boxes(
    grad_out: Array,
    rois: Array,
    turns: Array,
    batch_index: Array,
    pooling: Pooling,
    grad_x: Array,
    pixels: int,
) -> None:
    """A thread takes a pixel in a group of channels, and visits every box of its image in order."""
    group, pixel = find_task(pixels)
    if pixel >= pixels:
        return
    images, channels, height, width = grad_x.shape
    channel_group, image = divide(group, images)
    channel, on = channel_group * PIXEL_LANES, Map(height, width, 0, 1)
    sums = cuda.local.array(PIXEL_LANES, rois.dtype)
    for lane in range(PIXEL_LANES):
        sums[lane] = 0
    for index in range(len(rois)):
        if batch_index[index] == image:
            box = _box(rois, turns, index, pooling)
            _gather_box(sums, grad_out, index, channel, box, on, pixel)
    for lane in range(PIXEL_LANES):
        if channel + lane < channels:
            grad_x.flat[(image * channels + channel + lane) * pixels + pixel] = sums[lane]
