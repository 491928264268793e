"""The reference of box_iou_rotated, and its bound.

Clamping the outline of one box into another leaves the outline of their intersection, plus
stretches along the border that enclose nothing. So the shared area is the integral of x dy round
the clamped outline. That sorts no vertices, and has no special case for edges that coincide.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.core.model import Case

_PAIRS_AT_ONCE = 2**16


def outline(boxes: Array) -> tuple[Array, Array]:
    """x and y of the four corners in turn, for boxes whose first axis is cx, cy, w, h, φ."""
    cx, cy, width, height, angle = boxes
    u, v = np.outer([1, 1, -1, -1], width / 2), np.outer([-1, 1, 1, -1], height / 2)
    return cx + u * np.cos(angle) - v * np.sin(angle), cy + u * np.sin(angle) + v * np.cos(angle)


def shared_area(a: Array, b: Array) -> Array:
    """The area of the intersection of the boxes a[:, i] and b[:, i], for each i."""
    dx, dy, cos, sin = b[0] - a[0], b[1] - a[1], np.cos(a[4]), np.sin(a[4])
    seen_from_a = np.stack([dx * cos + dy * sin, dy * cos - dx * sin, b[2], b[3], b[4] - a[4]])
    x, y = outline(seen_from_a)
    run, rise = np.roll(x, -1, 0) - x, np.roll(y, -1, 0) - y
    # Clip each edge of b to the range of y that a covers.
    ends = np.clip([y, np.roll(y, -1, 0)], -a[3] / 2, a[3] / 2)
    across = x + run * np.clip((ends - y) / np.where(rise == 0, 1, rise), 0, 1)
    means = _mean_clamped(across.min(0), across.max(0), a[2] / 2)
    return np.maximum(((ends[1] - ends[0]) * means).sum(0), 0)


def _mean_clamped(low: Array, high: Array, limit: Array) -> Array:
    """The mean over [low, high] of x, clamped to ±limit."""
    first, last = np.clip([low, high], -limit, limit)
    below = np.minimum(high, -limit) - np.minimum(low, -limit)
    above = np.maximum(high, limit) - np.maximum(low, limit)
    integral = (above - below) * limit + (last - first) * (last + first) / 2
    length = below + (last - first) + above
    return np.divide(integral, length, out=first, where=length > 0)


def _iou(shared: Array, area_a: Array, area_b: Array) -> Array:
    return np.where((area_a > 0) & (area_b > 0), shared / (area_a + area_b - shared), 0)


@dataclass(frozen=True)
class Rules:
    """The steps of the IoU that known faults replace."""

    shared: Callable[[Array, Array], Array] = shared_area
    ratio: Callable[[Array, Array, Array], Array] = _iou


def clockwise_boxes(case: Case) -> tuple[Array, Array]:
    """Both sets of boxes in float64, with clockwise angles; the first axis is cx, cy, w, h, φ."""
    signs = np.array([1.0, 1, 1, 1, 1 if case.attrs["clockwise"] else -1])
    return (case.inputs["boxes_a"] * signs).T, (case.inputs["boxes_b"] * signs).T


def pairwise_iou(case: Case, rules: Rules, full: bool) -> Expected:
    every_a, every_b = clockwise_boxes(case)
    out = np.empty((every_a.shape[1], every_b.shape[1]))
    bound = np.empty_like(out) if full else None
    step = _PAIRS_AT_ONCE // max(out.shape[1], 1) + 1
    for rows in (slice(start, start + step) for start in range(0, len(out), step)):
        a, b = every_a[:, rows, None], every_b[:, None]
        # The gap between the two boxes' circumscribed circles.
        gap = np.hypot(*(a[:2] - b[:2])) - (np.hypot(*a[2:4]) + np.hypot(*b[2:4])) / 2
        i, j = np.nonzero(gap < 0)
        shared = np.zeros(gap.shape)
        shared[i, j] = rules.shared(a[:, i, 0], b[:, 0, j])
        out[rows] = rules.ratio(shared, a[2] * a[3], b[2] * b[3])
        if bound is not None:
            bound[rows] = _bound(a, b, shared, gap, case.working)
    return Expected(out, bound)


def _bound(a: Array, b: Array, shared: Array, gap: Array, working: np.dtype) -> Array:
    info = np.finfo(working)
    # In float64 the reference rounds as much as the kernel does.
    eps = float(info.eps) * (2 if working == np.float64 else 1)
    size_a, size_b = a[2] + a[3], b[2] + b[3]
    farthest = np.maximum(np.abs(a[:2]).max(0), np.abs(b[:2]).max(0))
    shift = eps * (farthest + size_a * (1 + np.abs(a[4]) / 2) + size_b * (1 + np.abs(b[4]) / 2))
    # The intersection's outline is no longer than either box's.
    swept = np.where(gap < shift, 2 * np.minimum(size_a, size_b) * shift, 0)
    error = swept + eps * (size_a + size_b) ** 2 / 2 + 8 * float(info.tiny)
    total = a[2] * a[3] + b[2] * b[3]
    return np.where(total > 0, np.minimum(error * total / (total - shared) ** 2, 1), 0)
