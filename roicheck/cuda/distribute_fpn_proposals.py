"""distribute_fpn_proposals: a stable counting sort in two kernels.

A block takes a stretch of the boxes. A box's place is the number of boxes on lower levels, plus
those on its own level in earlier stretches, plus those before it on its level in its own stretch.
"""

import numpy as np

from roicheck.cuda.bins import box_ends
from roicheck.cuda.buffers import clear, workspace
from roicheck.cuda.geometry import fpn_level, fpn_side
from roicheck.cuda.launch import THREADS, ceil_div, clamp, divide, launch
from roicheck.cuda.runtime import Array, cuda, device_function, int64, kernel, uint32, unsigned

MOST_LEVELS = 64

# Every block sums the counts of all stretches, so more of them would cost more than they gain.
MOST_STRETCHES = 1024

# A level's mask has a bit for each thread of a block.
WORD = 32
WORDS = ceil_div(THREADS, WORD)
MASK_SIZE = MOST_LEVELS * WORDS


@device_function
def level_of(
    rois: Array, box: int, levels: int, refer_level: int, refer_scale: float, pixel_offset: bool
) -> int:
    """The level of a box. The result and `refer_level` are counted from the lowest level."""
    x1, y1, x2, y2 = box_ends(rois, box)
    side = fpn_side(x2 - x1, y2 - y1, pixel_offset)
    return fpn_level(side, 0, levels - 1, refer_level, refer_scale)


@device_function
def clear_together(shared: Array, size: int) -> None:
    index = cuda.threadIdx.x
    while index < size:
        shared[unsigned(index)] = 0
        index += THREADS


@kernel
def count_levels(
    rois: Array,
    batch_index: Array,
    per_stretch: Array,
    per_image: Array,
    stretch: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
) -> None:
    levels, images = per_image.shape
    counts = cuda.shared.array(MOST_LEVELS, np.int32)
    clear_together(counts, levels)
    cuda.syncthreads()

    first = cuda.blockIdx.x * stretch
    stop = min(first + stretch, len(rois))
    # Boxes come sorted by image, so most stretches can be added to one image's counts as a whole.
    image = clamp(batch_index.flat[first], images)
    one_image = image == clamp(batch_index.flat[stop - 1], images)
    box = first + cuda.threadIdx.x
    while box < stop:
        level = level_of(rois, box, levels, refer_level, refer_scale, pixel_offset)
        cuda.atomic.add(counts, level, 1)
        if images and not one_image:
            cuda.atomic.add(per_image, (level, clamp(batch_index.flat[box], images)), 1)
        box += THREADS
    cuda.syncthreads()

    level = cuda.threadIdx.x
    while level < levels:
        per_stretch[unsigned(level * cuda.gridDim.x + cuda.blockIdx.x)] = counts[level]
        if images and one_image:
            cuda.atomic.add(per_image, (level, image), counts[level])
        level += THREADS


@device_function
def find_starts(per_stretch: Array, levels: int, starts: Array) -> None:
    """Add to `starts` this thread's part of the boxes that precede the block's on each level."""
    so_far = 0
    for level in range(levels):
        preceding, other = so_far, cuda.threadIdx.x
        while other < cuda.gridDim.x:
            count = int64(per_stretch[unsigned(level * cuda.gridDim.x + other)])
            so_far += count
            preceding += count if other < cuda.blockIdx.x else 0
            other += THREADS
        cuda.atomic.add(starts, level, preceding)


@device_function
def count_before(masks: Array, level: int, thread: int) -> int:
    """How many threads before `thread` have a box on this level."""
    count = 0
    for word in range(WORDS):
        earlier = (1 << min(max(thread - word * WORD, 0), WORD)) - 1
        count += int64(cuda.popc(uint32(int64(masks[unsigned(level * WORDS + word)]) & earlier)))
    return count


@kernel
def place_boxes(
    rois: Array,
    per_stretch: Array,
    sorted_rois: Array,
    restore_index: Array,
    stretch: int,
    levels: int,
    refer_level: int,
    refer_scale: float,
    pixel_offset: bool,
) -> None:
    """Move a block's boxes, one per thread at a time. `starts` has each level's next place."""
    starts = cuda.shared.array(MOST_LEVELS, np.int32)
    masks = cuda.shared.array(MASK_SIZE, np.uint32)
    clear_together(starts, levels)
    cuda.syncthreads()
    find_starts(per_stretch, levels, starts)

    thread, target = cuda.threadIdx.x, sorted_rois.flat
    word, bit = divide(thread, WORD)
    first = cuda.blockIdx.x * stretch
    stop = min(first + stretch, len(rois))
    while first < stop:
        box = min(first + thread, stop - 1)
        has_box = first + thread < stop
        level = level_of(rois, box, levels, refer_level, refer_scale, pixel_offset)
        ends = box_ends(rois, box)
        clear_together(masks, levels * WORDS)
        cuda.syncthreads()
        if has_box:
            cuda.atomic.or_(masks, level * WORDS + word, uint32(1 << bit))
        cuda.syncthreads()
        rank = count_before(masks, level, thread)
        is_last = rank + 1 == count_before(masks, level, THREADS)
        place = int64(starts[unsigned(level)]) + rank
        cuda.syncthreads()
        if has_box:
            restore_index.flat[box] = place
            for corner in range(4):
                target[4 * place + corner] = ends[corner]
            if is_last:
                starts[unsigned(level)] = place + 1
        first += THREADS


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
    levels = len(per_image)
    if levels > MOST_LEVELS:
        raise NotImplementedError(f"the CUDA kernel takes at most {MOST_LEVELS} levels")
    pyramid = int(refer_level - min_level), rois.dtype.type(refer_scale), bool(pixel_offset)
    stretch = ceil_div(boxes, MOST_STRETCHES * THREADS) * THREADS
    blocks = ceil_div(boxes, stretch)
    per_stretch = workspace("counts", levels * blocks, np.int32)
    counting = rois, batch_index, per_stretch, per_image, stretch
    launch(count_levels, blocks, THREADS, *counting, *pyramid)
    placing = rois, per_stretch, sorted_rois, restore_index, stretch, levels
    launch(place_boxes, blocks, THREADS, *placing, *pyramid)
