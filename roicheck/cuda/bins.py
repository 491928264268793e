"""How the box operators divide their work: a thread takes one bin in a group of channels.

The bin's geometry is worked out once and reused for the group. Bins vary fastest, so that a warp
touches neighbouring outputs, and groups slowest, so that the planes in use stay in the cache while
every box visits them.
"""

from typing import NamedTuple

from roicheck.cuda.launch import GROUP, ceil_div, launch_threads
from roicheck.cuda.runtime import Array, Kernel, device_function, unsigned


class Sizes(NamedTuple):
    """The shapes of `x` and of the pooled output, which kernels receive as flat arrays."""

    map_channels: int
    height: int
    width: int
    boxes: int
    channels: int
    pooled_height: int
    pooled_width: int


class Bin(NamedTuple):
    """Bin (i, j) of a box in `lanes` channels, and where those lie in the flat arrays."""

    box: int
    i: int
    j: int
    lanes: int
    plane: int  # the start of lane 0's plane of x
    plane_step: int
    output: int  # lane 0's element of the pooled array
    output_step: int


def sizes_of(x: Array, pooled: Array) -> Sizes:
    return Sizes(*x.shape[1:], *pooled.shape)


def launch_bins(kernel: Kernel, sizes: Sizes, *arguments: object) -> None:
    """Launch a kernel over the bins. Its last two arguments are `sizes` and the number of tasks."""
    bins = sizes.boxes * sizes.pooled_height * sizes.pooled_width
    tasks = ceil_div(sizes.channels, GROUP) * bins
    launch_threads(kernel, tasks, *arguments, sizes, tasks)


@device_function
def locate_bin(task: int, sizes: Sizes, batch_index: Array, position_sensitive: bool) -> Bin:
    bins, pixels = sizes.pooled_height * sizes.pooled_width, sizes.height * sizes.width
    rest, index = divmod(task, bins)
    group, box = divmod(rest, sizes.boxes)
    i, j = divmod(index, sizes.pooled_width)
    channel = group * GROUP
    lanes = min(GROUP, sizes.channels - channel)
    source, source_step = (channel * bins + index, bins) if position_sensitive else (channel, 1)
    plane = (batch_index[box] * sizes.map_channels + source) * pixels
    output = (box * sizes.channels + channel) * bins + index
    return Bin(box, i, j, lanes, plane, source_step * pixels, output, bins)


@device_function
def input_index(bin: Bin, lane: int, pixel: int) -> unsigned:
    """`pixel` is row·width + column."""
    return unsigned(bin.plane + lane * bin.plane_step + pixel)


@device_function
def output_index(bin: Bin, lane: int) -> unsigned:
    return unsigned(bin.output + lane * bin.output_step)


@device_function
def fill(lanes: Array, value: float) -> None:
    for lane in range(len(lanes)):
        lanes[lane] = value


@device_function
def store(out: Array, bin: Bin, values: Array) -> None:
    for lane in range(GROUP):
        if lane < bin.lanes:
            out[output_index(bin, lane)] = values[lane]


@device_function
def store_means(out: Array, bin: Bin, sums: Array, count: int) -> None:
    """A bin with nothing in it has zero sums, and stays zero."""
    real = type(sums[0])
    for lane in range(GROUP):
        sums[lane] /= real(max(count, 1))
    store(out, bin, sums)


@device_function
def load_shares(grad_out: Array, bin: Bin, shares: Array, count: int) -> None:
    """The transpose of `store_means`: what each of the bin's `count` terms receives."""
    real = type(shares[0])
    for lane in range(GROUP):
        if lane < bin.lanes:
            shares[lane] = real(grad_out[output_index(bin, lane)]) / real(max(count, 1))
