"""nms: each box is compared with the kept boxes of its group, a vector of them at a time."""

import numpy as np

from roicheck import overlaps
from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import read_only, run_tasks

_suppresses = inline(overlaps.suppresses)

# The kept boxes that are compared between two tests for an early exit.
STRETCH = 64


def nms(
    boxes: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    *,
    iou_threshold: float,
    pixel_offset: bool,
    into: np.ndarray,
) -> None:
    by_score = _by_falling_score(scores.astype(boxes.dtype, copy=False))
    order = by_score[_stable_order(groups[by_score])]
    starts = np.flatnonzero(np.diff(groups[order])) + 1
    bounds = np.concatenate([[0], starts, [len(boxes)]])
    kept, real = np.empty(len(boxes), np.bool_), boxes.dtype.type
    arguments = read_only(boxes), order, bounds, real(pixel_offset), real(iou_threshold), kept
    sizes = np.diff(bounds)
    run_tasks(_suppress, *arguments, tasks=len(sizes), elements=int(sizes @ sizes) // 8)
    listed = by_score[kept[by_score]]
    into[: len(listed)] = listed
    into[len(listed) :] = -1


def _by_falling_score(scores: np.ndarray) -> np.ndarray:
    negated = 0 - scores  # unlike −scores, this has only one zero
    if scores.dtype == np.float64:
        return np.argsort(negated, kind="stable")
    bits = negated.view(np.int32)
    return _stable_order(bits ^ ((bits >> 31) & 0x7FFFFFFF))


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of int32. NumPy's vectorised sort is several times quicker than its own."""
    return np.sort(keys.astype(np.int64) << 32 | np.arange(len(keys))) & 0xFFFFFFFF


@kernel
def _suppress(
    first: int,
    stop: int,
    boxes: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    offset: float,
    threshold: float,
    kept: np.ndarray,
) -> None:
    for group in range(first, stop):
        members = order[bounds[group] : bounds[group + 1]]
        # The kept boxes' x1, y1, x2 and y2, by stretch. NaN fills the last, and suppresses nothing.
        stretches = -(-len(members) // STRETCH)
        corners = np.full(stretches * 4 * STRETCH, np.nan, boxes.dtype)
        count = 0
        for index in members:
            box = boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3]
            kept[index] = not _is_suppressed(box, corners, count, offset, threshold)
            if kept[index]:
                stretch, lane = divmod(count, STRETCH)
                for corner in range(4):
                    corners[(4 * stretch + corner) * STRETCH + lane] = box[corner]
                count += 1


@inline
def _is_suppressed(
    box: overlaps.Corners, corners: np.ndarray, count: int, offset: float, threshold: float
) -> bool:
    for start in range(0, 4 * count, 4 * STRETCH):
        hits = np.int32(0)
        for lane in range(STRETCH):
            at = start + lane
            other = (
                corners[np.uintp(at)],
                corners[np.uintp(at + STRETCH)],
                corners[np.uintp(at + 2 * STRETCH)],
                corners[np.uintp(at + 3 * STRETCH)],
            )
            hits = np.int32(hits | _suppresses(other, box, offset, threshold))
        if hits:
            return True
    return False
