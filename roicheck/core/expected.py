"""What the reference answers: a value, a bound for each element, and any other legal values."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roicheck.core.dtypes import Array


class Freedom(ABC):
    """The elements of an output that have more than one right value."""

    @property
    @abstractmethod
    def elements(self) -> Array:
        """The flat indices of the elements, ascending."""

    @property
    def count(self) -> int:
        """The number of elements to report as ambiguous."""
        return len(self.elements)

    @abstractmethod
    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        """The legal value nearest to `got`. The arrays run over `elements`."""


@dataclass(frozen=True)
class Quirk:
    """A value that a framework returns where the right one is zero."""

    where: Array  # broadcasts to the output
    value: float
    description: str

    def shown_by(self, got: Array) -> Array:
        if np.isnan(self.value):
            return self.where & np.isnan(got)
        return self.where & (got == np.float32(self.value))


@dataclass(frozen=True)
class Scatter:
    """The errors that rounding to a narrow format causes, which are also bounded together."""

    size: Array  # the root mean square of each element's error
    reach: float  # an element's bound includes this many times its size
    gain: float  # the share by which the output as a whole may be too large or too small


@dataclass(frozen=True)
class Expected:
    value: Array
    bound: Array | None = None  # None where values are only moved or counted
    freedom: Freedom | None = None
    quirk: Quirk | None = None
    # True if a −0 must keep its sign. A gradient's need not: it may be a sum that starts from +0.
    signed_zeros: bool = False
    # True for a list that one mistake shifts, so that the first error is the one to report.
    sequential: bool = False
    scatter: Scatter | None = None
    # Where any order is legal: a function of an output and all outputs that puts it in our order.
    order: Callable[[Array, Mapping[str, Array]], Array] | None = None

    def widened(self, room: Array | float) -> "Expected":
        bound = np.zeros(self.value.shape) if self.bound is None else self.bound
        return replace(self, bound=np.asarray(bound + room), signed_zeros=False)

    def narrowed(self, share: float) -> "Expected":
        """The expectation with a share of its bound. A scatter is surer, and so is cut less."""
        if self.bound is None or not (old := self.scatter):
            return self if self.bound is None else replace(self, bound=self.bound * share)
        new = replace(old, reach=old.reach * share**0.5, gain=old.gain * share**0.5)
        bound = self.bound * share + (new.reach - old.reach * share) * old.size
        return replace(self, bound=bound, scatter=new)


Answer = dict[str, Expected]


@dataclass(frozen=True)
class Options(Freedom):
    """Freedom where an element may take any one of a few other values."""

    element: Array
    value: Array
    by_rounding: bool = False  # True if `Expected.value` is the convention's own choice

    @cached_property
    def elements(self) -> Array:
        return np.unique(self.element)

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        owner = np.concatenate([np.arange(len(got)), np.searchsorted(self.elements, self.element)])
        return closest(owner, np.concatenate([value, self.value]), got)


@dataclass(frozen=True)
class Either(Freedom):
    """The union of two freedoms: a value is legal if either allows it."""

    first: Freedom
    second: Freedom

    @cached_property
    def elements(self) -> Array:
        return np.union1d(self.first.elements, self.second.elements)

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        parts = (self.first, self.second)
        owners = [np.searchsorted(self.elements, part.elements) for part in parts]
        offers = [
            part.nearest(got[at], value[at], bound[at], outputs)
            for part, at in zip(parts, owners, strict=True)
        ]
        return closest(np.concatenate(owners), np.concatenate(offers), got)


def difference(a: Array, b: Array) -> Array:
    """|a − b| in float64. Integers are subtracted as integers, since float64 has only 53 bits."""
    if a.dtype.kind in "iu" and b.dtype.kind in "iu":
        wrapped = a.astype(np.uint64) - b.astype(np.uint64)
        return np.where(a >= b, wrapped, -wrapped).astype(np.float64)
    with np.errstate(invalid="ignore"):
        return np.abs(a.astype(np.float64, copy=False) - b.astype(np.float64, copy=False))


def closest(owner: Array, candidates: Array, got: Array) -> Array:
    """Pick the closest candidate for each element of `got`. `owner` maps candidates to elements."""
    offered, wanted = candidates.astype(np.float64), got.astype(np.float64)[owner]
    distance, equal = difference(candidates, got[owner]), candidates == got[owner]
    same = equal & (np.signbit(offered) == np.signbit(wanted))
    distance[equal] = 0
    distance[same | (np.isnan(offered) & np.isnan(wanted))] = -1
    order = np.lexsort((distance, owner))
    return candidates[order[np.searchsorted(owner[order], np.arange(len(got)))]]
