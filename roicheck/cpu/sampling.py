"""Bilinear sampling of tiles, for roi_align and ps_roi_align.

A tap is a sample's two pixels and weights along one axis. A bin's samples are every pair of a row
tap and a column tap. A sample outside the map has zero weights. What has weight zero is
masked, because zero times an infinity is NaN.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import Vector, load, repeat, where
from roicheck.cpu.tiles import accumulate
from roicheck.kernel_math import geometry

_roi_align_extent = inline(geometry.roi_align_extent)
_sample_position = inline(geometry.sample_position)
_bilinear_tap = inline(geometry.bilinear_tap)

_TAP_TYPES = {
    real: np.dtype(
        [("low", np.intp), ("high", np.intp), ("low_weight", real), ("high_weight", real)],
        align=True,
    )
    for real in (np.float32, np.float64)
}


class Axis(NamedTuple):
    """How boxes are sampled along the rows or the columns."""

    bins: int
    size: int
    scale: float
    sampling_ratio: int
    aligned: bool
    tap_type: np.dtype


def sampling_axes(
    x: np.ndarray, bins: tuple[int, int], scale: float, sampling_ratio: int, aligned: bool
) -> tuple[Axis, Axis]:
    height, width = x.shape[2:]
    real = x.dtype.type
    shared = real(scale), int(sampling_ratio), bool(aligned), _TAP_TYPES[real]
    return Axis(int(bins[0]), height, *shared), Axis(int(bins[1]), width, *shared)


@inline
def new_taps(axis: Axis) -> np.ndarray:
    """Allocate room for the taps of any box, with a row per bin."""
    # Adaptive samples are over half a pixel apart, so this many span the map and a margin.
    most = axis.sampling_ratio if axis.sampling_ratio > 0 else 2 * axis.size + 8
    return np.empty((axis.bins, most), axis.tap_type)


@inline
def count_samples(axis: Axis, low: float, high: float) -> int:
    """The number of samples per bin of a box."""
    return int(_extent(axis, low, high)[2])


@inline
def _extent(axis: Axis, low: float, high: float) -> tuple[float, float, int]:
    return _roi_align_extent(low, high, axis.scale, axis.bins, axis.sampling_ratio, axis.aligned)


@inline
def place_taps(taps: np.ndarray, axis: Axis, low: float, high: float) -> int:
    """Fill a row of `taps` per bin, and return the samples per bin."""
    start, step, samples = _extent(axis, low, high)
    kept = min(samples, taps.shape[1])
    for index in range(len(taps)):
        skipped = 0
        if kept < samples:
            # The bin is far larger than the map: keep the run of samples that crosses it.
            before = -_sample_position(start, step, samples, index, 0) * samples / step - 4
            skipped = int(min(before, samples - kept)) if before > 0 else 0
        for sample in range(kept):
            position = _sample_position(start, step, samples, index, skipped + sample)
            tap = taps[index, sample]
            _, tap.low, tap.high, tap.low_weight, tap.high_weight = _bilinear_tap(
                position, axis.size
            )
    return samples


@inline
def interpolate(tile: np.ndarray, width: int, y: np.record, x: np.record) -> Vector:
    """One sample of a tile whose rows have `width` pixels."""
    top = _interpolate_row(tile, y.low * width, x)
    bottom = _interpolate_row(tile, y.high * width, x)
    return _weighted(y.low_weight, top) + _weighted(y.high_weight, bottom)


@inline
def _interpolate_row(tile: np.ndarray, start: int, x: np.record) -> Vector:
    left, right = load(tile, start + x.low), load(tile, start + x.high)
    return _weighted(x.low_weight, left) + _weighted(x.high_weight, right)


@inline
def interpolate_grad(
    grad_tile: np.ndarray, width: int, y: np.record, x: np.record, grad: Vector
) -> None:
    # The taps are read once, up front: the compiler must assume that each store changes them.
    top, bottom, left, right = y.low * width, y.high * width, x.low, x.high
    top_grad, bottom_grad = _weighted(y.low_weight, grad), _weighted(y.high_weight, grad)
    left_weight, right_weight = x.low_weight, x.high_weight
    accumulate(grad_tile, top + left, _weighted(left_weight, top_grad))
    accumulate(grad_tile, top + right, _weighted(right_weight, top_grad))
    accumulate(grad_tile, bottom + left, _weighted(left_weight, bottom_grad))
    accumulate(grad_tile, bottom + right, _weighted(right_weight, bottom_grad))


@inline
def _weighted(weight: float, values: Vector) -> Vector:
    return weight * where(repeat(weight) > 0, values, 0)
