"""temporal_shift and its gradient, which is the same shift in the other direction."""

import numpy as np

from roicheck.cpu.intrinsics import CACHE_LINE, clear_bytes, copy_bytes, prefetch
from roicheck.cpu.jit import kernel
from roicheck.cpu.launch import read_only, run_tasks

# NHWC's runs of channels are too short for the processor to predict, so they are prefetched.
ROWS_AHEAD = 4
SHORT_RUN_BYTES = 1024


def temporal_shift(
    x: np.ndarray, *, seg_num: int, shift_ratio: float, data_format: str, into: np.ndarray
) -> None:
    _launch(x, seg_num, shift_ratio, data_format, 1, into)


def temporal_shift_grad(
    x: np.ndarray,
    grad_out: np.ndarray,
    *,
    seg_num: int,
    shift_ratio: float,
    data_format: str,
    into: np.ndarray,
) -> None:
    _launch(grad_out, seg_num, shift_ratio, data_format, -1, into)


def _launch(
    x: np.ndarray, seg_num: int, shift_ratio: float, data_format: str, delay: int, out: np.ndarray
) -> None:
    """View both layouts as (frames, rows, bytes), where a row holds every channel in order."""
    if data_format == "NCHW":
        frames, channels, height, width = x.shape
        rows, channel_bytes = 1, height * width * x.itemsize
    else:
        frames, height, width, channels = x.shape
        rows, channel_bytes = height * width, x.itemsize
    c1, c2 = (
        int(np.float32(count) * np.float32(shift_ratio)) for count in (channels, 2 * channels)
    )
    shape = frames, rows, channels * channel_bytes
    source, target = (array.reshape(-1).view(np.uint8).reshape(shape) for array in (x, out))
    splits = c1 * channel_bytes, c2 * channel_bytes
    run_tasks(
        _shift,
        read_only(source),
        int(seg_num),
        splits,
        delay,
        target,
        tasks=frames,
        elements=x.size,
    )


@kernel
def _shift(
    first: int,
    stop: int,
    x: np.ndarray,
    seg_num: int,
    splits: tuple[int, int],
    delay: int,
    out: np.ndarray,
) -> None:
    _, rows, row_bytes = x.shape
    frame_bytes = rows * row_bytes
    runs = (0, splits[0], -delay), (splits[0], splits[1], delay), (splits[1], row_bytes, 0)
    for frame in range(first, stop):
        time = frame % seg_num
        for row in range(rows):
            for start, end, shift in runs:
                offset = frame * frame_bytes + row * row_bytes + start
                if 0 <= time + shift < seg_num:
                    for at in range(start, min(end, start + SHORT_RUN_BYTES), CACHE_LINE):
                        prefetch(x[frame + shift], row + ROWS_AHEAD, at)
                        prefetch(out[frame], row + ROWS_AHEAD, at)
                    copy_bytes(out, offset, x, offset + shift * frame_bytes, end - start)
                else:
                    clear_bytes(out, offset, end - start)
