"""temporal_shift and its gradient, which is the same shift the other way.

A thread moves the element at one position in each frame of a clip, so it chooses a direction once.
"""

import math
from typing import NamedTuple

import numpy as np

from roicheck.cuda.buffers import as_bits
from roicheck.cuda.launch import GROUP, launch_threads
from roicheck.cuda.runtime import Array, cuda, device_function, kernel, unsigned


class Folds(NamedTuple):
    """The two shifted runs of channels, measured in elements so that both layouts look alike."""

    period: int  # the channels start again after this many elements
    first_stop: int
    second_stop: int
    direction: int  # the first run reads frame t + direction, the second t - direction


@device_function
def frame_offset(folds: Folds, position: int) -> int:
    within = position % folds.period
    if within < folds.first_stop:
        return folds.direction
    return -folds.direction if within < folds.second_stop else 0


@kernel
def shift(source: Array, target: Array, folds: Folds, frames: int, frame_size: int) -> None:
    values = cuda.local.array(GROUP, source.dtype)
    for task in range(cuda.grid(1), len(source) // frames, cuda.gridsize(1)):
        clip, position = divmod(task, frame_size)
        in_first_frame = clip * frames * frame_size + position
        offset = frame_offset(folds, position)
        for first in range(0, frames, GROUP):
            # Loads come before stores: the compiler will not reorder them, in case they overlap.
            for lane in range(GROUP):
                frame = first + lane + offset
                values[lane] = 0
                if 0 <= frame < frames:
                    values[lane] = source[unsigned(in_first_frame + frame * frame_size)]
            for lane in range(GROUP):
                if first + lane < frames:
                    target[unsigned(in_first_frame + (first + lane) * frame_size)] = values[lane]


def temporal_shift(
    x: Array, *, seg_num: int, shift_ratio: float, data_format: str, into: Array
) -> None:
    _shift(x, seg_num, _folds(x.shape, shift_ratio, data_format, direction=-1), into)


def temporal_shift_grad(
    x: Array, grad_out: Array, *, seg_num: int, shift_ratio: float, data_format: str, into: Array
) -> None:
    _shift(grad_out, seg_num, _folds(x.shape, shift_ratio, data_format, direction=1), into)


def _folds(shape: tuple[int, ...], shift_ratio: float, data_format: str, direction: int) -> Folds:
    channels, stride = (shape[1], shape[2] * shape[3]) if data_format == "NCHW" else (shape[3], 1)
    # The bounds are defined in float32, whatever the tensor's type.
    first, second = (int(np.float32(n * channels) * np.float32(shift_ratio)) for n in (1, 2))
    return Folds(channels * stride, first * stride, second * stride, direction)


def _shift(source: Array, frames: int, folds: Folds, target: Array) -> None:
    tasks, frame_size = source.size // frames, math.prod(source.shape[1:])
    launch_threads(shift, tasks, as_bits(source), as_bits(target), folds, int(frames), frame_size)
