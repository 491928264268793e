"""How the box operators divide their work: a thread takes one bin in a group of channels.

The bin's geometry is worked out once and reused for the group. Bins vary fastest, so that a warp
touches neighbouring outputs, and groups slowest, so that the planes in use stay in the cache while
every box visits them.
"""

from typing import NamedTuple, TypeAlias

from roicheck.cuda.launch import GROUP, ceil_div, launch_threads
from roicheck.cuda.runtime import Array, Kernel, device_function

Shape: TypeAlias = tuple[int, int, int, int]


class Bin(NamedTuple):
    """Bin (i, j) of a box, in `lanes` output channels from `channel` up."""

    box: int
    i: int
    j: int
    channel: int
    lanes: int
    image: int
    source: int  # the input channel of lane 0
    source_step: int  # and the distance to that of the next lane


def launch_bins(kernel: Kernel, pooled: Array, *arguments: object) -> None:
    """Launch a kernel over the bins of `pooled`; it is told how many as its last argument."""
    boxes, channels, height, width = pooled.shape
    tasks = ceil_div(channels, GROUP) * boxes * height * width
    launch_threads(kernel, tasks, *arguments, tasks)


@device_function
def locate_bin(task: int, pooled_shape: Shape, batch_index: Array, position_sensitive: bool) -> Bin:
    boxes, channels, height, width = pooled_shape
    rest, j = divmod(task, width)
    rest, i = divmod(rest, height)
    group, box = divmod(rest, boxes)
    channel = group * GROUP
    source, source_step = channel, 1
    if position_sensitive:
        source, source_step = (channel * height + i) * width + j, height * width
    lanes = min(GROUP, channels - channel)
    return Bin(box, i, j, channel, lanes, batch_index[box], source, source_step)


@device_function
def input_index(bin: Bin, lane: int, row: int, column: int) -> Shape:
    return bin.image, bin.source + lane * bin.source_step, row, column


@device_function
def output_index(bin: Bin, lane: int) -> Shape:
    return bin.box, bin.channel + lane, bin.i, bin.j


@device_function
def fill(lanes: Array, value: float) -> None:
    for lane in range(len(lanes)):
        lanes[lane] = value


@device_function
def store_means(out: Array, bin: Bin, sums: Array, count: int) -> None:
    """A bin with nothing in it has zero sums, and stays zero."""
    real = type(sums[0])
    for lane in range(GROUP):
        if lane < bin.lanes:
            out[output_index(bin, lane)] = sums[lane] / real(max(count, 1))


@device_function
def load_shares(grad_out: Array, bin: Bin, shares: Array, count: int) -> None:
    """The transpose of `store_means`: what each of the bin's `count` terms receives."""
    real = type(shares[0])
    for lane in range(GROUP):
        if lane < bin.lanes:
            shares[lane] = real(grad_out[output_index(bin, lane)]) / real(max(count, 1))
