"""Idle entries before a case's own, which make it large and leave its answer as it was."""

from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array, Shape


@dataclass(frozen=True)
class Padding:
    """Entries of all zeros at the start of one axis, in every array that has the axis."""

    axis: str
    index: str | None = None  # an input whose values are positions on the axis
    step: int = 1  # `count` must be a multiple of the step
    is_often_long: bool = True  # True if real programs have tens of thousands of entries
    count: int = 0

    def shape(self, axes: tuple[str, ...], shape: Shape) -> Shape:
        return tuple(n + self.count * (a == self.axis) for a, n in zip(axes, shape, strict=True))

    def renumbered(self, name: str, array: Array) -> Array:
        return array + array.dtype.type(self.count) if name == self.index else array


def tail(array: Array, shape: Shape) -> Array:
    """A view of the case's own part of a padded array."""
    ends = tuple(slice(n - own, n) for n, own in zip(array.shape, shape, strict=True))
    return array[ends] if ends else array


def after_zeros(array: Array, shape: Shape) -> Array:
    padded = np.zeros(shape, array.dtype)
    tail(padded, array.shape)[...] = array
    return padded
