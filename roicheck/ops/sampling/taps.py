"""Interpolation along one axis: the pixels that a coordinate reads, and their weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array

OFF_MAP = -1


class Taps(NamedTuple):
    """The first three are (taps, points)."""

    pixel: Array
    weight: Array
    slope: Array  # of the weight, with respect to the coordinate
    piece: Array | int = 0  # what a point reads jumps wherever this changes


@dataclass(frozen=True)
class Interpolation:
    taps: Callable[[Array, Array], Taps]  # of coordinates, and the sizes of their maps
    steepness: float = 1.0  # the largest slope of a weight
    curvature: float = 0.0  # the largest slope of a slope, between kinks
    rounding: float = 2.0  # the error of a weight at an exact coordinate, in eps
    periodic: bool = False  # whether the map repeats, so that no point is ever off it


@dataclass(frozen=True)
class Rules:
    """The steps that a convention or a known fault may replace."""

    index_bits: int | None = None  # where a pixel's row and column wrap around
    floor: Callable[[Array], Array] = np.floor
    fraction: Callable[[Array], Array] = lambda fraction: fraction
    place: Callable[[Array, Array], Array] = lambda pixel, size: np.where(
        (pixel >= 0) & (pixel < size), pixel, OFF_MAP
    )
    reaches: Callable[[Array, Array], Array | bool] = lambda v, size: True
    deposited: Callable[[Array], Array | slice] = lambda pixels: slice(None)

    def taps(self, pixel: Array, weight: Array, slope: Array, size: Array) -> Taps:
        """Those that are off the map weigh nothing."""
        pixel = self.place(pixel, size).astype(np.int64)
        on_map = pixel != OFF_MAP
        return Taps(pixel, weight * on_map, slope * on_map)

    def linear(self, v: Array, size: Array) -> Taps:
        """At a whole coordinate the slope is the right-hand one."""
        low = np.where(self.reaches(v, size), self.floor(v), -2)
        fraction = self.fraction(v - low)
        weight, slope = np.stack([1 - fraction, fraction]), np.array([[-1.0], [1.0]])
        return self.taps(np.stack([low, low + 1]), weight, slope, size)
