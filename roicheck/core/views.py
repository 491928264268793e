"""The ways in which an array can lie in memory, other than dense and aligned."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from roicheck.core.dtypes import Shape


class View(NamedTuple):
    """The positions of an array's elements in its buffer, counted in elements."""

    strides: Shape
    start: int = 0

    def span(self, shape: Shape) -> int:
        """The length of the buffer."""
        last = sum((size - 1) * stride for size, stride in zip(shape, self.strides, strict=True))
        return self.start + (0 if 0 in shape else last + 1)


def _strides(shape: Shape, order: Sequence[int]) -> Shape:
    """The strides of a dense array whose axes are stored in this order, the outermost first."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], step = step, step * shape[axis]
    return tuple(strides)


def dense(shape: Shape) -> View:
    return View(_strides(shape, range(len(shape))))


def channels_last(shape: Shape) -> View:
    axes = range(len(shape))
    return View(_strides(shape, [*axes[:1], *axes[2:], *axes[1:2]]))


def transposed(shape: Shape) -> View:
    axes = range(len(shape))
    return View(_strides(shape, [*axes[:-2], *reversed(axes[-2:])]))


def sliced(shape: Shape) -> View:
    """A part of a larger array, or one column of a table. Its first element is still aligned."""
    larger = tuple(size + 1 for size in shape)
    return View((5,) if len(shape) == 1 else dense(larger).strides, start=16)


def broadcast(shape: Shape) -> View:
    """A view with strides of 0, for an array that holds one value throughout."""
    return View((0,) * len(shape))


def unaligned(shape: Shape) -> View:
    return View(dense(shape).strides, start=1)


STRIDED: dict[str, Callable[[Shape], View]] = {
    "a channels_last view": channels_last,
    "a transposed view": transposed,
    "a slice of a larger array": sliced,
}
