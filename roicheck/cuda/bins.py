"""How the box operators divide their outputs: a thread takes one bin in GROUP channels.

The bin's geometry is worked out once and reused for those channels. Bins vary fastest, so that a
warp touches neighbouring outputs, and channels slowest, so that the planes in use stay in the
cache while every box visits them.
"""

import math
from typing import NamedTuple

from roicheck.cuda.buffers import clear
from roicheck.cuda.launch import (
    GROUP,
    ceil_div,
    clamp,
    divide,
    divide_up,
    find_task,
    launch_tasks,
    require_32_bits,
)
from roicheck.cuda.runtime import Array, Kernel, device_function, int64, uint32


class Sizes(NamedTuple):
    """The shapes of `x` and of the pooled output."""

    images: int
    map_channels: int
    height: int
    width: int
    boxes: int
    channels: int
    pooled_height: int
    pooled_width: int


class Bin(NamedTuple):
    """Bin (i, j) of a box in `lanes` channels, and where those lie in the flattened arrays."""

    box: int
    i: int
    j: int
    image: int
    channel: int  # the channel of lane 0
    lanes: int  # 0 for a thread that has nothing to do
    plane: int  # the start of lane 0's plane of x
    plane_step: int
    output: int  # lane 0's element of the pooled array
    output_step: int


class Window(NamedTuple):
    """The rows [top, bottom) and the columns [left, right) of a plane."""

    top: int
    bottom: int
    left: int
    right: int


def launch_bins(kernel: Kernel, x: Array, pooled: Array, *arguments: object, team: int = 1) -> None:
    """Launch `kernel(x, pooled, *arguments, tasks)`, which begins with `find_bin`.

    The `team` neighbouring threads share a bin, and take its channels in turn.
    """
    require_32_bits(math.prod(x.shape[2:]), "pixels in a plane")
    boxes, channels, height, width = pooled.shape
    groups, tasks = ceil_div(channels, GROUP * team), boxes * height * width * team
    launch_tasks(kernel, groups if x.size else 0, tasks, x, pooled, *arguments)


def pool(kernel: Kernel, x: Array, out: Array, *arguments: object) -> None:
    """Fill `out` by running a kernel with `launch_bins`, or with zeros if x has no pixels."""
    if x.size:
        launch_bins(kernel, x, out, *arguments)
    else:
        clear(out)


@device_function
def sizes_of(x: Array, pooled: Array) -> Sizes:
    return Sizes(*x.shape, *pooled.shape)


@device_function
def find_bin(
    tasks: int, sizes: Sizes, batch_index: Array, position_sensitive: bool, team: int
) -> Bin:
    bins, pixels = sizes.pooled_height * sizes.pooled_width, sizes.height * sizes.width
    group, task = find_task(tasks)
    rest, member = divide(min(task, tasks - 1), team)
    box, index = divide(rest, bins)
    i, j = divide(index, sizes.pooled_width)
    channel = group * GROUP * team + member
    lanes = min(GROUP, divide_up(sizes.channels - channel, team)) if task < tasks else 0
    image = clamp(batch_index.flat[box], sizes.images)
    source, source_step = (channel * bins + index, bins) if position_sensitive else (channel, 1)
    plane, plane_step = (image * sizes.map_channels + source) * pixels, team * source_step * pixels
    output = (box * sizes.channels + channel) * bins + index
    return Bin(box, i, j, image, channel, lanes, plane, plane_step, output, team * bins)


@device_function
def box_ends(rois: Array, box: int) -> tuple[float, float, float, float]:
    """A box's x1, y1, x2 and y2."""
    ends = rois.flat
    return ends[4 * box], ends[4 * box + 1], ends[4 * box + 2], ends[4 * box + 3]


@device_function
def lane_or_last(bin: Bin, lane: int) -> int:
    """Clamp a spare lane to the last one. A test around each load would serialise the loads."""
    return int64(min(uint32(lane), uint32(bin.lanes - 1)))


@device_function
def plane_of(bin: Bin, lane: int) -> int:
    return bin.plane + lane_or_last(bin, lane) * bin.plane_step


@device_function
def fill(lanes: Array, value: float) -> None:
    for lane in range(len(lanes)):
        lanes[lane] = value


@device_function
def load(pooled: Array, bin: Bin, values: Array) -> None:
    flat = pooled.flat
    for lane in range(GROUP):
        values[lane] = flat[bin.output + lane_or_last(bin, lane) * bin.output_step]


@device_function
def store(pooled: Array, bin: Bin, values: Array) -> None:
    flat = pooled.flat
    for lane in range(GROUP):
        if uint32(lane) < uint32(bin.lanes):
            flat[bin.output + lane * bin.output_step] = values[lane]


@device_function
def divide_lanes(values: Array, count: float) -> None:
    """Turn sums into means. A bin with nothing in it has zero sums, and stays zero."""
    real = type(count)
    for lane in range(len(values)):
        values[lane] /= max(count, real(1))
