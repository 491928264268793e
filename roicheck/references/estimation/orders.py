"""The freedom of sorted outputs: of indices among tied values, and of an unspecified order."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected, Options
from roicheck.references.estimation.alternatives import Reordering
from roicheck.references.estimation.noise import Ordering


@dataclass(frozen=True)
class Ranking(Reordering):
    """Freedom of the indices from a sort: any index stands for another that has the same key.

    A few runs cannot show every index of a large tie, so the keys themselves are compared.
    """

    ordering: Ordering = field(kw_only=True)

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        owner = np.searchsorted(self.elements, self.element)
        is_legal = self._keys(self.elements, got) == self._keys(self.elements, value)
        agrees = self._keys(self.element, got[owner]) == self._keys(self.element, self.value)
        is_legal[owner[agrees]] = True
        return self._distinct(np.where(is_legal, got, value), value)

    def _keys(self, elements: Array, indices: Array) -> Array:
        """The key that each index picks in its element's row. An index out of range has NaN."""
        keys, axis = self.ordering.keys, self.ordering.axis
        at = list(np.unravel_index(elements, self.ordering.indices.shape))
        at[axis] = np.clip(indices, 0, keys.shape[axis] - 1)
        return np.where(at[axis] == indices, keys[tuple(at)], np.nan)


def with_orders(
    answer: list[Expected],
    orderings: Sequence[Ordering],
    reversed_run: Callable[[], list[Array] | None],
) -> list[Expected]:
    """The outputs' expectations, with the freedom that the reference's sorts leave them."""
    answer = list(answer)
    turned = None if all(each.is_sorted for each in orderings) else reversed_run()
    for ordering in orderings:
        own = [at for at, expected in enumerate(answer) if _are_indices(expected, ordering)]
        for at in own:
            answer[at] = _ranked(answer[at], ordering)
        for at, run in enumerate(turned if turned and not ordering.is_sorted else ()):
            if _is_reversed(run, answer[at].value, ordering):
                order = partial(_order, ordering, own[0] if own else None, answer[at].value)
                answer[at] = replace(answer[at], order=order)
    return answer


def _are_indices(expected: Expected, ordering: Ordering) -> bool:
    return expected.value.dtype.kind in "iu" and np.array_equal(expected.value, ordering.indices)


def _is_reversed(run: Array, value: Array, ordering: Ordering) -> bool:
    if value.shape != ordering.indices.shape:
        return False
    return np.allclose(np.flip(run, ordering.axis), value, 1e-9, 0, equal_nan=True)


def _ranked(expected: Expected, ordering: Ordering) -> Expected:
    if not isinstance(seen := expected.freedom, Options):
        return expected
    chosen = np.take_along_axis(ordering.keys, ordering.indices, ordering.axis)
    repeats = np.diff(chosen, axis=ordering.axis, append=np.nan) == 0
    tied = np.flatnonzero(repeats | np.roll(repeats, 1, ordering.axis))
    element, value = np.r_[seen.element, tied], np.r_[seen.value, expected.value.flat[tied]]
    freedom = Ranking(element, value, shape=chosen.shape, axis=ordering.axis, ordering=ordering)
    return replace(expected, freedom=freedom)


def _order(
    ordering: Ordering, indices: int | None, value: Array, got: Array, outputs: Mapping[str, Array]
) -> Array:
    """Put a kernel's output in the reference's order.

    `indices` is the position among the outputs of the sort's own indices, if it returns them. All
    outputs then move as those do, so that values and indices must still belong together.
    """
    axis = ordering.axis

    def ranks(array: Array) -> Array:
        if indices is None:
            return np.argsort(array.astype(np.float64), axis)
        within = np.clip(array, 0, ordering.keys.shape[axis] - 1)
        return np.lexsort((array, np.take_along_axis(ordering.keys, within, axis)), axis)

    theirs, ours = (
        (got, value) if indices is None else ([*outputs.values()][indices], ordering.indices)
    )
    ordered = np.empty_like(got)
    np.put_along_axis(ordered, ranks(ours), np.take_along_axis(got, ranks(theirs), axis), axis)
    return ordered
