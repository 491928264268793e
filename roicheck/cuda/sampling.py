"""Bilinear sampling of a box, for roi_align and ps_roi_align."""

from typing import NamedTuple, TypeAlias

from roicheck.cuda.bins import Bin, Sizes, input_index
from roicheck.cuda.geometry import (
    bilinear_tap,
    cells_covered,
    roi_align_extent,
    rounded_product,
    sample_position,
)
from roicheck.cuda.runtime import Array, device_function

# A sample gives weight only to pixels within 1 of it. The rest is room for rounding.
REACH = 1.0625

Corner: TypeAlias = tuple[int, float]  # row·width + column, and that pixel's weight
Corners: TypeAlias = tuple[Corner, Corner, Corner, Corner]


class Sampling(NamedTuple):
    """The attributes that place the samples, in the types that the kernels are compiled for."""

    scale: float
    ratio: int
    aligned: bool


class Axis(NamedTuple):
    """A box along one axis of the map: `bins` bins, each `step` wide with `samples` samples."""

    start: float
    step: float
    samples: int
    bins: int
    size: int


class Tap(NamedTuple):
    """The two pixels of a sample along one axis. Outside the map both weights are zero."""

    inside: bool
    low: int
    high: int
    low_weight: float
    high_weight: float


def sampling_for(rois: Array, spatial_scale: float, sampling_ratio: int, aligned: bool) -> Sampling:
    return Sampling(rois.dtype.type(spatial_scale), int(sampling_ratio), bool(aligned))


@device_function
def box_axis(low: float, high: float, sampling: Sampling, bins: int, size: int) -> Axis:
    scale, ratio, aligned = sampling
    # Scaled here, where the products cannot be fused into the length.
    low, high = rounded_product(low, scale), rounded_product(high, scale)
    start, step, samples = roi_align_extent(low, high, type(scale)(1), bins, ratio, aligned)
    return Axis(start, step, samples, bins, size)


@device_function
def box_axes(rois: Array, box: int, sampling: Sampling, sizes: Sizes) -> tuple[Axis, Axis]:
    rows = box_axis(rois[box, 1], rois[box, 3], sampling, sizes.pooled_height, sizes.height)
    columns = box_axis(rois[box, 0], rois[box, 2], sampling, sizes.pooled_width, sizes.width)
    return rows, columns


@device_function
def position_of(axis: Axis, index: int, sample: int) -> float:
    return sample_position(axis.start, axis.step, axis.samples, index, sample)


@device_function
def tap_at(axis: Axis, position: float) -> Tap:
    return Tap(*bilinear_tap(position, axis.size))


@device_function
def tap_of(axis: Axis, index: int, sample: int) -> Tap:
    return tap_at(axis, position_of(axis, index, sample))


@device_function
def corners_of(row: Tap, column: Tap, width: int) -> Corners:
    upper, lower = row.low * width, row.high * width
    return (
        (upper + column.low, row.low_weight * column.low_weight),
        (upper + column.high, row.low_weight * column.high_weight),
        (lower + column.low, row.high_weight * column.low_weight),
        (lower + column.high, row.high_weight * column.high_weight),
    )


@device_function
def interpolate(x: Array, bin: Bin, lane: int, corners: Corners) -> float:
    real = type(corners[0][1])
    value = real(0)
    for pixel, weight in corners:
        value += weight * real(x[input_index(bin, lane, pixel)])
    return value


@device_function
def footprint(axis: Axis) -> tuple[int, int]:
    """The first pixel that the box's samples can touch, and how many from there."""
    if axis.samples == 0:
        return 0, 0
    real = type(axis.step)
    one_end, other_end = position_of(axis, 0, 0), position_of(axis, axis.bins - 1, axis.samples - 1)
    edge = real(axis.size - 1)
    first = tap_at(axis, min(max(min(one_end, other_end), real(0)), edge)).low
    last = tap_at(axis, min(max(max(one_end, other_end), real(0)), edge)).high
    return first, last - first + 1


@device_function
def cells_near(pixel: int, start: float, step: float, count: int) -> tuple[int, int]:
    """Of `count` cells from `start`, each `step` wide, those [first, stop) that reach a pixel."""
    real = type(step)
    if step == real(0):
        return 0, count
    distance = real(pixel) - start
    one_end, other_end = (distance - real(REACH)) / step, (distance + real(REACH)) / step
    return cells_covered(min(one_end, other_end), max(one_end, other_end), count)


@device_function
def bins_near(axis: Axis, pixel: int) -> tuple[int, int]:
    return cells_near(pixel, axis.start, axis.step, axis.bins)


@device_function
def weight_in_bin(axis: Axis, index: int, pixel: int) -> float:
    """The mean of the weights that the samples of bin `index` give to a pixel."""
    real = type(axis.step)
    bin_start, spacing = axis.start + real(index) * axis.step, axis.step / real(axis.samples)
    first, stop = cells_near(pixel, bin_start, spacing, axis.samples)
    weight = real(0)
    for sample in range(first, stop):
        tap = tap_of(axis, index, sample)
        if tap.low == pixel:
            weight += tap.low_weight
        if tap.high == pixel:
            weight += tap.high_weight
    return weight / real(axis.samples)
