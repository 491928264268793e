"""The taps of a set of points on both axes, and how far rounding may change their weights."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.sampling.points import Coordinates, Points
from roicheck.ops.sampling.taps import OFF_MAP, Interpolation

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CHUNK = 2**14  # elements gathered per tap at a time, few enough to stay in the cache


class Factor(NamedTuple):
    """One axis's share of each tap's coefficient, and the most that rounding changes it."""

    value: Array
    drift: Array


class AxisReading:
    def __init__(self, at: Coordinates, interpolation: Interpolation, eps: float) -> None:
        self.at, self.interpolation, self.eps = at, interpolation, eps
        self.taps = interpolation.taps(at.value, at.size)

    @cached_property
    def weight(self) -> Factor:
        how, shift = self.interpolation, self.at.shift
        # An exact point does not read its taps of weight zero, whatever they hold.
        read = (self.taps.weight != 0) | (shift > 0) & (self.taps.pixel != OFF_MAP)
        return Factor(self.taps.weight, read * (how.steepness * shift + how.rounding * self.eps))

    @property
    def derivative(self) -> Factor:
        how, scale = self.interpolation, self.at.scale
        drift = how.curvature * (self.at.shift + how.rounding * self.eps / 2) * scale
        return Factor(self.taps.derivative * scale, (self.taps.pixel != OFF_MAP) * drift)


def product(rows: Array, columns: Array) -> Array:
    """The product of each row tap with each column tap, as (taps, points)."""
    return (rows[:, None] * columns).reshape(len(rows) * len(columns), -1)


def product_drift(rows: Factor, columns: Factor) -> Array:
    drift = product(rows.drift, np.abs(columns.value) + columns.drift)
    drift += product(np.abs(rows.value), columns.drift)
    return drift


class Entries(NamedTuple):
    """The entries of a sparse matrix, by ascending row."""

    row: Array
    pixel: Array
    weight: Array
    drift: Array | float = 0.0

    def matrix(self, shape: tuple[int, int]) -> "csr_array":
        # Importing SciPy takes as long as some commands do.
        from scipy.sparse import csr_array

        starts = np.append(0, np.bincount(self.row, minlength=shape[0]).cumsum())
        return csr_array((self.weight, self.pixel, starts), shape)


class Reading:
    def __init__(self, points: Points, interpolation: Interpolation, eps: float) -> None:
        self.points = points
        self.rows = AxisReading(points.rows, interpolation, eps)
        self.columns = AxisReading(points.columns, interpolation, eps)

    @cached_property
    def pixels(self) -> Array:
        """The table row of each tap. A tap off the map gets a valid row, but has no weight."""
        row, column = (np.maximum(axis.taps.pixel, 0) for axis in (self.rows, self.columns))
        first = self.points.start + row * self.points.columns.size
        return (first[:, None] + column).reshape(len(row) * len(column), -1)

    def weights(self, rows: Array) -> Entries:
        """The nonzero weights. Zeros are left out, so that an unread infinity has no effect."""
        weight = product(self.rows.taps.weight, self.columns.taps.weight)
        return self._entries(rows, weight != 0, weight * self.points.factor)

    def sizes(self, counted: Array | bool = True) -> Entries:
        """The size and the drift of every weight. Points that are not counted only drift."""
        rows, columns, factor = self.rows.weight, self.columns.weight, np.abs(self.points.factor)
        size, drift = np.abs(product(rows.value, columns.value)), product_drift(rows, columns)
        read = (size + drift) != 0
        return self._entries(self.points.owner, read, size * (factor * counted), drift * factor)

    def _entries(self, rows: Array, chosen: Array, *values: Array) -> Entries:
        by_point = np.ascontiguousarray(chosen.T)
        parts = (part.T[by_point] for part in (self.pixels, *values))
        return Entries(rows.repeat(chosen.sum(0)), *parts)

    def dots(self, table: Array, gradient: Array, size: Array | None) -> Array:
        """Each tap's pixel times its owner's gradient, summed over channels.

        The result stacks these dot products and, if `size` is given, those of the magnitudes.
        """
        found = np.zeros((2, *self.pixels.shape))
        step = max(_CHUNK // table.shape[1], 1)
        for first in range(0, found.shape[2], step):
            part = slice(first, first + step)
            pixels, owner = table.take(self.pixels[:, part], 0), self.points.owner[part]
            found[0, :, part] = np.einsum("tpc,pc->tp", pixels, gradient[owner])
            if size is not None:
                found[1, :, part] = np.einsum("tpc,pc->tp", np.abs(pixels, out=pixels), size[owner])
        return found
