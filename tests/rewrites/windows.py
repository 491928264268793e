"""psroi_pool and roi_pool: the mean or the maximum of a window of whole pixels."""

import math

import numpy as np
from numba import njit

from .bins import bins, output, per_axis
from .style import largest, mean, multiply_add, to_shares


@njit
def round_away(value):
    return type(value)(math.copysign(math.floor(abs(np.float64(value)) + 0.5), value))


@njit
def edge(p, length, count, start, style):
    real = type(length)
    if style.multiplied_edges:
        return real(p) * length / real(count) + start
    return multiply_add(real(p), length / real(count), start, style)


@njit
def window_table(a, b, scale, count, size, maximum, style):
    """For each box and bin, the window's first pixel and the one past its last."""
    real = type(scale)
    table = np.empty((len(a), count, 2), np.int64)
    for k in range(len(a)):
        if maximum:
            origin, start = round_away(a[k] * scale), real(0)
            length = max(round_away(b[k] * scale) - origin + real(1), real(1))
        else:
            origin, start = real(0), round_away(a[k]) * scale
            length = max(multiply_add(round_away(b[k]) + real(1), scale, -start, style), real(0.1))
        for p in range(count):
            first = origin + np.floor(edge(p, length, count, start, style))
            past = origin + np.ceil(edge(p + 1, length, count, start, style))
            table[k, p, 0] = min(max(first, 0), size)
            table[k, p, 1] = min(max(past, 0), size)
    return table


@njit
def pool(x, images, rows, columns, maximum, style, out):
    for k, c, i, j, channel in bins(out.shape, x.shape[1], style):
        (top, bottom), (left, right) = rows[k, i], columns[k, j]
        terms = x[images[k], channel, top:bottom, left:right].flatten()
        if len(terms):
            out[k, c, i, j] = largest(terms) if maximum else mean(terms, style)


@njit
def spread(x, images, rows, columns, maximum, style, grad_out, grad_x):
    for k, c, i, j, channel in bins(grad_out.shape, x.shape[1], style):
        (top, bottom), (left, right) = rows[k, i], columns[k, j]
        terms = x[images[k], channel, top:bottom, left:right].flatten()
        if len(terms):
            to_shares(terms, grad_out[k, c, i, j], maximum, style)
            for t in range(len(terms)):
                row, column = divmod(t, right - left)
                grad_x[images[k], channel, top + row, left + column] += terms[t]


def forward(style, maximum, x, rois, batch_index, **attrs):
    out = output(x, rois, attrs)
    rows, columns = per_axis(window_table, style, x, rois, attrs, maximum)
    pool(x, batch_index, rows, columns, maximum, style, out)
    return out


def gradient(style, maximum, x, rois, batch_index, grad_out, **attrs):
    grad_x = np.zeros_like(x)
    rows, columns = per_axis(window_table, style, x, rois, attrs, maximum)
    spread(x, batch_index, rows, columns, maximum, style, grad_out, grad_x)
    return grad_x


def psroi_pool(style, **arguments):
    return forward(style, maximum=False, **arguments)


def psroi_pool_grad(style, **arguments):
    return gradient(style, maximum=False, **arguments)


def roi_pool(style, **arguments):
    return forward(style, maximum=True, **arguments)


def roi_pool_grad(style, **arguments):
    return gradient(style, maximum=True, **arguments)
