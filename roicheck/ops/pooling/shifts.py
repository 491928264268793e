"""The freedom of a gradient, where one element sums the outcomes of many doubtful decisions."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Freedom, closest

# With more combinations than this on one element, any value between the extremes is accepted.
_MOST_COMBINATIONS = 4096


class Moves(NamedTuple):
    """Changes to gradient elements. A decision takes at most one of its options."""

    decision: Array  # the flat index of the output whose gradient is in doubt
    option: Array
    element: Array
    change: Array


@dataclass(frozen=True)
class Shifts(Freedom):
    """Freedom for elements that each add one option, or none, of every decision that reaches them.

    An element may take any such sum, provided that the total of its plane is legal too. If options
    are divisible, or have over `_MOST_COMBINATIONS` sums, any value between the extremes is legal.
    """

    moves: Moves  # sorted by element, then by decision
    plane_size: int
    divisible: bool  # True if options can be blended, as tied maxima can share a gradient

    @staticmethod
    def of(parts: list[Moves], plane_size: int, divisible: bool) -> "Shifts | None":
        if not parts:
            return None
        decision, option, element, change = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((option, decision, element))
        starts = _run_starts(decision[order], option[order], element[order])
        change = np.add.reduceat(change[order], starts)
        moving = order[starts[change != 0]]
        moves = Moves(decision[moving], option[moving], element[moving], change[change != 0])
        return Shifts(moves, plane_size, divisible) if len(moving) else None

    @cached_property
    def _starts(self) -> Array:
        return _run_starts(self.moves.element)

    @property
    def elements(self) -> Array:
        return self.moves.element[self._starts]

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        wanted = got - value
        if (np.abs(wanted) <= bound).all():
            return value
        low, high = _extremes(self.moves.element, self.moves.decision, self.moves.change)
        shift = np.clip(np.nan_to_num(wanted), low, high)
        if not self.divisible:
            shift = self._reachable(shift, wanted, bound)
        return value + np.where(self._conserved(wanted, bound), shift, 0)

    def _reachable(self, blended: Array, wanted: Array, bound: Array) -> Array:
        """For each element, the sum of unblended options that is nearest to the wanted shift."""
        decision, _, element, change = self.moves
        count = len(wanted)
        owner = np.concatenate([np.arange(count), np.searchsorted(self.elements, element)])
        shift = closest(owner, np.concatenate([np.zeros(count), change]), wanted)
        stops = np.append(self._starts[1:], len(element))
        needs_several = (np.abs(shift - wanted) > bound) & (np.abs(blended - wanted) <= bound)
        for at in np.flatnonzero(needs_several & (decision[self._starts] != decision[stops - 1])):
            own = slice(self._starts[at], stops[at])
            sums = np.zeros(1)
            for options in np.split(change[own], _run_starts(decision[own])[1:]):
                sums = (sums[:, None] + np.append(options, 0)).ravel()
                if len(sums) > _MOST_COMBINATIONS:
                    sums = blended[at : at + 1]
                    break
            shift[at] = sums[np.abs(sums - wanted[at]).argmin()]
        return shift

    def _conserved(self, wanted: Array, bound: Array) -> Array:
        """For each element, True if the total shift of its plane is legal too.

        Judged one by one, elements could all drop a tied gradient, or all take it.
        """
        decision, option, element, change = self.moves
        plane = element // self.plane_size
        order = np.lexsort((option, decision, plane))
        starts = _run_starts(decision[order], option[order])
        totals = np.add.reduceat(change[order], starts)
        low, high = _extremes(plane[order][starts], decision[order][starts], totals)
        _, owner = np.unique(self.elements // self.plane_size, return_inverse=True)
        total, slack = np.bincount(owner, wanted), np.bincount(owner, bound)
        return ((low - slack <= total) & (total <= high + slack))[owner]


def _run_starts(*keys: Array) -> Array:
    """The index at which each run of equal keys begins."""
    begins = np.ones(len(keys[0]), bool)
    begins[1:] = np.any([key[1:] != key[:-1] for key in keys], axis=0)
    return np.flatnonzero(begins)


def _extremes(owner: Array, decision: Array, change: Array) -> tuple[Array, Array]:
    """For each owner, the least and the greatest sum of one change or none per decision."""
    decisions = _run_starts(owner, decision)
    owners = _run_starts(owner[decisions])
    low = np.minimum(np.minimum.reduceat(change, decisions), 0)
    high = np.maximum(np.maximum.reduceat(change, decisions), 0)
    return np.add.reduceat(low, owners), np.add.reduceat(high, owners)
