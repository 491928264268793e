"""nms: sort by counting, mark the pairs that overlap in a bit mask, sweep it, and list the rest.

A box has a rank among all boxes by score, and a slot among them by group and then score. The
sort and the mask both take time in proportion to the square of the number of boxes, but every
pair is independent, and nothing waits for the host.
"""

import math

import numpy as np

from roicheck.cuda.buffers import workspace
from roicheck.cuda.launch import THREADS, ceil_div, divide_up, find_task, launch, launch_tasks
from roicheck.cuda.runtime import Array, cuda, device_function, int64, kernel, unsigned
from roicheck.kernel_math import overlaps

suppresses = device_function(overlaps.suppresses)

WORD = 32  # boxes to a word of the mask
MOST_BOXES = 2**18  # the mask of this many boxes takes 8 GiB

# The columns of the table, which has a row for each slot. START and STOP are its group's slots.
# The last two are indexed otherwise: by a group's START plus a word, and by rank.
BOX, RANK, START, STOP, REMOVED, KEPT = range(6)
COLUMNS = 6


@device_function
def cell(row: int, column: int) -> int:
    return unsigned(row * COLUMNS + column)  # type: ignore[return-value]


@device_function
def score_of(scores: Array, box: int, like: float) -> float:
    """A box's score, with NaN as the lowest, so that no two boxes get the same slot."""
    score = type(like)(scores[unsigned(box)])
    return type(like)(-math.inf) if math.isnan(score) else score


@device_function
def corners_of(boxes: Array, box: int) -> overlaps.Corners:
    at = 4 * box
    return boxes.flat[at], boxes.flat[at + 1], boxes.flat[at + 2], boxes.flat[at + 3]


@kernel
def sort(scores: Array, groups: Array, like: float, table: Array, count: int) -> None:
    _, box = find_task(count)
    if box >= count:
        return
    score, group = score_of(scores, box, like), groups[box]
    rank = start = size = ahead = 0
    for other in range(count):
        rival, its_group = score_of(scores, other, like), groups[unsigned(other)]
        before = (rival > score) | ((rival == score) & (other < box))
        rank += before
        start += its_group < group
        size += its_group == group
        ahead += before & (its_group == group)
    slot = start + ahead
    table[cell(slot, BOX)], table[cell(slot, RANK)] = box, rank
    table[cell(slot, START)], table[cell(slot, STOP)] = start, start + size
    table[cell(slot, REMOVED)] = 0


@kernel
def mark(
    boxes: Array, table: Array, offset: float, threshold: float, mask: Array, count: int
) -> None:
    """Set a bit in mask[word, slot] for each later box of that word that the slot suppresses."""
    word, slot = find_task(count)
    if slot >= count:
        return
    first = int64(table[cell(slot, START)]) + word * WORD
    stop = min(first + WORD, int64(table[cell(slot, STOP)]))
    if stop <= max(first, slot):
        return
    box, bits = corners_of(boxes, int64(table[cell(slot, BOX)])), 0
    for later in range(max(first, slot + 1), stop):
        if suppresses(box, corners_of(boxes, int64(table[cell(later, BOX)])), offset, threshold):
            bits |= 1 << (later - first)
    mask[unsigned(word * count + slot)] = bits


@device_function
def spread(mask: Array, at: int, rows: int, removed: int, own_word: bool) -> int:
    """The union of `rows` masks, leaving out the masks of removed boxes.

    In the boxes' own word, each mask also removes boxes from those that follow.
    """
    union = 0
    for row in range(rows):
        bits = int64(mask[unsigned(at + row)])  # loaded either way, so that the loads overlap
        gone = (removed | union) if own_word else removed
        union |= 0 if gone >> row & 1 else bits
    return union


@kernel
def sweep(table: Array, mask: Array, count: int) -> None:
    """Run each group's greedy pass, a word at a time, in the block of the group's first slot.

    The block's threads share the updates of the later words.
    """
    start = cuda.blockIdx.x
    if int64(table[cell(start, START)]) != start:
        return
    size = int64(table[cell(start, STOP)]) - start
    words = divide_up(size, WORD)
    for word in range(words):
        first, rows = start + word * WORD, min(WORD, size - word * WORD)
        removed = int64(table[cell(start + word, REMOVED)])
        removed |= spread(mask, word * count + first, rows, removed, True)
        row = cuda.threadIdx.x
        while row < rows:
            box, rank = table[cell(first + row, BOX)], int64(table[cell(first + row, RANK)])
            table[cell(rank, KEPT)] = -1 if removed >> row & 1 else box
            row += THREADS
        later = word + 1 + cuda.threadIdx.x
        while later < words:
            more = spread(mask, later * count + first, rows, removed, False)
            table[cell(start + later, REMOVED)] |= more
            later += THREADS
        cuda.syncthreads()


@kernel
def compact(table: Array, keep: Array) -> None:
    """List the kept boxes by rank, in a single block whose threads each take a stretch."""
    counts = cuda.shared.array(THREADS, np.int32)
    thread, stretch = cuda.threadIdx.x, divide_up(len(keep), THREADS)
    first, stop = thread * stretch, min((thread + 1) * stretch, len(keep))
    counts[thread] = 0
    for rank in range(first, stop):
        counts[thread] += table[cell(rank, KEPT)] >= 0
        keep[rank] = -1
    cuda.syncthreads()

    position = 0
    for earlier in range(thread):
        position += counts[earlier]
    for rank in range(first, stop):
        if table[cell(rank, KEPT)] >= 0:
            keep[position] = table[cell(rank, KEPT)]
            position += 1


def nms(
    boxes: Array,
    scores: Array,
    groups: Array,
    *,
    iou_threshold: float,
    pixel_offset: bool,
    into: Array,
) -> None:
    count, real = len(boxes), boxes.dtype.type
    if count > MOST_BOXES:
        raise NotImplementedError(f"the CUDA nms takes up to {MOST_BOXES:,} boxes, not {count:,}")
    if count == 0:
        return
    words = ceil_div(count, WORD)
    table = workspace("nms table", count * COLUMNS, np.int64)
    mask = workspace("nms mask", words * count, np.uint32)
    launch_tasks(sort, 1, count, scores, groups, real(0), table)
    launch_tasks(mark, words, count, boxes, table, real(pixel_offset), real(iou_threshold), mask)
    launch(sweep, count, THREADS, table, mask, count)
    launch(compact, 1, THREADS, table, into)
