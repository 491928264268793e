"""The IoU of upright boxes, and how far rounding can move it."""

from collections.abc import Callable

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case

# The rounding of three areas, their union, a fast division and the threshold, in units of eps.
_ROUNDINGS = 12
# float32 holds every integer below this. float64 has the same limit, to keep the reference exact.
_EXACT_BELOW = 2.0**24
# A pair is compared unless its IoU is surely below this share of the threshold. On sides of 1 or
# more, a small error in the coordinates lowers the share by far less than this many times itself.
_SAFE_SHARE, _SMALL_ERROR, _SHARE_PER_ERROR = 0.999, 2.0**-8, 25

Measure = Callable[[Array, Array, int], Array]


def area(boxes: Array, offset: Array | float) -> Array:
    """The areas of boxes whose first axis is x1, y1, x2, y2. An inverted box has none."""
    width, height = np.maximum(boxes[2:] - boxes[:2] + offset, 0)
    return width * height


def intersection(a: Array, b: Array) -> Array:
    """The intersection of two boxes, which is an inverted box if they do not meet."""
    return np.concatenate([np.maximum(a[:2], b[:2]), np.minimum(a[2:], b[2:])])


def iou(a: Array, b: Array, offset: int, error: Array | float = 0) -> Array:
    """The IoU, or NaN for 0/0. `error` grows the intersection's sides and shrinks the boxes'."""
    shared = area(intersection(a, b), offset + error)
    return shared / np.maximum(area(a, offset - error) + area(b, offset - error) - shared, shared)


class Threshold:
    """Compares pairs of a case's boxes with its threshold.

    A pair is doubtful if a relative error of `_ROUNDINGS` eps, or rounding the threshold to
    float32, can change the verdict, or if its shared area may underflow. An IoU equal to the
    threshold is not doubtful if the areas are exactly representable and float32 holds the
    threshold.
    """

    def __init__(self, case: Case, measure: Measure, exceeds: np.ufunc) -> None:
        self._measure, self._exceeds = measure, exceeds
        self._boxes = np.ascontiguousarray(case.inputs["boxes"].T, np.float64)
        self._offset, self._limit = int(case.attrs["pixel_offset"]), case.attrs["iou_threshold"]
        info = np.finfo(case.working)
        # In float64 the reference rounds as much as the kernel does.
        self._eps = float(info.eps) * (2 if case.working == np.float64 else 1)
        # Frameworks keep the threshold as a float32, even beside float64 boxes.
        self._lowest, self._highest = sorted([self._limit, float(np.float32(self._limit))])
        self._areas = area(self._boxes, self._offset)
        self._grains = np.minimum(_grain(self._boxes).min(0), 1 if self._offset else np.inf)
        self._reach = self._offset * (np.abs(self._boxes).max(0) + 1)
        self._tiny = float(info.tiny / info.eps)

    def rivals(self) -> tuple[Array, Array]:
        """For each box, the least and greatest corners of any box that it may suppress.

        The limits allow for rounding.
        """
        boxes, limit = self._boxes, self._lowest
        if self._measure is not iou or self._exceeds(0, limit):
            return np.full_like(boxes, -np.inf), np.full_like(boxes, np.inf)
        error = self._eps * self._reach.max(initial=0)
        is_tame = error < _SMALL_ERROR and self._grains.min(initial=1) ** 2 > self._tiny
        share = (_SAFE_SHARE - _SHARE_PER_ERROR * error) * limit * is_tame
        # With an IoU above the share, two boxes have that share of each one's sides in common.
        sides = boxes[2:] - boxes[:2] + self._offset
        inset = share * sides - self._offset - 2 * error
        outset = sides / share - sides if share else np.inf
        least = np.concatenate([boxes[:2] - outset, boxes[:2] + inset])
        least[:, (sides == 0).any(0)] = np.inf  # a box without area suppresses none
        return least, np.concatenate([boxes[2:] - inset, boxes[2:] + outset])

    def exceeded(self, box: Array, others: Array) -> Array:
        """For each pair, True if the IoU is high enough for `box` to suppress the other."""
        pairs = self._boxes[:, box], self._boxes[:, others]
        return self._exceeds(self._measure(*pairs, self._offset), self._limit)

    def doubtful(self, box: Array, others: Array) -> Array:
        """For each pair, True if rounding can change the result of `exceeded`."""
        a, b = self._boxes[:, box], self._boxes[:, others]
        low = high = ratio = iou(a, b, self._offset)
        grain = np.minimum(self._grains[box], self._grains[others])
        reach = np.maximum(self._reach[box], self._reach[others])
        total = self._areas[box] + self._areas[others]
        exact = (total < _EXACT_BELOW * grain**2) & (reach < _EXACT_BELOW * grain)
        if self._offset:
            # The 1 may be added to a coordinate, and so be rounded at that coordinate's size.
            error = np.where(exact, 0, self._eps * reach)
            low, high = iou(a, b, 1, -error), iou(a, b, 1, error)
        low, high = low * (1 - _ROUNDINGS * self._eps), high * (1 + _ROUNDINGS * self._eps)
        near = self._exceeds(low, self._highest) != self._exceeds(high, self._lowest)
        on_it = exact & (ratio == self._limit) & (self._lowest == self._highest)
        underflows = (ratio > 0) & (ratio * total < self._tiny)
        return (near & ~on_it) | underflows


def _grain(values: Array) -> Array:
    """The largest power of two that divides each value."""
    fraction, exponent = np.frexp(values)
    significand = np.ldexp(fraction, 53).astype(np.int64)
    lowest_bit = (significand & -significand).astype(np.float64)
    return np.where(values == 0, np.inf, np.ldexp(lowest_bit, exponent - 53))
