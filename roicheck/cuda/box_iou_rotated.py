"""box_iou_rotated: a thread takes one column and a few rows, with all of its work in registers."""

import math

import numpy as np

from roicheck.cuda.launch import GROUP, ceil_div, find_task, launch_tasks
from roicheck.cuda.runtime import Array, cuda, device_function, kernel
from roicheck.kernel_math import overlaps

iou = overlaps.rotated_iou(device_function)


@device_function
def sine_and_cosine(angle: float) -> tuple[float, float]:
    """Compute in half turns, because NVIDIA's `sinf` needs float64 and memory for a huge angle."""
    real = type(angle)
    half_turns = angle * real(1 / math.pi)
    if isinstance(angle, np.float32):
        sin, cos = cuda.libdevice.sincospif(half_turns)
    else:
        sin, cos = cuda.libdevice.sincospi(half_turns)
    return real(sin), real(cos)


@device_function
def rotated(boxes: Array, index: int, sign: float) -> overlaps.Rotated:
    at, half, numbers = 5 * index, type(sign)(0.5), boxes.flat
    sin, cos = sine_and_cosine(sign * numbers[at + 4])
    return numbers[at], numbers[at + 1], numbers[at + 2] * half, numbers[at + 3] * half, cos, sin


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
