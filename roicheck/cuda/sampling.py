"""Bilinear sampling of a box, for roi_align and ps_roi_align.

Only samples near the map are ever visited, so a box of any size costs no more than the map does.
"""

from typing import NamedTuple

from roicheck.cuda.bins import Bin, Sizes, Window, box_ends, divide_lanes, fill, plane_of
from roicheck.cuda.geometry import bilinear_tap, cells_near, roi_align_extent, rounded_product
from roicheck.cuda.launch import GROUP
from roicheck.cuda.runtime import Array, cuda, device_function, uint32


class Axis(NamedTuple):
    """A box along one axis of the map: `bins` bins, each `step` wide with `samples` samples."""

    start: float
    step: float
    bins_per_pixel: float
    spacing: float  # the distance between samples
    samples: int
    bins: int
    size: int


class Tap(NamedTuple):
    """The two pixels of a sample along one axis, and their weights."""

    inside: bool
    low: int
    high: int
    low_weight: float
    high_weight: float


@device_function
def box_axis(
    low: float, high: float, scale: float, ratio: int, aligned: bool, bins: int, size: int
) -> Axis:
    real = type(scale)
    # Scale the ends here, where the products cannot be fused into the length.
    low, high = rounded_product(low, scale), rounded_product(high, scale)
    start, step, samples = roi_align_extent(low, high, real(1), bins, ratio, aligned)
    return Axis(start, step, real(1) / step, step / real(samples), samples, bins, size)


@device_function
def box_axes(
    rois: Array, box: int, sizes: Sizes, scale: float, ratio: int, aligned: bool
) -> tuple[Axis, Axis]:
    x1, y1, x2, y2 = box_ends(rois, box)
    rows = box_axis(y1, y2, scale, ratio, aligned, sizes.pooled_height, sizes.height)
    columns = box_axis(x1, x2, scale, ratio, aligned, sizes.pooled_width, sizes.width)
    return rows, columns


@device_function
def sample_count(rows: Axis, columns: Axis) -> float:
    real = type(rows.step)
    return real(rows.samples) * real(columns.samples)


@device_function
def bin_start(axis: Axis, index: int) -> float:
    return axis.start + rounded_product(type(axis.step)(index), axis.step)


@device_function
def position_of(axis: Axis, index: int, sample: int) -> float:
    """A sample's position, computed without fusing so that every kernel gets the same bits."""
    real = type(axis.step)
    return bin_start(axis, index) + rounded_product(real(sample) + real(0.5), axis.spacing)


@device_function
def bins_near(axis: Axis, pixel: int) -> tuple[int, int]:
    """The bins [first, stop), which include all that give the pixel any weight."""
    return cells_near(pixel, pixel, axis.start, axis.bins_per_pixel, axis.bins)


@device_function
def samples_near(axis: Axis, index: int, first_pixel: int, last_pixel: int) -> tuple[int, int]:
    """The samples [first, stop) of a bin, which include all that give these pixels any weight."""
    samples_per_pixel = type(axis.step)(axis.samples) * axis.bins_per_pixel
    start = bin_start(axis, index)
    return cells_near(first_pixel, last_pixel, start, samples_per_pixel, axis.samples)


@device_function
def samples_near_the_map(axis: Axis, index: int) -> tuple[int, int]:
    return samples_near(axis, index, 0, axis.size - 1)


@device_function
def tap_at(position: float, size: int) -> Tap:
    """The tap of a position. On a pixel it takes that pixel's half twice, since 0·inf is NaN."""
    real = type(position)
    inside, low, high, low_weight, high_weight = bilinear_tap(position, size)
    if high_weight == real(0):
        return Tap(inside, low, low, real(0.5), real(0.5))
    return Tap(inside, low, high, low_weight, high_weight)


@device_function
def tap_of(axis: Axis, index: int, sample: int) -> Tap:
    return tap_at(position_of(axis, index, sample), axis.size)


