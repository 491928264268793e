"""temporal_shift and its gradient, which is the same shift in the other direction."""

import numpy as np

from roicheck.cpu.jit import kernel
from roicheck.cpu.launch import read_only, run_tasks
from roicheck.cpu.memory import clear_bytes, copy_bytes

# NHWC rows are short. Copying a block of them whole, then overwriting the shifted channels while
# they are still in the cache, is faster than copying each run of channels once.
BLOCK_BYTES = 1 << 17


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
    shifted_runs = (0, splits[0], -delay), (splits[0], splits[1], delay)
    block_rows = max(BLOCK_BYTES // row_bytes, 1)
    for frame in range(first, stop):
        time = frame % seg_num
        for first_row in range(0, rows, block_rows):
            block_start = frame * frame_bytes + first_row * row_bytes
            block_end = block_start + min(block_rows, rows - first_row) * row_bytes
            unshifted = block_start + splits[1]
            copy_bytes(out, unshifted, x, unshifted, block_end - unshifted)
            for row_start in range(block_start, block_end, row_bytes):
                for start, end, shift in shifted_runs:
                    offset = row_start + start
                    if 0 <= time + shift < seg_num:
                        copy_bytes(out, offset, x, offset + shift * frame_bytes, end - start)
                    else:
                        clear_bytes(out, offset, end - start)
