"""The operators that move values without changing them."""

import math

import numpy as np


def planes(tensor):
    return tensor.reshape(math.prod(tensor.shape[:2]), math.prod(tensor.shape[2:]))


def unpool(style, x, indices, output_size, **_):
    out = np.zeros((*x.shape[:2], *output_size), x.dtype)
    values, targets, into = planes(x), planes(indices), planes(out)
    every = np.arange(len(values))
    for t in range(values.shape[1])[:: -1 if style.first_duplicate else 1]:
        into[every, targets[:, t]] = values[:, t]
    return out


def unpool_grad(_style, indices, grad_out, **_):
    return np.take_along_axis(planes(grad_out), planes(indices), axis=1).reshape(indices.shape)


def unpool3d(style, **arguments):
    return unpool(style, **arguments)


def unpool3d_grad(style, **arguments):
    return unpool_grad(style, **arguments)


def shift(tensor, direction, seg_num, shift_ratio, data_format):
    out = np.zeros_like(tensor)
    source, into = (np.moveaxis(t, data_format.index("C"), 1) for t in (tensor, out))
    c1, c2 = (int(np.float32(n * source.shape[1]) * np.float32(shift_ratio)) for n in (1, 2))
    for band, step in (slice(c1), -direction), (slice(c1, c2), direction), (slice(c2, None), 0):
        for row in range(len(tensor)):
            if 0 <= row % seg_num + step < seg_num:
                into[row, band] = source[row + step, band]
    return out


def temporal_shift(_style, x, **attrs):
    return shift(x, 1, **attrs)


def temporal_shift_grad(_style, x, grad_out, **attrs):
    return shift(grad_out, -1, **attrs)


def levels_of(style, rois, min_level, max_level, refer_level, refer_scale, pixel_offset):
    """Each box's level, counted from the lowest."""
    real = style.geometry_type(rois)
    x1, y1, x2, y2 = rois.astype(real).T
    w, h, d = x2 - x1, y2 - y1, real(pixel_offset)
    area = np.where((w < 0) | (h < 0), 0, (w + d) * (h + d))
    if style.level_thresholds:
        steps = np.arange(min_level + 1, max_level + 1) - refer_level
        return (area[:, None] >= np.ldexp(real(refer_scale), steps) ** 2).sum(axis=1)
    octaves = np.log2(np.sqrt(area) / real(refer_scale) + real(style.level_epsilon))
    return np.floor(octaves + real(refer_level)).clip(min_level, max_level).astype(int) - min_level


def distribute_fpn_proposals(style, rois, batch_index, num_images, **attrs):
    with np.errstate(divide="ignore", over="ignore"):
        levels = levels_of(style, rois, **attrs)
    order = np.argsort(levels, kind="stable")
    counts = np.zeros((attrs["max_level"] - attrs["min_level"] + 1, num_images), np.int32)
    np.add.at(counts, (levels, batch_index), 1)
    return rois[order], np.argsort(order).astype(np.int32)[:, None], counts
