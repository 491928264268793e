"""Sampling a table at points: the forward, its transpose, and the gradients at each point."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from roicheck.core.dtypes import Array, sum_rounding
from roicheck.core.expected import Options
from roicheck.ops.pooling.shifts import Moves
from roicheck.ops.sampling.bounded import Bounded
from roicheck.ops.sampling.points import Alternatives, Points, alternatives
from roicheck.ops.sampling.reading import Entries, Factor, Reading, product, product_drift
from roicheck.ops.sampling.taps import Interpolation, Rules

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The magnitudes of a point's weights, or of their derivatives, add up to less than this.
_MOST_WEIGHT = 5


class Jumps(NamedTuple):
    """Legal replacements of weights, a row for each. A decision takes at most one option."""

    owner: Array
    decision: Array
    option: Array
    old: "csr_array"
    new: "csr_array"


class Upstream(NamedTuple):
    """The gradient of each output of the sampling, which may itself be a sum."""

    value: Array
    size: Array | None = None  # the sum of the magnitudes of that sum's terms
    terms: int = 0

    @property
    def magnitude(self) -> Array:
        return np.abs(self.value) if self.size is None else self.size


class PointGradients(NamedTuple):
    """The gradient of each point's own inputs."""

    row: Bounded
    column: Bounded
    factor: Bounded


