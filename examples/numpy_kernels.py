"""The smallest kind of plug-in: NumPy functions named after their operators.

    roicheck run --impl examples/numpy_kernels.py

Every argument arrives by keyword, and a function names only those that it needs.
"""

import numpy as np


def psroi_pool(x, rois, batch_index, *, pooled_height, pooled_width, spatial_scale):
    out = np.zeros((len(rois), x.shape[1]), x.dtype)
    for k, channels, window in _bins(x, rois, pooled_height, pooled_width, spatial_scale):
        out[k, channels] = x[batch_index[k], channels, *window].mean((1, 2), np.float64)
    output_channels = x.shape[1] // (pooled_height * pooled_width)
    return out.reshape(len(rois), output_channels, pooled_height, pooled_width)


def psroi_pool_grad(x, rois, batch_index, grad_out, *, pooled_height, pooled_width, spatial_scale):
    grad_x = np.zeros(x.shape)  # float64, since a sum in a 16-bit type loses too much
    grad_out = grad_out.reshape(len(rois), x.shape[1], 1, 1).astype(np.float64)
    for k, channels, window in _bins(x, rois, pooled_height, pooled_width, spatial_scale):
        pixels = grad_x[batch_index[k], channels, *window]
        pixels += grad_out[k, channels] / pixels[0].size
    return grad_x.astype(x.dtype)


def temporal_shift(x, into, *, seg_num, shift_ratio, data_format):
    """A function that names `into` fills it instead of returning, so stray writes are caught."""
    if data_format == "NHWC":
        x, into = np.moveaxis(x, 3, 1), np.moveaxis(into, 3, 1)
    first, second = (int(np.float32(n * x.shape[1]) * np.float32(shift_ratio)) for n in (1, 2))
    into[:, :second] = 0
    into[:, second:] = x[:, second:]
    for start in range(0, len(x), seg_num):
        clip, shifted = x[start : start + seg_num], into[start : start + seg_num]
        shifted[1:, :first] = clip[:-1, :first]
        shifted[:-1, first:second] = clip[1:, first:second]


def _bins(x, rois, pooled_height, pooled_width, scale):
    """Each bin that holds a pixel: its box, the channels that it reads, and its window."""
    for k, (x1, y1, x2, y2) in enumerate(rois):
        rows = _windows(y1, y2, scale, pooled_height, x.shape[2])
        columns = _windows(x1, x2, scale, pooled_width, x.shape[3])
        for i, j in np.ndindex(pooled_height, pooled_width):
            if rows[i].start < rows[i].stop and columns[j].start < columns[j].stop:
                channels = slice(i * pooled_width + j, None, pooled_height * pooled_width)
                yield k, channels, (rows[i], columns[j])


def _windows(a, b, scale, bins, size):
    """The pixels of each bin along one axis. The arithmetic stays in the type of the boxes."""
    start, end = _round(a) * scale, (_round(b) + 1) * scale
    edges = np.arange(bins + 1, dtype=a.dtype) * (np.maximum(end - start, 0.1) / bins) + start
    firsts, ends = np.floor(edges[:-1]).clip(0, size), np.ceil(edges[1:]).clip(0, size)
    return list(map(slice, firsts.astype(int), ends.astype(int)))


def _round(value):
    """Halves go away from zero, as in C. NumPy's own go to the even neighbour."""
    whole = np.trunc(value)
    return whole + np.trunc(2 * (value - whole))
