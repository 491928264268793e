"""The taps of grid_sample: one sample for each point, or four in bicubic mode."""

from typing import NamedTuple

from roicheck.kernel_math.taps.bilinear import (
    CORNERS,
    OUT_OF_REACH,
    Array,
    Map,
    bilinear_grads,
    bilinear_taps,
    dot_at,
    place,
    portable,
    split,
    tap_at,
    to_pixels,
    weigh,
)

BILINEAR, NEAREST, BICUBIC = range(3)
ZEROS, BORDER, REFLECTION = range(3)
_MODES = {"bilinear": BILINEAR, "nearest": NEAREST, "bicubic": BICUBIC}
_PADDINGS = {"zeros": ZEROS, "border": BORDER, "reflection": REFLECTION}

# Reflection repeats with this period in the grid's units. Any float past the limit is a multiple.
PERIOD, MULTIPLES_FROM = 4, 2.0**60


class Sampling(NamedTuple):
    """The attributes of grid_sample, in the types that kernels are compiled for."""

    mode: int
    padding: int
    align_corners: bool
    samples: int  # samples per point


def sampling_for(mode: str, padding_mode: str, align_corners: bool) -> Sampling:
    samples = CORNERS if _MODES[mode] == BICUBIC else 1
    return Sampling(_MODES[mode], _PADDINGS[padding_mode], bool(align_corners), samples)


@portable
def _pad(position: float, size: int, sampling: Sampling) -> tuple[float, float]:
    """The position after padding, and its derivative with respect to the position before."""
    real = type(position)
    slope, last = real(1), real(size - 1)
    if sampling.padding == ZEROS:
        return position, slope
    if sampling.padding == REFLECTION and size > 1:
        low = real(0) if sampling.align_corners else real(-0.5)
        high = last - low
        while position < low or position > high:
            position, slope = real(2) * (low if position < low else high) - position, -slope
    if real(0) < position < last:
        return position, slope
    return (last if position >= last else real(0)), real(0)


@portable
def _locate(g: float, size: int, sampling: Sampling) -> tuple[float, float]:
    """A grid value in pixels, and its derivative. It is padded, except in bicubic mode."""
    real = type(g)
    if sampling.padding == REFLECTION:
        # Reducing g by the period is exact. Reducing a huge position would keep its error.
        in_range = abs(g) < real(MULTIPLES_FROM)
        g = g - real(PERIOD * int(g * real(1 / PERIOD))) if in_range else real(0)
    slope = real(size - 1 if sampling.align_corners else size) * real(0.5)
    position = to_pixels(g + real(1), slope, real(0) if sampling.align_corners else real(0.5))
    if sampling.mode == BICUBIC:
        return position, slope
    position, padding_slope = _pad(position, size, sampling)
    return position, slope * padding_slope


@portable
def _nearest_pixel(position: float, size: int) -> int:
    """The pixel nearest to a position. Halves go to the even pixel."""
    pixel, fraction = split(position, size)
    half = type(position)(0.5)
    return pixel + 1 if fraction > half or (fraction == half and pixel & 1 == 1) else pixel


@portable
def _cubic_tap(
    position: float, index: int, size: int, sampling: Sampling
) -> tuple[int, float, float]:
    """The pixel, the weight and the weight's derivative of one of the four taps along an axis."""
    real = type(position)
    # A position that is still to be mirrored may be up to twice the size off the map.
    pixel, fraction = split(position, size, 2 * size + OUT_OF_REACH)
    d = abs(fraction - real(index - 1))
    if 1 <= index <= 2:
        weight = (d - real(1)) * ((real(1.25) * d - real(1)) * d - real(1))
        slope = d * (real(3.75) * d - real(4.5))
    else:
        weight = real(-0.75) * (d - real(1)) * (d - real(2)) * (d - real(2))
        slope = real(-0.75) * (d - real(2)) * (real(3) * d - real(4))
    padded = _pad(real(pixel + index - 1), size, sampling)[0]
    return int(padded), weight, slope if index <= 1 else -slope


@portable
def place_point(
    pixels: Array, weights: Array, point: int, on: Map, gy: float, gx: float, sampling: Sampling
) -> None:
    """Write the taps of a point of the grid into a table."""
    y, x = _locate(gy, on.height, sampling)[0], _locate(gx, on.width, sampling)[0]
    real = type(x)
    if sampling.mode != BICUBIC:
        if sampling.mode == NEAREST:
            y, x = real(_nearest_pixel(y, on.height)), real(_nearest_pixel(x, on.width))
        place(pixels, weights, point, bilinear_taps(on, y, x, real(1)))
        return
    for i in range(CORNERS):
        row, row_weight, _ = _cubic_tap(y, i, on.height, sampling)
        for j in range(CORNERS):
            column, column_weight, _ = _cubic_tap(x, j, on.width, sampling)
            tap = (CORNERS * point + i) * CORNERS + j
            pixels[tap], weights[tap] = tap_at(on, row, column, row_weight * column_weight)


@portable
def point_grads(
    dots: Array, point: int, on: Map, gy: float, gx: float, sampling: Sampling
) -> tuple[float, float]:
    """The gradients with respect to the `gy` and `gx` of `place_point`. Nearest mode gives 0."""
    y, y_slope = _locate(gy, on.height, sampling)
    x, x_slope = _locate(gx, on.width, sampling)
    real = type(x)
    grad_y, grad_x = real(0), real(0)
    if sampling.mode == BILINEAR:
        grad_y, grad_x, _ = bilinear_grads(dots, point, on, y, x, real(1))
    elif sampling.mode == BICUBIC:
        for i in range(CORNERS):
            _, row_weight, row_slope = _cubic_tap(y, i, on.height, sampling)
            for j in range(CORNERS):
                _, column_weight, column_slope = _cubic_tap(x, j, on.width, sampling)
                dot = dot_at(dots, CORNERS * point + i, j)
                grad_y += weigh(row_slope * column_weight, dot)
                grad_x += weigh(row_weight * column_slope, dot)
    return weigh(y_slope, grad_y), weigh(x_slope, grad_x)