@device_function
def interpolate(flat: Array, plane: int, width: int, row: Tap, column: Tap) -> float:
    real = type(row.low_weight)
    upper, lower = row.low * width, row.high * width
    upper_left = real(flat[plane + uint32(upper + column.low)])
    upper_right = real(flat[plane + uint32(upper + column.high)])
    lower_left = real(flat[plane + uint32(lower + column.low)])
    lower_right = real(flat[plane + uint32(lower + column.high)])
    above = column.low_weight * upper_left + column.high_weight * upper_right
    below = column.low_weight * lower_left + column.high_weight * lower_right
    return row.low_weight * above + row.high_weight * below


@device_function
def average_bin(x: Array, bin: Bin, rows: Axis, columns: Axis, means: Array) -> None:
    flat, width = x.flat, columns.size
    upper, lower = tap_of(rows, bin.i, 0), tap_of(rows, bin.i, 1)
    left, right = tap_of(columns, bin.j, 0), tap_of(columns, bin.j, 1)
    inside = upper.inside & lower.inside & left.inside & right.inside
    if inside and rows.samples == 2 and columns.samples == 2:
        # The usual case keeps its taps in registers, and reads one plane after another.
        for lane in range(GROUP):
            plane = plane_of(bin, lane)
            means[lane] = type(rows.step)(0.25) * (
                interpolate(flat, plane, width, upper, left)
                + interpolate(flat, plane, width, upper, right)
                + interpolate(flat, plane, width, lower, left)
                + interpolate(flat, plane, width, lower, right)
            )
        return

    fill(means, 0)
    first_u, stop_u = samples_near_the_map(rows, bin.i)
    first_v, stop_v = samples_near_the_map(columns, bin.j)
    for u in range(first_u, stop_u):
        row = tap_of(rows, bin.i, u)
        for v in range(first_v, stop_v):
            column = tap_of(columns, bin.j, v)
            if row.inside and column.inside:
                for lane in range(GROUP):
                    means[lane] += interpolate(flat, plane_of(bin, lane), width, row, column)
    divide_lanes(means, sample_count(rows, columns))


@device_function
def onto_the_map(position: float, size: int) -> float:
    """A position clamped to the pixels' centres. NaN becomes 0."""
    real = type(position)
    return min(max(real(0), position), real(size - 1))


@device_function
def weight_from(position: float, pixel: int) -> float:
    """The weight that a position on the map gives to a pixel; negative if over 1 apart."""
    real = type(position)
    return min(real(1) - (position - real(pixel)), position - (real(pixel) - real(1)))


@device_function
def weight_of_sample(axis: Axis, index: int, sample: int, pixel: int) -> float:
    real = type(axis.step)
    position = position_of(axis, index, sample)
    inside = (position >= real(-1)) & (position <= real(axis.size))
    weight = max(real(0), weight_from(onto_the_map(position, axis.size), pixel))
    return cuda.selp(inside, weight, real(0))


@device_function
def weight_in_bin(axis: Axis, index: int, pixel: int) -> float:
    """The sum of the weights that the samples of bin `index` give to a pixel."""
    if axis.samples == 2:  # the usual case, without a loop
        return weight_of_sample(axis, index, 0, pixel) + weight_of_sample(axis, index, 1, pixel)
    first, stop = samples_near(axis, index, pixel, pixel)
    weight = type(axis.step)(0)
    for sample in range(first, stop):
        weight += weight_of_sample(axis, index, sample, pixel)
    return weight


@device_function
def pixels_touched(axis: Axis, first_bin: int, last_bin: int) -> tuple[int, int]:
    """The pixels [first, stop), which include all that these bins give any weight."""
    real = type(axis.step)
    one_end = position_of(axis, first_bin, 0)
    other_end = position_of(axis, last_bin, axis.samples - 1)
    low, high = min(one_end, other_end), max(one_end, other_end)
    if not (axis.samples > 0 and low <= real(axis.size) and high >= real(-1)):
        return 0, 0
    first = tap_at(onto_the_map(low, axis.size), axis.size).low
    return first, tap_at(onto_the_map(high, axis.size), axis.size).high + 1


@device_function
def window_of(bin: Bin, rows: Axis, columns: Axis) -> Window:
    top, bottom = pixels_touched(rows, bin.i, bin.i)
    left, right = pixels_touched(columns, bin.j, bin.j)
    return Window(top, bottom, left, right)
