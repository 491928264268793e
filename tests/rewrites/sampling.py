"""roi_align and ps_roi_align: the mean or the maximum of bilinear samples."""

import math

import numpy as np
from numba import njit

from .bins import bins, output, per_axis
from .style import Position, largest, mean, multiply_add, ordered, to_shares

OUTSIDE = -1


@njit
def position(start, length, count, samples, p, u, style):
    real = type(start)
    count, samples, p, centre = real(count), real(samples), real(p), real(u + 0.5)
    step = length / count
    if style.position == Position.SPACING:
        return multiply_add(centre, step / samples, multiply_add(p, step, start, style), style)
    if style.position == Position.DIVIDED_LAST:
        return multiply_add(p, step, start, style) + centre * step / samples
    if style.position == Position.IN_BINS:
        return multiply_add(p + centre / samples, step, start, style)
    if style.position == Position.IN_SAMPLES:
        return multiply_add(p * samples + centre, step / samples, start, style)
    return multiply_add((p * samples + centre) / (count * samples), length, start, style)


@njit
def sample_table(a, b, scale, count, size, ratio, aligned, style):
    """The clamped position of each sample, by box and bin, and each box's samples per bin."""
    real = type(scale)
    offset = real(0.5 if aligned else 0)
    starts, lengths, samples = np.empty_like(a), np.empty_like(a), np.empty(len(a), np.int64)
    most = 0
    for k in range(len(a)):
        starts[k] = multiply_add(a[k], scale, -offset, style)
        length = multiply_add(b[k], scale, -offset, style) - starts[k]
        lengths[k] = length if aligned else max(length, real(1))
        samples[k] = ratio if ratio > 0 else max(math.ceil(lengths[k] / real(count)), 0)
        most = max(most, samples[k])
    positions = np.zeros((len(a), count, most))
    for k in range(len(a)):
        for p, u in np.ndindex(count, samples[k]):
            v = position(starts[k], lengths[k], count, samples[k], p, u, style)
            positions[k, p, u] = OUTSIDE if v < -1 or v > size else min(max(v, 0), size - 1)
    return positions, samples


@njit
def in_bin(table, k, p):
    positions, samples = table
    return positions[k, p, : samples[k]]


@njit
def neighbours(v, size, real):
    """The pixels on either side of a position, and the weight of the second."""
    return int(v), min(int(v) + 1, size - 1), real(v - int(v))


@njit
def corners(plane, y, x):
    """The row, column and weight of a sample's four pixels."""
    real = plane.dtype.type
    top, bottom, fy = neighbours(y, plane.shape[0], real)
    left, right, fx = neighbours(x, plane.shape[1], real)
    gy, gx = real(1) - fy, real(1) - fx
    return (
        (top, left, gy * gx),
        (top, right, gy * fx),
        (bottom, left, fy * gx),
        (bottom, right, fy * fx),
    )


@njit
def interpolate(plane, y, x, style):
    real = plane.dtype.type
    total = real(0)
    if y == OUTSIDE or x == OUTSIDE:
        return total
    if style.lerp:
        top, bottom, fy = neighbours(y, plane.shape[0], real)
        left, right, fx = neighbours(x, plane.shape[1], real)
        upper = lerp(plane[top, left], plane[top, right], fx, style)
        lower = lerp(plane[bottom, left], plane[bottom, right], fx, style)
        return lerp(upper, lower, fy, style)
    for row, column, weight in corners(plane, y, x):
        total = multiply_add(weight, plane[row, column], total, style)
    return total


@njit
def lerp(a, b, fraction, style):
    return multiply_add(fraction, b - a, a, style)


@njit
def samples_of(plane, ys, xs, style):
    terms = np.empty(len(ys) * len(xs), plane.dtype)
    for t in range(len(terms)):
        terms[t] = interpolate(plane, ys[t // len(xs)], xs[t % len(xs)], style)
    return terms


@njit
def pool(x, images, rows, columns, maximum, style, out):
    for k, c, i, j, channel in bins(out.shape, x.shape[1], style):
        terms = samples_of(x[images[k], channel], in_bin(rows, k, i), in_bin(columns, k, j), style)
        if len(terms):
            out[k, c, i, j] = largest(terms) if maximum else mean(terms, style)


@njit
def spread(x, images, rows, columns, maximum, style, grad_out, grad_x):
    for k, c, i, j, channel in bins(grad_out.shape, x.shape[1], style):
        ys, xs, plane = in_bin(rows, k, i), in_bin(columns, k, j), grad_x[images[k], channel]
        terms = samples_of(x[images[k], channel], ys, xs, style)
        if len(terms):
            to_shares(terms, grad_out[k, c, i, j], maximum, style)
        for t in ordered(len(terms), style):
            down, across = ys[t // len(xs)], xs[t % len(xs)]
            if down != OUTSIDE and across != OUTSIDE:
                for row, column, weight in corners(plane, down, across):
                    plane[row, column] = multiply_add(weight, terms[t], plane[row, column], style)


def roi_align(style, x, rois, batch_index, sampling_ratio, aligned, mode, **attrs):
    out = output(x, rois, attrs)
    rows, columns = per_axis(sample_table, style, x, rois, attrs, sampling_ratio, aligned)
    pool(x, batch_index, rows, columns, mode == "max", style, out)
    return out


def roi_align_grad(style, x, rois, batch_index, grad_out, sampling_ratio, aligned, mode, **attrs):
    grad_x = np.zeros_like(x)
    rows, columns = per_axis(sample_table, style, x, rois, attrs, sampling_ratio, aligned)
    spread(x, batch_index, rows, columns, mode == "max", style, grad_out, grad_x)
    return grad_x


def ps_roi_align(style, **arguments):
    return roi_align(style, aligned=True, mode="avg", **arguments)


def ps_roi_align_grad(style, **arguments):
    return roi_align_grad(style, aligned=True, mode="avg", **arguments)
