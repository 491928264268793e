"""The samples of roi_align_rotated. A box's axes are v along its height and u along its width."""

import math
from typing import NamedTuple

from roicheck.kernel_math import geometry
from roicheck.kernel_math.taps.bilinear import Array, Map, bilinear_taps, portable

_cells_covered = portable(geometry.psroi_pool_window)
_sample_position = portable(geometry.sample_position)

# Room for rounding, in pixels, when looking for the samples in a part of the map.
SLACK = 0.0625


class Pooling(NamedTuple):
    """The attributes of roi_align_rotated, in the types that kernels are compiled for."""

    height: int
    width: int
    scale: float
    sampling_ratio: int
    aligned: bool
    clockwise: bool


class Axis(NamedTuple):
    """A box along v or u: `bins` bins from `start`, each `step` wide with `samples` samples."""

    start: float
    step: float
    samples: int
    bins: int


class Box(NamedTuple):
    """A box in the map's pixels, with its centre at (y, x)."""

    y: float
    x: float
    cos: float
    sin: float
    rows: Axis
    columns: Axis


class Interval(NamedTuple):
    low: float
    high: float


def pooling_for(
    rois: Array, bins: tuple[int, int], scale: float, ratio: int, aligned: bool, clockwise: bool
) -> Pooling:
    scale = rois.dtype.type(scale)
    return Pooling(int(bins[0]), int(bins[1]), scale, int(ratio), bool(aligned), bool(clockwise))


@portable
def _cells(low: float, high: float, count: int) -> tuple[int, int]:
    """The range [first, stop) of the `count` unit cells from 0 that meet an interval."""
    first, stop = _cells_covered(low, high, count)
    # As a float, `count` may have been rounded up.
    return min(first, count), min(max(first, stop), count)


@portable
def _axis(side: float, bins: int, pooling: Pooling) -> Axis:
    real = type(side)
    length = side * pooling.scale if pooling.aligned else max(side * pooling.scale, real(1))
    step = length / real(bins)
    samples = pooling.sampling_ratio
    if samples <= 0:
        samples = _cells_covered(real(0), step, int(geometry.MOST_SAMPLES))[1]
    return Axis(real(-0.5) * length, step, samples, bins)


@portable
def rotation(angle: float, clockwise: bool) -> tuple[float, float]:
    """The cosine and the sine of the turn from a box's axes to the map's."""
    real = type(angle)
    turn = angle if clockwise else -angle
    return real(math.cos(turn)), real(math.sin(turn))


@portable
def scaled_box(rois: Array, box: int, cos: float, sin: float, pooling: Pooling) -> Box:
    real = type(cos)
    shift = real(0.5) if pooling.aligned else real(0)
    y, x = rois[box, 1] * pooling.scale - shift, rois[box, 0] * pooling.scale - shift
    rows = _axis(rois[box, 3], pooling.height, pooling)
    return Box(y, x, cos, sin, rows, _axis(rois[box, 2], pooling.width, pooling))


@portable
def project(box: Box, top: int, left: int, height: int, width: int) -> tuple[Interval, Interval]:
    """The ranges of v and u that hold every sample that can touch a rectangle of pixels."""
    real = type(box.y)
    half = real(0.5)
    down = real(2 * top + height - 1) * half - box.y
    across = real(2 * left + width - 1) * half - box.x
    v, u = down * box.cos - across * box.sin, across * box.cos + down * box.sin
    tall, wide = real(height + 1) * half + real(SLACK), real(width + 1) * half + real(SLACK)
    cos, sin = abs(box.cos), abs(box.sin)
    v_reach, u_reach = tall * cos + wide * sin, wide * cos + tall * sin
    return Interval(v - v_reach, v + v_reach), Interval(u - u_reach, u + u_reach)


@portable
def footprint(box: Box, on: Map) -> tuple[int, int, int, int]:
    """The top, left, height and width of a rectangle with all the pixels that a box can touch."""
    real = type(box.y)
    v, u, cos, sin = abs(box.rows.start), abs(box.columns.start), abs(box.cos), abs(box.sin)
    tall, wide = v * cos + u * sin + real(SLACK), u * cos + v * sin + real(SLACK)
    top, bottom = _cells(box.y - tall, box.y + tall + real(1), on.height)
    left, right = _cells(box.x - wide, box.x + wide + real(1), on.width)
    return top, left, bottom - top, right - left


@portable
def _cells_within(interval: Interval, start: float, step: float, count: int) -> tuple[int, int]:
    """The range of the `count` cells from `start`, each `step` wide, that meet an interval."""
    if step == type(step)(0):
        return 0, (count if interval.low <= start <= interval.high else 0)
    one_end, other_end = (interval.low - start) / step, (interval.high - start) / step
    return _cells(min(one_end, other_end), max(one_end, other_end), count)


@portable
def bins_within(interval: Interval, axis: Axis) -> tuple[int, int]:
    return _cells_within(interval, axis.start, axis.step, axis.bins)


@portable
def samples_within(interval: Interval, axis: Axis, index: int) -> tuple[int, int]:
    """The samples [first, stop) of bin `index` in an interval; few, however large the box."""
    real = type(axis.step)
    spacing = axis.step / real(max(axis.samples, 1))
    return _cells_within(interval, axis.start + real(index) * axis.step, spacing, axis.samples)


@portable
def offset_of(axis: Axis, index: int, sample: int) -> float:
    """The v or the u of a sample of bin `index`."""
    return _sample_position(axis.start, axis.step, axis.samples, index, sample)


@portable
def sample_taps(on: Map, box: Box, v: float, u: float) -> tuple[tuple[int, float], ...]:
    """The taps of a sample, weighted for the mean of its bin. Outside the map, they weigh 0."""
    real = type(v)
    y, x = box.y + (u * box.sin + v * box.cos), box.x + (u * box.cos - v * box.sin)
    inside = real(-1) <= y <= real(on.height) and real(-1) <= x <= real(on.width)
    share = real(1) / (real(box.rows.samples) * real(box.columns.samples))
    y, x = min(max(y, real(0)), real(on.height - 1)), min(max(x, real(0)), real(on.width - 1))
    return bilinear_taps(on, y, x, share if inside else real(0))
