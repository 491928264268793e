"""The sampling points of deform_conv2d and ms_deform_attn."""

from typing import NamedTuple

from roicheck.kernel_math.taps.bilinear import (
    Array,
    Map,
    bilinear_grads,
    bilinear_taps,
    place,
    portable,
    to_pixels,
)


class Axis(NamedTuple):
    """How a convolution steps along the rows or the columns."""

    stride: int
    padding: int
    dilation: int
    taps: int
    outputs: int


def convolution_axes(
    weight: Array,
    mask: Array,
    strides: tuple[int, int],
    paddings: tuple[int, int],
    dilations: tuple[int, int],
) -> tuple[Axis, Axis]:
    per_axis = zip(strides, paddings, dilations, weight.shape[2:], mask.shape[2:], strict=True)
    rows, columns = (Axis(*map(int, values)) for values in per_axis)
    return rows, columns


@portable
def deformed(axis: Axis, output: int, tap: int, offset: float) -> float:
    """Where a tap of the filter samples for an output, along one axis."""
    return type(offset)(output * axis.stride - axis.padding + tap * axis.dilation) + offset


@portable
def level_map(spatial_shapes: Array, level: int, pixels: int) -> Map:
    """The map of a level among `pixels` pixels. A level that does not fit is empty."""
    height, width, first = 0, 0, 0
    for earlier in range(level + 1):
        first += height * width
        height, width = int(spatial_shapes[earlier, 0]), int(spatial_shapes[earlier, 1])
        if min(height, width) < 0 or first + height * width > pixels:
            height, width = 0, 0
    return Map(height, width, first, 1)


@portable
def _in_pixels(location: float, size: int) -> float:
    real = type(location)
    return to_pixels(location, real(size), real(0.5))


@portable
def place_location(
    pixels: Array, weights: Array, sample: int, on: Map, y: float, x: float, attention: float
) -> None:
    """Write the taps of one of ms_deform_attn's locations into a table."""
    y, x = _in_pixels(y, on.height), _in_pixels(x, on.width)
    place(pixels, weights, sample, bilinear_taps(on, y, x, attention))


@portable
def location_grads(
    dots: Array, sample: int, on: Map, y: float, x: float, attention: float
) -> tuple[float, float, float]:
    """The gradients with respect to the `y`, `x` and `attention` of `place_location`."""
    real = type(y)
    y, x = _in_pixels(y, on.height), _in_pixels(x, on.width)
    grad_y, grad_x, grad_attention = bilinear_grads(dots, sample, on, y, x, attention)
    return grad_y * real(on.height), grad_x * real(on.width), grad_attention
