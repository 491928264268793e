"""The other legal values of elements that lie at a threshold, a kink or a tie."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Freedom, Options, closest


@dataclass(frozen=True)
class Alternatives(Freedom):
    """Freedom where an element may also lie in any one of a few ranges, most of them narrow."""

    element: Array
    low: Array
    high: Array
    # True if the elements must keep their sum, as when tied maxima share a gradient.
    keeps_total: bool = False

    @cached_property
    def elements(self) -> Array:
        return np.unique(self.element)

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        owner = np.searchsorted(self.elements, self.element)
        offered = np.fmin(np.fmax(got[owner], self.low), self.high)
        offered = np.where(np.isnan(self.low), self.low, offered)
        owners = np.concatenate([np.arange(len(got)), owner])
        legal = closest(owners, np.concatenate([value, offered]), got)
        if self.keeps_total and abs(float(legal.sum()) - float(value.sum())) > 2 * bound.sum():
            return value
        return legal


@dataclass(frozen=True)
class Reordering(Options):
    """Freedom of the indices of tied values: any order is legal, but no row has an index twice."""

    shape: Shape = field(kw_only=True)
    axis: int = field(kw_only=True)  # the axis along which the rows lie

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        return self._distinct(super().nearest(got, value, bound, outputs), value)

    def _distinct(self, legal: Array, value: Array) -> Array:
        """The legal indices, but the reference's own in each row that has one twice."""
        stride = math.prod(self.shape[self.axis + 1 :])
        row = self.elements - self.elements // stride % self.shape[self.axis] * stride
        pairs, counts = np.unique(np.column_stack([row, legal]), axis=0, return_counts=True)
        return np.where(np.isin(row, pairs[counts > 1, 0]), value, legal)


def ranges(
    element: Array, seen: Array, margin: Array, own: Array, between: bool
) -> tuple[Array, Array, Array]:
    """Elements with the low and high ends of their ranges, from the values that runs jumped to.

    The arrays have an entry for each jump: `seen` is known to within `margin`, and `own` is the
    element's value without noise. Jumps that agree are one legal value. An element whose jumps
    scatter sums many decisions, or rises steeply from a kink, and may lie anywhere among them.
    With `between`, every element may.
    """
    order = np.lexsort((seen, element))
    element, seen, margin, own = element[order], seen[order], margin[order], own[order]
    new_element = np.r_[True, np.diff(element) != 0]
    agrees = (np.diff(seen) <= margin[1:]) | (seen[1:] == seen[:-1]) | np.isnan(seen[:-1])
    starts = np.flatnonzero(new_element | np.r_[True, ~agrees])
    ends = np.r_[starts[1:], len(seen)] - 1
    low, high, finite = seen[starts], seen[ends], np.isfinite(seen[starts])

    owner = np.cumsum(new_element)[starts] - 1
    levels, lone = np.bincount(owner, finite), np.bincount(owner, finite & (starts == ends))
    filled = finite & (between | ((levels > 1) & (lone > 0))[owner]) & np.isfinite(own[starts])
    low = np.where(filled, np.minimum(low, own[starts]), low)
    high = np.where(filled, np.maximum(high, own[starts]), high)
    room = np.where(finite, margin[starts], 0)
    return element[starts], low - room, high + room
