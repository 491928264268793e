"""distribute_fpn_proposals: a stable counting sort, as a histogram, a scan and a scatter.

The boxes are cut into tiles. A box's place is the number of boxes on lower levels, plus those on
its own level in earlier tiles, plus those before it on its level in its own tile (its rank).
"""

from typing import NamedTuple

import numpy as np

from roicheck.cuda.buffers import clear
from roicheck.cuda.geometry import fpn_level, fpn_side
from roicheck.cuda.launch import MAX_THREADS, ceil_div, launch_blocks, launch_threads
from roicheck.cuda.runtime import Array, cuda, device_function, kernel, unsigned

TILE = 256


class Pyramid(NamedTuple):
    min_level: int
    max_level: int
    refer_level: int
    refer_scale: float
    pixel_offset: bool


@device_function
def level_of(rois: Array, box: int, pyramid: Pyramid) -> int:
    """The box's level, counted from the lowest in use."""
    min_level, max_level, refer_level, refer_scale, pixel_offset = pyramid
    side = fpn_side(rois[box, 2] - rois[box, 0], rois[box, 3] - rois[box, 1], pixel_offset)
    return fpn_level(side, min_level, max_level, refer_level, refer_scale) - min_level


@device_function
def count_on_level(levels: Array, level: int, stop: int) -> int:
    count = 0
    for slot in range(stop):
        count += levels[unsigned(slot)] == level
    return count


@kernel
def histogram(
    rois: Array,
    batch_index: Array,
    pyramid: Pyramid,
    keys: Array,
    per_tile: Array,
    per_image: Array,
) -> None:
    """Count each level's boxes per tile and per image, and key each box as level·TILE + rank."""
    level_count, tiles = per_tile.shape
    levels = cuda.shared.array(TILE, np.int32)
    for tile in range(cuda.blockIdx.x, tiles, cuda.gridDim.x):
        first = tile * TILE
        size = min(TILE, len(rois) - first)
        for slot in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            levels[slot] = level_of(rois, first + slot, pyramid)
        cuda.syncthreads()

        # Boxes come sorted by image, so most tiles can be added to one image's counts as a whole.
        one_image = batch_index[first] == batch_index[first + size - 1]
        for slot in range(cuda.threadIdx.x, size, cuda.blockDim.x):
            level = levels[slot]
            keys[first + slot, 0] = level * TILE + count_on_level(levels, level, slot)
            if not one_image:
                cuda.atomic.add(per_image, (level, batch_index[first + slot]), 1)
        for level in range(cuda.threadIdx.x, level_count, cuda.blockDim.x):
            count = count_on_level(levels, level, size)
            per_tile[level, tile] = count
            if one_image:
                cuda.atomic.add(per_image, (level, batch_index[first]), count)
        cuda.syncthreads()


@kernel
def exclusive_scan(counts: Array) -> None:
    """Replace each count by the sum of those before it. One block; each thread takes a stretch."""
    totals = cuda.shared.array(MAX_THREADS, np.int64)
    thread = cuda.threadIdx.x
    stretch = (len(counts) + cuda.blockDim.x - 1) // cuda.blockDim.x
    first, stop = thread * stretch, min((thread + 1) * stretch, len(counts))
    total = 0
    for index in range(first, stop):
        total += counts[index]
    totals[thread] = total
    cuda.syncthreads()

    running = 0
    for earlier in range(thread):
        running += totals[earlier]
    for index in range(first, stop):
        count = counts[index]
        counts[index] = running
        running += count


@kernel
def scatter(rois: Array, starts: Array, sorted_rois: Array, restore_index: Array) -> None:
    """Move each box to its place. `restore_index` comes in holding the keys."""
    for box in range(cuda.grid(1), len(rois), cuda.gridsize(1)):
        level, rank = divmod(restore_index[box, 0], TILE)
        place = starts[level, box // TILE] + rank
        restore_index[box, 0] = place
        for corner in range(4):
            sorted_rois[place, corner] = rois[box, corner]


def distribute_fpn_proposals(
    rois: Array,
    batch_index: Array,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
    num_images: int,
    into: tuple[Array, Array, Array],
) -> None:
    sorted_rois, restore_index, per_image = into
    boxes = len(rois)
    if boxes > np.iinfo(np.int32).max:
        raise NotImplementedError(
            f"{boxes:,} boxes are more than an int32 restore_index can number"
        )
    clear(per_image)
    if boxes == 0:
        return
    scale = rois.dtype.type(refer_scale)
    pyramid = Pyramid(int(min_level), int(max_level), int(refer_level), scale, bool(pixel_offset))
    tiles = ceil_div(boxes, TILE)
    per_tile = cuda.device_array((max_level - min_level + 1, tiles), np.int32)
    launch_blocks(histogram, tiles, rois, batch_index, pyramid, restore_index, per_tile, per_image)
    launch_blocks(exclusive_scan, 1, per_tile.ravel())
    launch_threads(scatter, boxes, rois, per_tile, sorted_rois, restore_index)
