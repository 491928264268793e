"""What psroi_pool and ps_roi_align share.

Each bin reads planes of its own, so a task is one bin of one tile of output channels.
"""

import numpy as np

from roicheck.cpu.intrinsics import prefetch
from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import LANES, Vector, get_lane, with_lane
from roicheck.cpu.tiles import count_tiles, filled, locate_tile


def planes_by_bin(x: np.ndarray, output_channels: int) -> np.ndarray:
    """View (N, C, H, W) as (N, output channels, bins, pixels)."""
    images, channels, height, width = x.shape
    return x.reshape(images, output_channels, channels // output_channels, height * width)


def count_tasks(x: np.ndarray) -> int:
    images, channels, bins, _ = x.shape
    return count_tiles(images, channels) * bins


@inline
def locate_task(task: int, x: np.ndarray) -> tuple[int, slice, int]:
    """The image, the output channels and the bin of a task."""
    images, _, bins, _ = x.shape
    image, channels = locate_tile(task // bins, images)
    return image, channels, task % bins


@inline
def scatter(values: Vector, pooled: np.ndarray, bin_index: int) -> None:
    """Write the first lanes to one bin of a (channels, bins) block."""
    for lane in range(LANES):
        if lane < len(pooled):
            pooled[lane, bin_index] = get_lane(values, lane)


@inline
def gather(pooled: np.ndarray, bin_index: int) -> Vector:
    """Read one bin of a (channels, bins) block into the first lanes, and leave the others 0."""
    values = filled(pooled, 0)
    for lane in range(LANES):
        if lane < len(pooled):
            # Without this, the tasks of the next bins would wait for memory at nearly every box.
            prefetch(pooled, lane, bin_index + 4)
            values = with_lane(values, lane, pooled[lane, bin_index])
    return values
