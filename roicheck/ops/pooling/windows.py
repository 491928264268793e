"""The geometry of psroi_pool and roi_pool: windows of whole pixels."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.pooling.axis import AxisSamples, BoxSide
from roicheck.ops.pooling.exactness import multiplies, on_grid
from roicheck.ops.pooling.rules import Rules, round_half_away

Window = tuple[Array, Array]  # each bin's first pixel, and the pixel after its last


@dataclass(frozen=True)
class Windows(Rules):
    # If True, corners are scaled and then rounded on the map, and bins are laid out from the first
    # corner. If False, corners are rounded in the image and scaled afterwards.
    scales_first: bool = False
    round: Callable[[float], float] = round_half_away
    round_end: Callable[[float], float] | None = None  # for the far corner, if not `round`
    end_before_rounding: int = 0
    end_after_rounding: int = 1
    shortest: float = 0.1
    step: Callable[[float, int], float] = lambda length, bins: length / bins
    summed: bool = False  # True if each edge is the one before it plus the step
    edge_type: type | None = None  # the dtype of the edges, if not that of the boxes
    first: Callable[[Array], Array] = np.floor
    stop: Callable[[Array], Array] = np.ceil
    limit: Callable[[int], int] = lambda size: size
    divides_by_clipped: bool = True
    # The window of every bin of a box with a side of no length. With None, the side is stretched.
    malformed: tuple[int, int] | None = None

    def axes(self, side: BoxSide, other: BoxSide) -> tuple[AxisSamples, ...]:
        if self.malformed and any(map(self._has_no_length, (side, other))):
            first, stop = (np.full(side.bins, edge) for edge in self.malformed)
            return (self._axis((first, stop), side.size),)
        starts, ends = self._corners(side, side.a, 0), self._corners(side, side.b, 1)
        if "step" in self.borrowed:
            length = self._corners(other, other.b, 1)[0] - self._corners(other, other.a, 0)[0]
            length = max(length, self.shortest if self.scales_first else 0)
            starts, ends = starts[:1], [starts[0] + length * side.bins / other.bins]
        size = min(side.size, self.source("size", side, other).size)
        side = side._replace(real=self.edge_type or side.real, size=size)
        origin, edges = self._edges(side, starts[0], ends[0], side.real)
        windows = [self._window(origin, edges, edges)]
        for start, end in itertools.product(starts, ends):
            windows += self._legal_windows(side, start, end)
        distinct = {(first.tobytes(), stop.tobytes()): (first, stop) for first, stop in windows}
        return tuple(self._axis(window, side.size) for window in distinct.values())

    def _has_no_length(self, side: BoxSide) -> bool:
        return self._corners(side, side.b, 1)[0] <= self._corners(side, side.a, 0)[0]

    def _corners(self, side: BoxSide, corner: float, is_end: int) -> list[float]:
        """A corner's integer values: the definition's, then any that rounding could give."""
        real, before = side.real, is_end * self.end_before_rounding
        values = [real(corner) * real(side.scale if self.scales_first else 1) + before]
        if self.scales_first and not multiplies(corner, side.scale):
            eps = float(np.finfo(self.edge_type or real).eps)
            values += [corner * side.scale * (1 + sign * eps) + before for sign in (-1, 1)]
        after = is_end * self.end_after_rounding
        rounded = (is_end and self.round_end) or self.round
        return list(dict.fromkeys(float(rounded(value)) + after for value in values))

    def _extent(self, side: BoxSide, start: float, end: float, real: type) -> tuple[float, ...]:
        """The origin that is added after rounding, the start that is not, and the length."""
        if self.scales_first:
            return start, real(0), real(max(end - start, self.shortest))
        start, end = real(start) * real(side.scale), real(end) * real(side.scale)
        return 0.0, start, max(end - start, real(self.shortest))

    def _edges(self, side: BoxSide, start: float, end: float, real: type) -> tuple[float, Array]:
        origin, start, length = self._extent(side, start, end, real)
        step = real(self.step(length, side.bins))
        if self.summed:
            return origin, np.cumsum([start] + [step] * side.bins, dtype=real)
        return origin, np.arange(side.bins + 1, dtype=real) * step + start

    def _window(self, origin: float, for_first: Array, for_stop: Array) -> Window:
        first, stop = self.first(for_first[:-1]), self.stop(for_stop[1:])
        return origin + first.astype(float) + 0.0, origin + stop.astype(float) + 0.0

    def _legal_windows(self, side: BoxSide, start: float, end: float) -> Iterator[Window]:
        origin, edges = self._edges(side, start, end, float)
        _, begin, length = self._extent(side, start, end, float)
        start_exact, end_exact = (
            self.scales_first or multiplies(corner, side.scale) for corner in (start, end)
        )
        max_shift = np.zeros(side.bins + 1)
        if not (
            start_exact
            and end_exact
            and on_grid(begin, begin + length, length / side.bins)
            and self.divides(length, side.bins, side.real)
        ):
            additions = side.bins if self.summed else 1
            max_shift[int(start_exact) :] = side.max_shift(begin, length) * additions
        extremes = (edges - max_shift, edges + max_shift)
        for for_first, for_stop in itertools.product(extremes, repeat=2):
            yield self._window(origin, for_first, for_stop)

    def _axis(self, window: Window, size: int) -> AxisSamples:
        first, stop = (np.clip(edge, 0, self.limit(size)).astype(int) for edge in window)
        counts = np.maximum(stop - first, 0)
        positions = first[:, None] + np.arange(counts.max(), dtype=float)
        present = positions < stop[:, None]
        divisor = counts if self.divides_by_clipped else (window[1] - window[0]).astype(int)
        return AxisSamples(positions, present, present, divisor, size)