class Sampler:
    """Samples a table: outputs[owner] += factor · Σ weight · table[pixel], over points and taps.

    With `full`, each result also has a bound and its other legal values. Rounding that moves a
    point along a smooth piece widens the bound. Rounding that may take it across a jump gives a
    second legal value. A lost point, which rounding may move anywhere, widens the bound by
    `_MOST_WEIGHT` times the range of what it may read.
    """

    def __init__(
        self,
        points: Points,
        interpolation: Interpolation,
        shape: tuple[int, int],
        dtype: np.dtype,
        full: bool,
    ) -> None:
        """`shape` counts outputs and pixels, and `dtype` is the one that a kernel computes in."""
        self.points, self.lost = points.settled(interpolation.periodic)
        self.interpolation, self.shape, self.dtype, self.full = interpolation, shape, dtype, full
        self.tiny = float(np.finfo(dtype).tiny)
        self.reading = self._read(self.points)

    def _read(self, points: Points) -> Reading:
        return Reading(points, self.interpolation, float(np.finfo(self.dtype).eps))

    @cached_property
    def weights(self) -> Entries:
        return self.reading.weights(self.points.owner)

    @cached_property
    def _others(self) -> Alternatives:
        return alternatives(self.points, self.interpolation)

    @cached_property
    def _other_reading(self) -> Reading:
        return self._read(self._others.points)

    @cached_property
    def _jumping(self) -> Array:
        """A mask of the alternatives across a jump. The rest differ by at most their drift."""
        old, new = self._read(self.points.at(self._others.original)), self._other_reading
        rows = np.not_equal(old.rows.taps.piece, new.rows.taps.piece)
        columns = np.not_equal(old.columns.taps.piece, new.columns.taps.piece)
        return np.broadcast_to(rows | columns, self._others.original.shape)

    @cached_property
    def sizes(self) -> list[Entries]:
        """The magnitude and the drift of every weight that a kernel may use."""
        return [self.reading.sizes(), self._other_reading.sizes(self._jumping)]

    @cached_property
    def jumps(self) -> list[Jumps]:
        at = np.flatnonzero(self._jumping)
        if not len(at):
            return []
        original = self._others.original[at]
        old, new = (
            self._read(points).weights(np.arange(len(at))).matrix((len(at), self.shape[1]))
            for points in (self.points.at(original), self._others.points.at(at))
        )
        return [Jumps(self.points.owner[original], original, self._others.option[at], old, new)]

    def allow(self, other: "Sampler", outputs: Array, option: int) -> None:
        """Let each of `outputs` sample at the points of `other` instead. Options count from 1."""
        old, new = (sampler.weights.matrix(self.shape)[outputs] for sampler in (self, other))
        self.sizes += other.sizes
        self.jumps += [j._replace(decision=j.decision + (option << 32)) for j in other.jumps]
        self.jumps.append(Jumps(outputs, -1 - outputs, np.full(len(outputs), option), old, new))

    def gather(self, table: Array, more_terms: int = 0) -> Bounded:
        """Sample the table. `more_terms` counts the terms of a later sum that outputs join."""
        value = self.weights.matrix(self.shape) @ table
        if not self.full:
            return Bounded(value)
        copies = not self.interpolation.steepness
        bound = np.zeros(value.shape) if copies else self._bound(np.abs(table), more_terms, False)
        if len(self.lost):
            shares = np.abs(self.points.factor[self.lost, None]) * self._span(table)
            np.add.at(bound, self.points.owner[self.lost], _MOST_WEIGHT * shares)
        found, channels = Bounded(value, bound), table.shape[1]
        for jump in self.jumps:
            element, new = _per_channel(jump.owner, channels), (jump.new @ table).ravel()
            if copies:
                found.options.append(Options(element, new))
                continue
            decision, option = _per_channel(jump.decision, channels), jump.option.repeat(channels)
            found.moves.append(Moves(decision, option, element, new - (jump.old @ table).ravel()))
        return found

    def scatter(self, upstream: Upstream, rules: Rules) -> Bounded:
        """The gradient of the table."""
        kept = rules.deposited(self.weights.pixel)
        row, pixel, weight, _ = self.weights
        value = Entries(row[kept], pixel[kept], weight[kept]).matrix(self.shape).T @ upstream.value
        if not self.full:
            return Bounded(value)
        size, channels = upstream.magnitude, value.shape[1]
        bound = self._bound(size, upstream.terms, True)
        if len(self.lost):
            lost = self.points.at(self.lost)
            bound += _MOST_WEIGHT * np.abs(lost.factor) @ size[lost.owner]
        found = Bounded(value, bound)
        for jump in self.jumps:
            change = (jump.new - jump.old).tocoo()
            found.moves.append(
                Moves(
                    _per_channel(jump.decision[change.row], channels),
                    jump.option[change.row].repeat(channels),
                    _per_channel(change.col, channels),
                    (change.data[:, None] * upstream.value[jump.owner[change.row]]).ravel(),
                )
            )
        return found

    def _bound(self, size: Array, more_terms: int, transposed: bool) -> Array:
        """The error bound of the matrix, or its transpose, times values of magnitude `size`."""
        sums = [part.pixel if transposed else part.row for part in self.sizes]
        terms, reached = np.zeros((2, self.shape[transposed]))
        for part, index in zip(self.sizes, sums, strict=True):
            terms += np.bincount(index, part.weight != 0, len(terms))
            reached[index] = 1
        relative = sum_rounding(terms + more_terms, self.dtype)
        first, *others = (
            part._replace(weight=relative[index] * part.weight + part.drift).matrix(self.shape)
            for part, index in zip(self.sizes, sums, strict=True)
        )
        bound = (first.T if transposed else first) @ size
        for matrix in (matrix for matrix in others if matrix.nnz):
            bound += (matrix.T if transposed else matrix) @ size
        bound += (reached * (terms + 1) * (more_terms + 1) * self.tiny)[:, None]
        return bound

    def _span(self, table: Array) -> Array:
        """For each channel, the range of what a lost point may read."""
        low, high = table.min(0), table.max(0)
        return high - low if self.interpolation.periodic else high.clip(0) - low.clip(None, 0)

    def point_gradients(self, table: Array, upstream: Upstream) -> PointGradients:
        size = upstream.magnitude if self.full else None
        own = self._point_gradients(self.reading, table, upstream, size)
        if size is None:
            return PointGradients(*(Bounded(value) for value, _ in own))
        if len(self.lost):
            lost = self.points.at(self.lost)
            most = 2 * _MOST_WEIGHT * size[lost.owner] @ np.abs(table).max(0)
            scales = (lost.rows.scale * lost.factor, lost.columns.scale * lost.factor, np.ones(1))
            for (_, bound), scale in zip(own, scales, strict=True):
                bound[self.lost] += most * np.abs(scale)
        others = self._point_gradients(self._other_reading, table, upstream, size)
        return PointGradients(*(self._either(*a, *b) for a, b in zip(own, others, strict=True)))

    def _point_gradients(
        self, reading: Reading, table: Array, upstream: Upstream, size: Array | None
    ) -> list[tuple[Array, Array]]:
        """The value and the bound of the gradients of each point's row, column and factor."""
        dots, sizes = reading.dots(table, upstream.value, size)
        terms = len(dots) * table.shape[1] + upstream.terms
        relative = sum_rounding(np.array(terms), self.dtype)

        def total(rows: Factor, columns: Factor, factor: Array | float) -> tuple[Array, Array]:
            coefficient = product(rows.value, columns.value)
            value = factor * _sum_of_read(coefficient, dots)
            if size is None:
                return value, np.zeros(())
            error = relative * np.abs(coefficient) + product_drift(rows, columns)
            # A product that is flushed to zero may be scaled up afterwards.
            flushed = terms * self.tiny * (1 + np.abs(factor)) * (1 + np.abs(coefficient).max(0))
            return value, np.abs(factor) * _sum_of_read(error, sizes) + flushed * error.any(0)

        rows, columns, factor = reading.rows, reading.columns, reading.points.factor
        return [
            total(rows.derivative, columns.weight, factor),
            total(rows.weight, columns.derivative, factor),
            total(rows.weight, columns.weight, 1.0),
        ]

    def _either(self, value: Array, bound: Array, other: Array, other_bound: Array) -> Bounded:
        """Merge the alternatives: one within rounding widens the bound, any other is an option."""
        original = self._others.original
        gap = np.abs(other - value[original])
        apart = gap > 2 * (bound[original] + other_bound)
        np.maximum.at(bound, original, other_bound + np.where(apart, 0, gap))
        options = [Options(original[apart], other[apart])] if apart.any() else []
        return Bounded(value, bound, options)


def _per_channel(index: Array, channels: int) -> Array:
    return (index.astype(np.int64)[:, None] * channels + np.arange(channels)).ravel()


def _sum_of_read(coefficient: Array, dots: Array) -> Array:
    return np.multiply(coefficient, dots, out=np.zeros(dots.shape), where=coefficient != 0).sum(0)


def table_of(x: Array, maps: int = 1) -> Array:
    """An NCHW tensor as a table. Each image's channels may be split among several maps."""
    images, channels, height, width = x.shape
    split = x.reshape(images * maps, channels // maps, height * width)
    return np.ascontiguousarray(split.swapaxes(1, 2), np.float64).reshape(-1, channels // maps)


def from_table(found: Bounded, shape: tuple[int, ...], maps: int = 1) -> Bounded:
    """Undo `table_of`, for an NCHW tensor of this shape."""
    images, channels, height, width = shape
    return found.arranged((images * maps, height * width, channels // maps), (0, 2, 1))
