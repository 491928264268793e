"""What psroi_pool and ps_roi_align share.

Each bin reads planes of its own, and so has a tile of its own. A task is one row of bins of a tile
of output channels: those bins share cache lines of the output, which is then visited once for all.
"""

import numpy as np

from roicheck.cpu.intrinsics import prefetch
from roicheck.cpu.jit import inline, subroutine
from roicheck.cpu.lanes import LANES, get_lane, load, store, with_lane
from roicheck.cpu.tiles import count_tiles, filled, locate_tile, zero_tile

_BOXES_AHEAD = 2


def planes_by_bin(x: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    """View (N, C, H, W) as (N, output channels, rows of bins, columns of bins, pixels)."""
    images, _, height, width = x.shape
    return x.reshape(images, *pooled.shape[1:], height * width)


def count_tasks(x: np.ndarray) -> int:
    images, channels, rows = x.shape[:3]
    return count_tiles(images, channels) * rows


@inline
def locate_task(task: int, x: np.ndarray) -> tuple[int, slice, int]:
    """The image, the output channels and the row of bins of a task."""
    images, _, rows = x.shape[:3]
    image, channels = locate_tile(task // rows, images)
    return image, channels, task % rows


@inline
def new_bin_tile(x: np.ndarray) -> np.ndarray:
    """A tile of zeros with room for any bin."""
    return zero_tile(x.shape[4], min(x.shape[1], LANES), x.dtype)


@inline
def new_row(pooled: np.ndarray, boxes: int) -> np.ndarray:
    """Allocate a row of bins for each box, as (columns of bins, boxes, lanes)."""
    return np.empty((pooled.shape[3], boxes, LANES), pooled.dtype)


@subroutine
def scatter_row(row: np.ndarray, members: np.ndarray, pooled: np.ndarray) -> None:
    """Write the first lanes of a `new_row` to a (boxes, channels, columns of bins) view."""
    for k, box in enumerate(members):
        _prefetch_ahead(pooled, members, k)
        for j in range(len(row)):
            values = load(row[j], k)
            for lane in range(LANES):
                if lane < pooled.shape[1]:
                    pooled[box, lane, j] = get_lane(values, lane)


@subroutine
def gather_row(row: np.ndarray, members: np.ndarray, pooled: np.ndarray) -> None:
    """Read what `scatter_row` writes, and leave the other lanes 0."""
    for k, box in enumerate(members):
        _prefetch_ahead(pooled, members, k)
        for j in range(len(row)):
            values = filled(pooled, 0)
            for lane in range(LANES):
                if lane < pooled.shape[1]:
                    values = with_lane(values, lane, pooled[box, lane, j])
            store(row[j], k, values)


@inline
def _prefetch_ahead(pooled: np.ndarray, members: np.ndarray, k: int) -> None:
    ahead = pooled[members[min(k + _BOXES_AHEAD, len(members) - 1)]]
    for lane in range(LANES):
        prefetch(ahead, lane, 0)
        prefetch(ahead, lane, ahead.shape[1] - 1)
