"""Points on maps, how far rounding may move them, and the readings that this makes legal."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.sampling.taps import Interpolation, Taps

# No interpolation has a tap on a map from this far off. The quarter gives every tap some weight.
_MARGIN = 4.25
# A point that rounding may move farther than this could read anything.
_MOST_SHIFT = 1 / 8


class Coordinates(NamedTuple):
    """The coordinates of some points along one axis; each field has an element per point."""

    value: Array  # in pixels
    shift: Array  # the most that a kernel's rounding moves the value; 0 where it is exact
    size: Array  # the length of the map
    scale: Array  # the value's derivative with respect to the input that it comes from

    @staticmethod
    def of(value: Array, shift: Array, size: Array | int, scale: Array | float) -> "Coordinates":
        """Broadcast the fields together, and flatten them."""
        parts = np.broadcast_arrays(value, shift, size, scale)
        return Coordinates(*(part.reshape(-1) for part in parts))

    def at(self, points: Array) -> "Coordinates":
        return Coordinates(*(part[points] for part in self))

    def wrapped(self, bits: int | None) -> "Coordinates":
        """Wrap the coordinates as a signed integer of `bits` bits would wrap their pixels."""
        if bits is None:
            return self
        turns = np.round(self.value / 2**bits)
        return self._replace(value=self.value - turns * 2**bits, shift=self.shift * (turns == 0))


def max_shift(magnitude: Array, exact: Array, dtype: np.dtype) -> Array:
    """The most that rounding moves a coordinate in a few operations on numbers of this size."""
    # With float64 tensors the reference rounds as much as the kernel does.
    roundings = 4 if dtype == np.float64 else 2
    return np.where(exact, 0, roundings * float(np.finfo(dtype).eps) * magnitude)


def is_exactly_representable(value: Array, magnitude: Array, dtype: np.dtype) -> Array:
    """True where `value` has so few bits that arithmetic on it is exactly representable.

    That covers sums and products with integers and halves, for results up to `magnitude`.
    """
    spare_bits = np.finfo(dtype).nmant - 2 - np.frexp(magnitude)[1]
    scaled = np.ldexp(value, spare_bits)
    return (scaled == np.floor(scaled)) & (spare_bits >= 0)


@dataclass(frozen=True)
class Points:
    """Points that sample a table.

    All maps lie end to end in the table, with a row for each pixel and a column per channel.
    """

    rows: Coordinates
    columns: Coordinates
    start: Array  # the first pixel of each point's map
    factor: Array  # what each point's sample is multiplied by
    owner: Array  # the output that each sample is added to, ascending

    def at(self, points: Array) -> "Points":
        rest = (part[points] for part in (self.start, self.factor, self.owner))
        return Points(self.rows.at(points), self.columns.at(points), *rest)

    def settled(self, periodic: bool) -> tuple["Points", Array]:
        """Move far points to just off the map, where they read the same values.

        Also return the indices of the lost points, which rounding may move farther than
        `_MOST_SHIFT`.
        """
        rows, lost_row = _settled(self.rows, periodic)
        columns, lost_column = _settled(self.columns, periodic)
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
    original: Array  # the point that each alternative stands in for, ascending
    option: Array  # each alternative's number among those of its point


def alternatives(points: Points, interpolation: Interpolation) -> Alternatives:
    doubtful = np.flatnonzero(_near_a_break(points.rows) | _near_a_break(points.columns))
    near = points.at(doubtful)
    rows, new_row = _sides(near.rows, interpolation)
    columns, new_column = _sides(near.columns, interpolation)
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
    """The nearest multiple of a half, where any interpolation's kinks and jumps lie."""
    return np.rint(2 * axis.value) / 2


def _near_a_break(axis: Coordinates) -> Array:
    return np.abs(axis.value - _nearest_break(axis)) < axis.shift


def _sides(axis: Coordinates, interpolation: Interpolation) -> tuple[Array, Array]:
    """Each coordinate as it is, then below, above and on its break.

    Also return a mask of the sides that read the map differently from all earlier ones.
    """
    around = _nearest_break(axis) + np.array([[-0.5], [0.5], [0]]) * axis.shift
    values = np.vstack([axis.value, np.where(_near_a_break(axis), around, axis.value)])
    readings = [_outline(interpolation.taps(value, axis.size)) for value in values]
    new = np.ones(values.shape, bool)
    for side, reading in enumerate(readings):
        for earlier in readings[:side]:
            new[side] &= (reading != earlier).any(0)
    return values, new


def _outline(taps: Taps) -> Array:
    """The properties of the taps that stay constant between two breaks."""
    piece = np.broadcast_to(taps.piece, taps.pixel.shape[1:])
    return np.vstack([taps.pixel, np.sign(taps.derivative), piece])
