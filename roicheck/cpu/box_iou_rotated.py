"""box_iou_rotated: a vectorised test of circles finds the few pairs that can overlap.

The geometry is in float64, which costs no more for one pair at a time.
"""

import numpy as np

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.launch import run_tasks
from roicheck.kernel_math import overlaps

_iou = overlaps.rotated_iou(inline)

# An average pair costs about as much as copying this many elements.
PAIR_COST = 8


def box_iou_rotated(
    boxes_a: np.ndarray, boxes_b: np.ndarray, *, clockwise: bool, into: np.ndarray
) -> None:
    a, b = _table(boxes_a, clockwise), _table(boxes_b, clockwise)
    run_tasks(_rows, a, b, into, tasks=len(into), elements=PAIR_COST * into.size)


def _table(boxes: np.ndarray, clockwise: bool) -> np.ndarray:
    """A column for each box: an `overlaps.Rotated`, and the radius of its circumscribed circle."""
    cx, cy, width, height, angle = np.ascontiguousarray(boxes.T, np.float64)
    with np.errstate(all="ignore"):
        sin, radius = np.sin(angle if clockwise else -angle), np.hypot(width, height) / 2
        return np.stack([cx, cy, width / 2, height / 2, np.cos(angle), sin, radius])


@kernel
def _rows(first: int, stop: int, a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    columns = b.shape[1]
    is_near, near = np.empty(columns, np.uint8), np.empty(columns, np.uintp)
    for row in range(first, stop):
        box, radius = _box(a, row), a[6, row]
        for column in range(columns):
            dx, dy, reach = b[0, column] - box[0], b[1, column] - box[1], b[6, column] + radius
            is_near[column] = dx * dx + dy * dy < reach * reach
        # List the near columns without a branch, which could not be predicted.
        count = np.uintp(0)
        for column in range(columns):
            near[count] = column
            count += is_near[column]
        out[row] = 0
        for column in near[:count]:
            out[row, column] = _iou(box, _box(b, column))


@inline
def _box(table: np.ndarray, at: int) -> overlaps.Rotated:
    return table[0, at], table[1, at], table[2, at], table[3, at], table[4, at], table[5, at]
