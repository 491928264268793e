"""roi_align in Triton, as a plug-in.

roicheck run --impl examples/triton_kernel.py --device cuda
roicheck run --impl examples/triton_kernel.py --device cudasim    # without a GPU
"""

import math

import torch
import triton
import triton.language as tl

ARRAYS = "torch"
# The caller gives dense, finite features and valid boxes.
ACCEPTS = "no-strided, no-nonfinite, no-invalid"

_BLOCK = 256


@triton.jit
def _side(corners, scale, bins, sampling_ratio, ALIGNED: tl.constexpr):
    """Along one axis: where the box starts, the size of a bin, and the samples in a bin."""
    shift = 0.5 if ALIGNED else 0.0
    start = tl.load(corners) * scale - shift
    length = tl.load(corners + 2) * scale - shift - start
    if not ALIGNED:
        length = tl.maximum(length, 1.0)
    # Triton's `/` is approximate, which can change the count or move a sample off the map.
    step = tl.div_rn(length, tl.cast(bins, tl.float32))
    return start, step, tl.where(sampling_ratio > 0, sampling_ratio, tl.ceil(step).to(tl.int32))


@triton.jit
def _neighbours(start, step, bin, sample, samples, size):
    """The two pixels around a sample, and their weights, which are zero outside the map."""
    at = start + bin * step + tl.div_rn((sample + 0.5) * step, samples.to(tl.float32))
    inside = (at >= -1) & (at <= size)
    at = tl.minimum(tl.maximum(at, 0.0), size - 1.0)
    low = at.to(tl.int32)
    high = tl.minimum(low + 1, size - 1)
    return low, high, tl.where(inside, 1 - (at - low), 0.0), tl.where(inside, at - low, 0.0)


@triton.jit
def _roi_align(
    x,
    rois,
    batch_index,
    out,
    channels,
    height,
    width,
    rows,
    columns,
    scale,
    sampling_ratio,
    ALIGNED: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A program computes a block of one box's outputs."""
    box, outputs = tl.program_id(0).to(tl.int64), channels * rows * columns
    index = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    channel = tl.minimum(index // (rows * columns), channels - 1)  # spare lanes read the last
    row, column = index // columns % rows, index % columns
    plane = x + (tl.load(batch_index + box).to(tl.int64) * channels + channel) * height * width
    left, bin_width, across = _side(rois + 4 * box, scale, columns, sampling_ratio, ALIGNED)
    top, bin_height, down = _side(rois + 4 * box + 1, scale, rows, sampling_ratio, ALIGNED)

    samples = tl.maximum(down, 0) * tl.maximum(across, 0)
    total = tl.zeros([BLOCK], tl.float32)
    for sample in range(samples):
        y0, y1, v0, v1 = _neighbours(top, bin_height, row, sample // across, down, height)
        x0, x1, u0, u1 = _neighbours(left, bin_width, column, sample % across, across, width)
        upper, lower = plane + y0 * width, plane + y1 * width
        total += v0 * (u0 * tl.load(upper + x0) + u1 * tl.load(upper + x1))
        total += v1 * (u0 * tl.load(lower + x0) + u1 * tl.load(lower + x1))
    mean = tl.div_rn(total, tl.maximum(samples, 1).to(tl.float32))
    tl.store(out + box * outputs + index, mean, mask=index < outputs)


def roi_align(x, rois, batch_index, into, *, spatial_scale, sampling_ratio, aligned, mode, **_):
    if x.dtype != torch.float32 or mode != "avg":
        raise NotImplementedError("float32 and average pooling only")  # the case is skipped
    if into.numel():  # a launch without programs is an error
        grid = len(rois), triton.cdiv(math.prod(into.shape[1:]), _BLOCK)
        sizes = *x.shape[1:], *into.shape[2:]
        _roi_align[grid](
            x, rois, batch_index, into, *sizes, spatial_scale, sampling_ratio, aligned, _BLOCK
        )
