"""nms: a kept box marks those that it suppresses, a vector of them at a time.

Only boxes whose left sides are close can have a high IoU. So each group is laid out from left to
right, and a kept box is compared with its neighbours there, not with the whole group.
"""

import numpy as np

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import read_only, run_tasks
from roicheck.kernel_math import overlaps

_suppresses = inline(overlaps.suppresses)

# A group's table is a run of stretches. Each has these rows, with a column for each of its boxes.
STRETCH = 32
X1, Y1, X2, Y2, SUPPRESSED, ROWS = range(6)

# A box costs about as much as copying this many elements.
BOX_COST = 256


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    *,
    iou_threshold: float,
    pixel_offset: bool,
    into: np.ndarray,
) -> None:
    ranked = _rising(-scores.astype(boxes.dtype, copy=False))
    by_score, by_left = (
        order[_stable_order(groups[order])] for order in (ranked, _rising(boxes[:, X1]))
    )
    starts = np.flatnonzero(np.diff(groups[by_score])) + 1
    bounds = np.concatenate([[0], starts, [len(boxes)]])
    kept, slots, real = np.empty(len(boxes), np.bool_), np.empty_like(ranked), boxes.dtype.type
    given = read_only(boxes), by_score, by_left, bounds, real(pixel_offset), real(iou_threshold)
    run_tasks(_suppress, *given, slots, kept, tasks=len(bounds) - 1, elements=BOX_COST * len(boxes))
    listed = ranked[kept[ranked]]
    into[: len(listed)] = listed
    into[len(listed) :] = -1


def _rising(values: np.ndarray) -> np.ndarray:
    """A stable argsort of floats."""
    if values.dtype == np.float64:
        return np.argsort(values, kind="stable")
    bits = (values + 0).view(np.int32)  # the sum turns −0 into +0
    return _stable_order(bits ^ ((bits >> 31) & 0x7FFFFFFF))


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of int32, by NumPy's vectorised sort, which beats its argsort."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF


@kernel
def _suppress(
    first: int,
    stop: int,
    boxes: np.ndarray,
    by_score: np.ndarray,
    by_left: np.ndarray,
    bounds: np.ndarray,
    offset: float,
    threshold: float,
    slots: np.ndarray,
    kept: np.ndarray,
) -> None:
    for group in range(first, stop):
        members = slice(bounds[group], bounds[group + 1])
        count = members.stop - members.start
        table = np.zeros(-(-count // STRETCH) * ROWS * STRETCH, boxes.dtype)
        for slot, index in enumerate(by_left[members]):
            slots[index] = slot
            for corner in range(4):
                table[_cell(corner, slot)] = boxes[index, corner]
        for index in by_score[members]:
            kept[index] = not table[_cell(SUPPRESSED, slots[index])]
            if kept[index]:
                _mark_neighbours(table, slots[index], count, offset, threshold)


@inline
def _cell(row: int, slot: int) -> np.uintp:
    return np.uintp((slot // STRETCH * ROWS + row) * STRETCH + slot % STRETCH)


@inline
def _box(table: np.ndarray, at: np.uintp) -> overlaps.Corners:
    row = np.uintp(STRETCH)
    return table[at], table[at + row], table[at + row + row], table[at + row + row + row]


@inline
def _mark_neighbours(
    table: np.ndarray, slot: int, count: int, offset: float, threshold: float
) -> None:
    box = _box(table, _cell(X1, slot))
    # An IoU above t needs the other's x1 within width·(1 − t) to the right, or that over t to the
    # left. A slightly lower t allows for rounding.
    least = 0.999 * threshold
    reach = (np.float64(box[X2]) - box[X1] + offset) * (1 - least)
    start = stop = slot - slot % STRETCH
    while start > 0 and (box[X1] - np.float64(table[_cell(X1, start - 1)])) * least <= reach:
        start -= STRETCH
    while stop < count and np.float64(table[_cell(X1, stop)]) - box[X1] <= reach:
        stop += STRETCH
    for stretch in range(start, stop, STRETCH):
        origin = _cell(X1, stretch)
        for lane in range(STRETCH):
            at = origin + np.uintp(lane)
            hit = _suppresses(box, _box(table, at), offset, threshold)
            table[at + np.uintp(SUPPRESSED * STRETCH)] += type(offset)(hit)
