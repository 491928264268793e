"""One side of one box, and the weights that it puts on the pixels along that side."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.ops.pooling.exactness import is_power_of_two


class BoxSide(NamedTuple):
    """Everything that decides the geometry along one axis."""

    a: float  # the box's ends, in image pixels
    b: float
    bins: int
    size: int
    scale: float
    real: type  # the dtype that geometry is evaluated in
    sampling_ratio: int = 0
    aligned: bool = True

    def max_shift(self, start: float, length: float) -> float:
        """The most that rounding moves a coordinate, in feature pixels.

        Up to four roundings happen at the size of the far edge, and four at that of the length.
        """
        edge = max(abs(start), abs(start + length)) + 1
        max_shift = 2 * float(np.finfo(self.real).eps) * (edge + abs(length))
        # With float64 tensors, the reference rounds as much as the kernel does.
        return 2 * max_shift if self.real is np.float64 else max_shift


def hat(offset: Array) -> Array:
    """The bilinear weight of a pixel at this offset from a sample."""
    return np.maximum(1 - np.abs(offset), 0)


@dataclass(frozen=True, eq=False)
class AxisSamples:
    """The samples of each bin. A window is a row of samples that sit on whole pixels."""

    positions: Array  # (bins, samples), within the map
    present: Array  # which samples exist
    inside: Array  # which samples read the map; the others count as zero
    divisor: Array  # (bins,): what the mean divides by
    size: int
    max_shift: float = 0.0
    quantum: float = 1.0  # every weight is an exact multiple of this; 0 if geometry rounds
    void: bool = False  # True if the sample count is zero
    tap: Callable[[Array], Array] = hat

    @cached_property
    def sampled(self) -> Array:
        """A mask of the bins that have any sample."""
        return np.asarray(self.present.any(1))

    @cached_property
    def span(self) -> slice:
        """The pixels that can have weight."""
        read = self.positions[self.inside]
        if not read.size:
            return slice(0, 0)
        first = math.floor(read.min() - self.max_shift)
        last = math.floor(read.max() + self.max_shift)
        return slice(max(first, 0), min(last + 1 + bool(self.max_shift), self.size))

    @cached_property
    def offsets(self) -> Array:
        """The offset from each sample to each pixel, as (bins, samples, span).

        The offsets of a sample that reads nothing are infinite.
        """
        pixels = np.arange(self.span.start, self.span.stop)
        return pixels - np.where(self.inside, self.positions, np.inf)[..., None]

    @cached_property
    def samples(self) -> "Weights":
        """The pixels' weights, with a row for each sample."""
        offsets = self.offsets.reshape(self.present.size, self.offsets.shape[2])
        reach = np.abs(offsets) < 1 + self.max_shift
        return Weights(self.span, self.tap(offsets), reach * min(self.max_shift, 1.0), reach * 1.0)

    @cached_property
    def means(self) -> "Weights":
        """The pixels' weights in the mean, with a row for each bin."""
        _, weight, drift, terms = self.samples
        weight, drift, terms = (
            matrix.reshape(self.offsets.shape).sum(1) for matrix in (weight, drift, terms)
        )
        divisor = np.maximum(self.divisor, 1)[:, None]
        return Weights(self.span, weight / divisor, drift / divisor, terms)

    @cached_property
    def mean_grain(self) -> float:
        counts = self.divisor.tolist()
        return self.quantum / max(*counts, 1) if all(map(is_power_of_two, counts)) else 0.0

    @cached_property
    def signatures(self) -> list[bytes]:
        """A key for each bin; two keys are equal exactly when the bins read the map alike."""
        read = np.where(self.inside, self.positions, -1)
        return [row[present].tobytes() for row, present in zip(read, self.present, strict=True)]

    def with_zero_sample(self) -> "AxisSamples":
        """Add one sample outside the map to each bin, as when a maximum starts from zero."""
        column = ((0, 0), (0, 1))
        return replace(
            self,
            positions=np.pad(self.positions, column),
            present=np.pad(self.present, column, constant_values=True),
            inside=np.pad(self.inside, column),
        )

    def with_taps_apart(self) -> "AxisSamples":
        """Make each of a sample's two weighted pixels a sample of its own."""

        def one_tap(offsets: Array) -> Array:
            is_upper = np.arange(len(offsets))[:, None] % 2 == 1
            return hat(offsets) * ((offsets > 0) == is_upper)

        positions, present, inside = (
            array.repeat(2, axis=1) for array in (self.positions, self.present, self.inside)
        )
        return replace(self, positions=positions, present=present, inside=inside, tap=one_tap)


class Weights(NamedTuple):
    """Matrices from the pixels of a span to samples or bins."""

    span: slice
    weight: Array
    drift: Array  # the most that a weight changes when its sample moves
    terms: Array  # how many samples reach the pixel


class Reading(NamedTuple):
    """One legal way to read a box, and the bins in which it differs from the readings before it."""

    rows: AxisSamples
    columns: AxisSamples
    bins: Array


def readings(rows: tuple[AxisSamples, ...], columns: tuple[AxisSamples, ...]) -> list[Reading]:
    """Every legal reading of a box. The first is the definition's own."""
    return [
        Reading(row_axis, column_axis, new_rows[:, None] & new_columns)
        for row_axis, new_rows in _novel(rows)
        for column_axis, new_columns in _novel(columns)
    ]


def _novel(axes: tuple[AxisSamples, ...]) -> Iterator[tuple[AxisSamples, Array]]:
    yield axes[0], np.ones(len(axes[0].divisor), bool)
    for count, axis in enumerate(axes[1:], 1):
        earlier = zip(*(other.signatures for other in axes[:count]), strict=True)
        new = np.array(
            [own not in seen for own, seen in zip(axis.signatures, earlier, strict=True)]
        )
        if new.any():
            yield axis, new
