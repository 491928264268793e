"""roi_align and its gradient in plain loops, with one slip.

    roicheck run --impl examples/buggy_roi_align.py --html report.html

Let roicheck find it. One more character makes every case pass.
"""

import math
from itertools import product

import numpy as np

# Loops in Python would take too long on 65,536 boxes, or on one of 3e38 pixels.
ACCEPTS = "no-many, no-invalid"


def roi_align(x, rois, batch_index, *, pooled_height, pooled_width, **sampling):
    x, dtype = x.astype(np.float64), x.dtype
    out = np.zeros((len(rois), x.shape[1], pooled_height, pooled_width))
    for k, i, j in np.ndindex(len(rois), pooled_height, pooled_width):
        for row, column, weight in taps(rois[k], i, j, x.shape, out.shape, **sampling):
            out[k, :, i, j] += weight * x[batch_index[k], :, row, column]
    return out.astype(dtype)


def roi_align_grad(x, rois, batch_index, grad_out, *, pooled_height, pooled_width, **sampling):
    grad_x, grad_out = np.zeros(x.shape), grad_out.astype(np.float64)
    for k, i, j in np.ndindex(len(rois), pooled_height, pooled_width):
        for row, column, weight in taps(rois[k], i, j, x.shape, grad_out.shape, **sampling):
            grad_x[batch_index[k], :, row, column] = weight * grad_out[k, :, i, j]
    return grad_x.astype(x.dtype)


def taps(box, i, j, x_shape, out_shape, spatial_scale, sampling_ratio, aligned, mode):
    """The pixels that bin (i, j) of a box reads, with their weights."""
    if mode != "avg":
        raise NotImplementedError("only mode avg is written")
    x1, y1, x2, y2 = (float(v) * spatial_scale - (0.5 if aligned else 0) for v in box)
    rows = axis_taps(y1, y2, i, out_shape[2], x_shape[2], sampling_ratio, aligned)
    columns = axis_taps(x1, x2, j, out_shape[3], x_shape[3], sampling_ratio, aligned)
    for (row, row_weight), (column, column_weight) in product(rows, columns):
        yield row, column, row_weight * column_weight


def axis_taps(start, end, p, bins, size, sampling_ratio, aligned):
    """The same for bin p along one axis: each sample lies between two pixels."""
    step = (end - start if aligned else max(end - start, 1)) / bins
    samples = sampling_ratio if sampling_ratio > 0 else math.ceil(step)
    for u in range(samples):
        at = start + p * step + (u + 0.5) * step / samples
        if -1 <= at <= size:
            low, fraction = divmod(min(max(at, 0), size - 1), 1)
            yield int(low), (1 - fraction) / samples
            yield min(int(low) + 1, size - 1), fraction / samples
