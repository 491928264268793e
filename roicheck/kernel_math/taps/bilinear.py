"""Bilinear sampling, where pixels off the map are 0 and a kink has its right-hand derivative."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from numba.extending import register_jitable

# A NumPy array on the CPU, and a device array on a GPU.
Array: TypeAlias = Any
Function = TypeVar("Function", bound=Callable[..., Any])

CORNERS = 4
# The pixel of a tap that is off the map. Its weight is 0, and so is its dot.
OFF_MAP = -1
# No tap of a point this far beyond the map is on it, even a bicubic one.
OUT_OF_REACH = 3


def portable(function: Function) -> Function:
    """Make `function` callable from Python, from CPU kernels and from CUDA kernels."""
    return register_jitable(forceinline=True)(function)


class Map(NamedTuple):
    """A row-major map, whose pixels are numbered `first`, `first + step` and so on."""

    height: int
    width: int
    first: int = 0
    step: int = 1


def require_int32(count: int, what: str) -> None:
    """Reject a count beyond int32, which tables use to halve their memory traffic."""
    if count > np.iinfo(np.int32).max:
        raise NotImplementedError(f"the built-in kernel cannot number {count} {what} in int32")


@portable
def to_pixels(coordinate: float, scale: float, shift: float) -> float:
    """Compute coordinate·scale − shift, with the same bits in every kernel.

    The kernel that places a sample and the one that reads its dots must agree on its pixel. Adding
    zero gives a GPU's compiler a harmless sum to fuse the product into.
    """
    return (coordinate * scale + type(scale)(0)) - shift


@portable
def split(position: float, size: int, margin: int = OUT_OF_REACH) -> tuple[int, float]:
    """The pixel at or before a position, and the distance from it.

    A position further than `margin` off the map, or NaN, is taken to be just that far off.
    """
    real = type(position)
    before, after = real(-margin), real(size + margin)
    position = position if position > before else before
    position = position if position < after else after
    # int32 lets the loops that call this vectorise.
    whole = real(np.int32(position))
    whole -= real(1) if whole > position else real(0)
    return int(np.int32(whole)), position - whole


@portable
def tap_at(on: Map, row: int, column: int, weight: float) -> tuple[int, float]:
    """A tap's pixel number and weight, or OFF_MAP and 0 if the pixel is off the map."""
    inside = (row >= 0) & (row < on.height) & (column >= 0) & (column < on.width)
    pixel = on.first + (row * on.width + column) * on.step
    return (pixel if inside else OFF_MAP), (weight if inside else type(weight)(0))


@portable
def bilinear_taps(on: Map, y: float, x: float, scale: float) -> tuple[tuple[int, float], ...]:
    """The four taps of a point, in row-major order, with their weights multiplied by `scale`."""
    row, down = split(y, on.height)
    column, right = split(x, on.width)
    one = type(y)(1)
    upper, lower, left = scale * (one - down), scale * down, one - right
    return (
        tap_at(on, row, column, upper * left),
        tap_at(on, row, column + 1, upper * right),
        tap_at(on, row + 1, column, lower * left),
        tap_at(on, row + 1, column + 1, lower * right),
    )


@portable
def place(pixels: Array, weights: Array, sample: int, taps: tuple[tuple[int, float], ...]) -> None:
    """Write a sample's four taps into a table."""
    for corner in range(CORNERS):
        tap = np.uint64(CORNERS * sample + corner)
        pixels[tap], weights[tap] = taps[corner]


@portable
def dot_at(dots: Array, sample: int, corner: int) -> float:
    return dots[np.uint64(CORNERS * sample + corner)]


@portable
def weigh(weight: float, value: float) -> float:
    """The product weight·value, except that a zero weight gives 0 even with inf or NaN."""
    zero = type(weight)(0)
    return weight * value if weight != zero else zero


@portable
def _blend(first: float, second: float, fraction: float) -> float:
    return weigh(type(fraction)(1) - fraction, first) + weigh(fraction, second)


@portable
def bilinear_grads(
    dots: Array, sample: int, on: Map, y: float, x: float, scale: float
) -> tuple[float, float, float]:
    """The gradients with respect to the `y`, `x` and `scale` of `bilinear_taps`."""
    down, right = split(y, on.height)[1], split(x, on.width)[1]
    top_left, top_right = dot_at(dots, sample, 0), dot_at(dots, sample, 1)
    bottom_left, bottom_right = dot_at(dots, sample, 2), dot_at(dots, sample, 3)
    top, bottom = _blend(top_left, top_right, right), _blend(bottom_left, bottom_right, right)
    across = _blend(top_right - top_left, bottom_right - bottom_left, down)
    return weigh(scale, bottom - top), weigh(scale, across), _blend(top, bottom, down)
