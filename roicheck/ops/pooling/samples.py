"""The geometry of roi_align: bilinear samples on a regular grid."""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.pooling.axis import AxisSamples, BoxSide, hat
from roicheck.ops.pooling.exactness import is_power_of_two, multiplies, on_grid
from roicheck.ops.pooling.rules import Rules


def _ends(a: float, b: float, scale: float, aligned: bool) -> tuple[float, float]:
    offset = 0.5 if aligned else 0.0
    return a * scale - offset, b * scale - offset


@dataclass(frozen=True)
class Sampling(Rules):
    ends: Callable[[float, float, float, bool], tuple[float, float]] = _ends
    length: Callable[[float, bool], float] = lambda raw, aligned: raw if aligned else max(raw, 1)
    step: Callable[[float, int], float] = lambda length, bins: length / bins
    count: Callable[[float, int], int] = lambda step, ratio: ratio if ratio > 0 else math.ceil(step)
    # the distance between samples
    gap: Callable[[float, int], float] = lambda step, count: step / count
    phase: float = 0.5  # where a sample sits within its share of the bin
    outside: Callable[[Array, int], Array] = lambda v, size: (v < -1) | (v > size)
    clamp: Callable[[Array, int], Array] = lambda v, size: np.clip(v, 0, size - 1)
    tap: Callable[[Array], Array] = hat
    divisor: Callable[[Array], Array] = lambda inside: np.full(len(inside), inside.shape[1])

    def axes(self, side: BoxSide, other: BoxSide) -> tuple[AxisSamples, ...]:
        counts = self._counts(self.source("count", side, other))
        return tuple(axis for count in counts for axis in self._sampled(side, other, count))

    def _extent(self, side: BoxSide, real: type) -> tuple[float, float]:
        """The start and the raw length of a side, evaluated in the dtype `real`."""
        start, end = self.ends(real(side.a), real(side.b), real(side.scale), side.aligned)
        return real(start), real(end - start)

    def _step(self, side: BoxSide, raw: float, real: type) -> float:
        return real(self.step(real(self.length(raw, side.aligned)), side.bins))

    def _is_exact(self, side: BoxSide) -> bool:
        start, raw = self._extent(side, float)
        products = multiplies(side.a, side.scale) and multiplies(side.b, side.scale)
        return products and on_grid(start, start + raw, raw, 0.5)

    def _counts(self, side: BoxSide) -> list[int]:
        """Samples per bin: the definition's count, then any that rounding could give."""
        steps = [self._step(side, self._extent(side, side.real)[1], side.real)]
        if side.sampling_ratio <= 0:
            start, raw = self._extent(side, float)
            max_shift = 0.0 if self._is_exact(side) else side.max_shift(start, raw)
            for sign in (-1, 1):
                length = self.length(raw + sign * max_shift, side.aligned)
                step = self.step(length, side.bins)
                if not self.divides(length, side.bins, side.real):
                    step += sign * 2 * float(np.finfo(side.real).eps) * abs(step)
                steps.append(step)
        return list(dict.fromkeys(self.count(step, side.sampling_ratio) for step in steps))

    def _positions(self, side: BoxSide, other: BoxSide, count: int, real: type) -> Array:
        start, _ = self._extent(self.source("start", side, other), real)
        step, within = (
            self._step(source, self._extent(source, real)[1], real)
            for source in (self.source(name, side, other) for name in ("step", "sample step"))
        )
        bins: Array = np.arange(side.bins, dtype=real)[:, None]
        samples = np.arange(count, dtype=real) + self.phase
        return (start + bins * step) + samples * self.gap(within, max(count, 1))

    def _sampled(self, side: BoxSide, other: BoxSide, count: int) -> Iterator[AxisSamples]:
        start, raw = self._extent(side, float)
        length = self.length(raw, side.aligned)
        max_shift = side.max_shift(start, length)
        positions = self._positions(side, other, count, float)
        half_gaps = 2 * side.bins * max(count, 1)
        exact = (
            self._is_exact(side)
            and on_grid(start, start + length, length / half_gaps, 1.0)
            and self.divides(length, half_gaps, side.real)
        )
        quantum = 0.0
        if exact and is_power_of_two(half_gaps):
            quantum = 1 / max((v.as_integer_ratio()[1] for v in positions.flat), default=1)
        size = self.source("size", side, other).size
        outsides = [self.outside(self._positions(side, other, count, side.real), size)]
        if not exact:
            outsides += _doubtful_outsides(positions, size, max_shift)
        for outside in outsides:
            yield AxisSamples(
                positions=self.clamp(positions, size),
                present=np.ones(positions.shape, bool),
                inside=~outside,
                divisor=self.divisor(~outside),
                size=side.size,
                max_shift=max_shift,
                quantum=quantum,
                void=count == 0,
                tap=self.tap,
            )


@dataclass(frozen=True)
class ClippedBins(Sampling):
    """ncnn's sampling: a bin's ends are clipped to the map, and its samples start from there."""

    def axes(self, side: BoxSide, other: BoxSide) -> tuple[AxisSamples, ...]:
        start, raw = self._extent(side, float)
        length = self.length(raw, side.aligned)
        max_shift, edges = side.max_shift(start, length), self._edges(side, float)
        is_exact = self._is_exact(side) and on_grid(start, length / side.bins)
        doubt = 0 if is_exact and self.divides(length, side.bins, side.real) else max_shift
        own = self._edges(side, side.real)
        ends = [(own, own), (edges + doubt, edges - doubt), (edges - doubt, edges + doubt)]
        sizes = (b[1:].clip(0, side.size) - a[:-1].clip(0, side.size) for a, b in ends)
        first, step = edges[:-1].clip(0, side.size), length / side.bins
        return tuple(self._axis(side, first, step, each, max_shift) for each in sizes)

    def _edges(self, side: BoxSide, real: type) -> Array:
        start, raw = self._extent(side, real)
        return start + np.arange(side.bins + 1, dtype=real) * self._step(side, raw, real)

    def _axis(
        self, side: BoxSide, first: Array, step: float, sizes: Array, max_shift: float
    ) -> AxisSamples:
        counts = np.array([self.count(s, side.sampling_ratio) if s > 0 else 0 for s in sizes])
        samples = np.arange(counts.max())
        positions = first[:, None] + (samples + self.phase) * step / np.maximum(counts, 1)[:, None]
        present = samples < counts[:, None]
        positions = self.clamp(positions, side.size)
        return AxisSamples(positions, present, present, counts, side.size, max_shift, 0.0)


def _doubtful_outsides(positions: Array, size: int, max_shift: float) -> list[Array]:
    """Each way to judge the samples that are within rounding of −1 or of the size."""
    verdicts = []
    for depth in (positions + 1, size - positions):
        near = sorted(set(depth[np.abs(depth) <= max_shift].tolist()))
        # Rounding keeps samples in order, so the limit can only fall between two of them.
        verdicts.append([depth < limit for limit in near] + [depth <= max_shift])
    if all(len(options) == 1 for options in verdicts):
        return []
    return [low | high for low, high in itertools.product(*verdicts)]
