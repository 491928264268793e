"""Points on maps, how far rounding may move them, and the readings that this makes legal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.sampling.taps import Interpolation, Taps

# This far off a map, no interpolation has a tap on it. The quarter gives every tap some weight.
_MARGIN = 4.25
# A point that rounding may move farther than this could read anything.
_MOST_SHIFT = 1 / 8


class Coordinates(NamedTuple):
    """Along one axis, with an element for each point."""

    value: Array  # in pixels
    shift: Array  # the most that a kernel's rounding moves it; 0 where it is exact
    size: Array  # of the map
    scale: Array  # its slope with respect to the input that it comes from

    @staticmethod
    def of(value: Array, shift: Array, size: Array | int, scale: Array | float) -> "Coordinates":
        """From arrays that broadcast together."""
        parts = np.broadcast_arrays(value, shift, size, scale)
        return Coordinates(*(part.reshape(-1) for part in parts))

    def at(self, points: Array) -> "Coordinates":
        return Coordinates(*(part[points] for part in self))

    def wrapped(self, bits: int | None) -> "Coordinates":
        """As a signed integer of so many bits would hold their pixels."""
        if bits is None:
            return self
        turns = np.round(self.value / 2**bits)
        return self._replace(value=self.value - turns * 2**bits, shift=self.shift * (turns == 0))


def max_shift(magnitude: Array, exact: Array, dtype: np.dtype) -> Array:
    """For a coordinate that takes a few operations on numbers of up to this size."""
    # With float64 tensors the reference rounds as much as the kernel does.
    roundings = 4 if dtype == np.float64 else 2
    return np.where(exact, 0, roundings * float(np.finfo(dtype).eps) * magnitude)


def is_short(value: Array, magnitude: Array, dtype: np.dtype) -> Array:
    """Whether its sums and products with whole numbers and halves, up to this size, are exact."""
    spare_bits = np.finfo(dtype).nmant - 2 - np.frexp(magnitude)[1]
    scaled = np.ldexp(value, spare_bits)
    return (scaled == np.floor(scaled)) & (spare_bits >= 0)


@dataclass(frozen=True)
class Points:
    """All maps lie end to end in one table, with a row for each pixel and a column per channel."""

    rows: Coordinates
    columns: Coordinates
    start: Array  # the first pixel of each point's map
    factor: Array  # what its sample is multiplied by
    owner: Array  # the output that it is added to, ascending

    def at(self, points: Array) -> "Points":
        rest = (part[points] for part in (self.start, self.factor, self.owner))
        return Points(self.rows.at(points), self.columns.at(points), *rest)

    def settled(self, periodic: bool) -> tuple["Points", Array]:
        """With far points brought near, where they read the same; and the points that are lost."""
        (rows, lost_row), (columns, lost_column) = (
            _settled(axis, periodic) for axis in (self.rows, self.columns)
        )
        return replace(self, rows=rows, columns=columns), np.flatnonzero(lost_row | lost_column)


def _settled(axis: Coordinates, periodic: bool) -> tuple[Coordinates, Array]:
    value, shift = axis.value, axis.shift
    if not periodic:
        value = np.clip(value, -_MARGIN, axis.size - 1 + _MARGIN)
        shift = np.where(np.abs(axis.value - value) > shift, 0, shift)
    lost = shift > _MOST_SHIFT
    return axis._replace(value=value, shift=np.where(lost, 0, shift)), lost


class Alternatives(NamedTuple):
    """Points moved to the other side of a kink or a jump that is within rounding of them."""

    points: Points
    original: Array  # the point that each one stands in for, ascending
    option: Array  # which of that point's alternatives it is


def alternatives(points: Points, interpolation: Interpolation) -> Alternatives:
    doubtful = np.flatnonzero(_near_a_break(points.rows) | _near_a_break(points.columns))
    near = points.at(doubtful)
    (rows, new_row), (columns, new_column) = (
        _sides(axis, interpolation) for axis in (near.rows, near.columns)
    )
    new = new_row.T[:, :, None] & new_column.T[:, None, :]
    new[:, 0, 0] = False
    point, row_side, column_side = np.nonzero(new)
    same = near.at(point)
    moved = replace(
        same,
        rows=same.rows._replace(value=rows[row_side, point]),
        columns=same.columns._replace(value=columns[column_side, point]),
    )
    return Alternatives(moved, doubtful[point], row_side * len(columns) + column_side)


def _nearest_break(axis: Coordinates) -> Array:
    """Every kink and jump of every interpolation is at a multiple of a half."""
    return np.rint(2 * axis.value) / 2


def _near_a_break(axis: Coordinates) -> Array:
    return np.abs(axis.value - _nearest_break(axis)) < axis.shift


def _sides(axis: Coordinates, interpolation: Interpolation) -> tuple[Array, Array]:
    """Each coordinate as it is, then below, above and on its break; and which read differently."""
    around = _nearest_break(axis) + np.array([[-0.5], [0.5], [0]]) * axis.shift
    values = np.vstack([axis.value, np.where(_near_a_break(axis), around, axis.value)])
    readings = [_outline(interpolation.taps(value, axis.size)) for value in values]
    new = np.ones(values.shape, bool)
    for side, reading in enumerate(readings):
        for earlier in readings[:side]:
            new[side] &= (reading != earlier).any(0)
    return values, new


def _outline(taps: Taps) -> Array:
    """What stays the same between two breaks."""
    piece = np.broadcast_to(taps.piece, taps.pixel.shape[1:])
    return np.vstack([taps.pixel, np.sign(taps.slope), piece])
