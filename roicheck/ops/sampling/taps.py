"""Interpolation along one axis: the pixels that a coordinate reads, and their weights."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from roicheck.core.dtypes import Array

OFF_MAP = -1


class Taps(NamedTuple):
    """The taps of some points along one axis. The first three fields are (taps, points)."""

    pixel: Array
    weight: Array
    derivative: Array  # the weight's derivative with respect to the coordinate
    piece: Array | int = 0  # the value that a point reads jumps wherever its piece changes


@dataclass(frozen=True)
class Interpolation:
    taps: Callable[[Array, Array], Taps]  # takes coordinates, and the sizes of their maps
    steepness: float = 1.0  # the largest derivative of a weight
    curvature: float = 0.0  # the largest second derivative of a weight, between kinks
    rounding: float = 2.0  # the error of a weight at an exact coordinate, in eps
    periodic: bool = False  # True if the map repeats, so that no point is ever off it


@dataclass(frozen=True)
class Rules:
    """The steps that a convention or a known fault may replace."""

    index_bits: int | None = None  # the width at which a pixel's row and column wrap around
    floor: Callable[[Array], Array] = np.floor
    fraction: Callable[[Array], Array] = lambda fraction: fraction
    place: Callable[[Array, Array], Array] = lambda pixel, size: np.where(
        (pixel >= 0) & (pixel < size), pixel, OFF_MAP
    )
    reaches: Callable[[Array, Array], Array | bool] = lambda v, size: True
    deposited: Callable[[Array], Array | slice] = lambda pixels: slice(None)

    def taps(self, pixel: Array, weight: Array, derivative: Array, size: Array) -> Taps:
        """Place the taps on the map, and give no weight to those that are off it."""
        pixel = self.place(pixel, size).astype(np.int64)
        on_map = pixel != OFF_MAP
        return Taps(pixel, weight * on_map, derivative * on_map)

    def linear(self, v: Array, size: Array) -> Taps:
        """The two taps of linear interpolation, with the right-hand derivative at an integer."""
        low = np.where(self.reaches(v, size), self.floor(v), -2)
        fraction = self.fraction(v - low)
        weight, derivative = np.stack([1 - fraction, fraction]), np.array([[-1.0], [1.0]])
        return self.taps(np.stack([low, low + 1]), weight, derivative, size)
