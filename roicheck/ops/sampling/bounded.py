"""A result of sampling, on its way from the table's order to that of an output."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Expected, Freedom, Options
from roicheck.ops.pooling.shifts import Moves, Shifts


@dataclass(frozen=True)
class Bounded:
    value: Array
    bound: Array | None = None
    options: list[Options] = field(default_factory=list)  # other values of single elements
    moves: list[Moves] = field(default_factory=list)  # changes that one element may have several of

    def arranged(self, shape: Shape, order: Sequence[int]) -> "Bounded":
        """Reshape the result to `shape`, then transpose it to `order`."""

        def array(old: Array) -> Array:
            return np.ascontiguousarray(old.reshape(shape).transpose(order))

        value = array(self.value)

        def index(old: Array) -> Array:
            place = np.unravel_index(old, shape)
            return np.ravel_multi_index([place[axis] for axis in order], value.shape)

        return Bounded(
            value,
            None if self.bound is None else array(self.bound),
            [Options(index(part.element), part.value) for part in self.options],
            [part._replace(element=index(part.element)) for part in self.moves],
        )

    def expected(self, shape: Shape, plane_size: int = 0) -> Expected:
        """Convert to an Expected. With `plane_size`, each plane's total must be legal too."""
        bound = None if self.bound is None else self.bound.reshape(shape)
        return Expected(self.value.reshape(shape), bound, self._freedom(plane_size))

    def _freedom(self, plane_size: int) -> Freedom | None:
        if self.options:
            parts = ((part.element, part.value) for part in self.options)
            elements, values = map(np.concatenate, zip(*parts, strict=True))
            return Options(elements, values)
        if plane_size or not self.moves:
            return Shifts.of(self.moves, plane_size, divisible=False)
        # Moves of zero are kept: finite differences ask which outputs are in doubt on a flat map.
        moves = Moves(*map(np.concatenate, zip(*self.moves, strict=True)))
        order = np.lexsort((moves.decision, moves.element))
        return Shifts(Moves(*(part[order] for part in moves)), 1, divisible=False)


def stacked(parts: Sequence[Bounded]) -> Bounded:
    """Stack results that have no moves along a new first axis."""
    bounds = [part.bound for part in parts if part.bound is not None]
    options = [
        Options(found.element + index * part.value.size, found.value)
        for index, part in enumerate(parts)
        for found in part.options
    ]
    value = np.stack([part.value for part in parts])
    return Bounded(value, np.stack(bounds) if bounds else None, options)
