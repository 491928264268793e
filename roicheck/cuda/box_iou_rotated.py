"""box_iou_rotated: a thread takes one column and a few rows, with all of its work in registers."""

import math

from roicheck import overlaps
from roicheck.cuda.launch import GROUP, ceil_div, find_task, launch_tasks
from roicheck.cuda.runtime import Array, device_function, kernel

iou = overlaps.rotated_iou(device_function)


@device_function
def rotated(boxes: Array, index: int, sign: float) -> overlaps.Rotated:
    at, half = 5 * index, type(sign)(0.5)
    right, top, angle = boxes.flat[at + 2] * half, boxes.flat[at + 3] * half, boxes.flat[at + 4]
    return boxes.flat[at], boxes.flat[at + 1], right, top, math.cos(angle), sign * math.sin(angle)


@kernel
def pairwise(boxes_a: Array, boxes_b: Array, sign: float, out: Array, columns: int) -> None:
    group, column = find_task(columns)
    if column >= columns:
        return
    b = rotated(boxes_b, column, sign)
    for row in range(group * GROUP, min((group + 1) * GROUP, len(boxes_a))):
        out.flat[row * columns + column] = iou(rotated(boxes_a, row, sign), b)


def box_iou_rotated(boxes_a: Array, boxes_b: Array, *, clockwise: bool, into: Array) -> None:
    sign = into.dtype.type(1 if clockwise else -1)
    groups = ceil_div(len(boxes_a), GROUP)
    launch_tasks(pairwise, groups, len(boxes_b), boxes_a, boxes_b, sign, into)
