"""temporal_shift and its gradient, which is the same shift the other way.

A thread moves the element at one position in GROUP frames of a clip, all in the same direction.
"""

import math

import numpy as np

from roicheck.cuda.launch import GROUP, ceil_div, divide, divide_up, find_task, launch_tasks
from roicheck.cuda.runtime import Array, cuda, kernel, uint32


@kernel
def shift(
    source: Array,
    target: Array,
    frames: int,
    period: int,
    first_stop: int,
    second_stop: int,
    direction: int,
    frame_size: int,
) -> None:
    """Shift frames in either layout, whose channels start again every `period` elements.

    Elements before `first_stop` read frame t + direction, and the others before `second_stop` read
    frame t − direction.
    """
    group, position = find_task(frame_size)
    if position >= frame_size:
        return
    clip, frame_group = divide(group, divide_up(frames, GROUP))
    first = frame_group * GROUP
    start = (clip * frames + first) * frame_size + position
    within = divide(position, period)[1]
    offset = direction if within < first_stop else -direction if within < second_stop else 0

    # All loads come before the stores, since the compiler will not reorder what might alias.
    values, reading, writing = cuda.local.array(GROUP, source.dtype), source.flat, target.flat
    element = start + offset * frame_size
    for lane in range(GROUP):
        in_clip = uint32(first + lane + offset) < uint32(frames)
        values[lane] = reading[cuda.selp(in_clip, element, start)]
        if not in_clip:
            values[lane] = 0
        element += frame_size
    element = start
    for lane in range(GROUP):
        if uint32(lane) < uint32(frames - first):
            writing[element] = values[lane]
        element += frame_size


def temporal_shift(
    x: Array, *, seg_num: int, shift_ratio: float, data_format: str, into: Array
) -> None:
    _shift(x, into, int(seg_num), shift_ratio, data_format, direction=-1)


def temporal_shift_grad(
    x: Array, grad_out: Array, *, seg_num: int, shift_ratio: float, data_format: str, into: Array
) -> None:
    _shift(grad_out, into, int(seg_num), shift_ratio, data_format, direction=1)


def _shift(
    source: Array, target: Array, frames: int, shift_ratio: float, data_format: str, direction: int
) -> None:
    shape = source.shape
    channels, stride = (shape[1], shape[2] * shape[3]) if data_format == "NCHW" else (shape[3], 1)
    # The bounds are defined in float32, whatever the tensor's dtype.
    first, second = (int(np.float32(n * channels) * np.float32(shift_ratio)) for n in (1, 2))
    folds = channels * stride, first * stride, second * stride, direction
    groups = shape[0] // frames * ceil_div(frames, GROUP)
    launch_tasks(shift, groups, math.prod(shape[1:]), source, target, frames, *folds)
