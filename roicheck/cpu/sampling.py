"""Bilinear sampling of tiles, shared by roi_align and ps_roi_align.

A tap is a sample's two pixels and weights along one axis. A bin's samples are every pair of a row
tap and a column tap. A sample outside the map has zero weights, so it needs no branch.
"""

from typing import NamedTuple

import numpy as np

from roicheck import geometry
from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import Vector, load
from roicheck.cpu.tiles import accumulate, filled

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
    stride: int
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
    return Axis(int(bins[0]), height, width, *shared), Axis(int(bins[1]), width, 1, *shared)


@inline
def new_taps(axis: Axis, bins: int) -> np.ndarray:
    """Room for the taps of `bins` bins of any box."""
    # Adaptive samples are over half a pixel apart, so this spans the map and some outside each end.
    most = axis.sampling_ratio if axis.sampling_ratio > 0 else 2 * axis.size + 8
    return np.empty((bins, most), axis.tap_type)


@inline
def place_taps(taps: np.ndarray, axis: Axis, low: float, high: float, first_bin: int) -> int:
    """Fill a row of `taps` per bin from `first_bin` on, and return the samples per bin."""
    start, step, samples = _roi_align_extent(
        low, high, axis.scale, axis.bins, axis.sampling_ratio, axis.aligned
    )
    kept = min(samples, taps.shape[1])
    for row in range(len(taps)):
        index = first_bin + row
        skipped = 0
        if kept < samples:
            # The bin is far larger than the map: keep the run of samples that crosses it.
            before = -_sample_position(start, step, samples, index, 0) * samples / step - 4
            skipped = int(min(before, samples - kept)) if before > 0 else 0
        for sample in range(kept):
            position = _sample_position(start, step, samples, index, skipped + sample)
            tap = taps[row, sample]
            _, low_pixel, high_pixel, tap.low_weight, tap.high_weight = _bilinear_tap(
                position, axis.size
            )
            tap.low, tap.high = low_pixel * axis.stride, high_pixel * axis.stride
    return samples


@inline
def interpolate(tile: np.ndarray, y: np.record, x: np.record) -> Vector:
    top = x.low_weight * load(tile, y.low + x.low) + x.high_weight * load(tile, y.low + x.high)
    bottom = x.low_weight * load(tile, y.high + x.low) + x.high_weight * load(tile, y.high + x.high)
    return y.low_weight * top + y.high_weight * bottom


@inline
def interpolate_grad(grad_tile: np.ndarray, y: np.record, x: np.record, grad: Vector) -> None:
    # The taps are read once, up front: the compiler must assume that each store changes them.
    top, bottom, left, right = y.low, y.high, x.low, x.high
    top_grad, bottom_grad = y.low_weight * grad, y.high_weight * grad
    left_weight, right_weight = x.low_weight, x.high_weight
    accumulate(grad_tile, top + left, left_weight * top_grad)
    accumulate(grad_tile, top + right, right_weight * top_grad)
    accumulate(grad_tile, bottom + left, left_weight * bottom_grad)
    accumulate(grad_tile, bottom + right, right_weight * bottom_grad)


@inline
def average(tile: np.ndarray, ys: np.ndarray, xs: np.ndarray, count: int) -> Vector:
    """The mean of a bin's `count` samples, or 0 if it has none."""
    total = filled(tile, 0)
    for u in range(len(ys)):
        for v in range(len(xs)):
            total += interpolate(tile, ys[u], xs[v])
    return total / max(count, 1)


@inline
def average_grad(
    grad_tile: np.ndarray, ys: np.ndarray, xs: np.ndarray, count: int, grad: Vector
) -> None:
    share = grad / max(count, 1)
    for u in range(len(ys)):
        for v in range(len(xs)):
            interpolate_grad(grad_tile, ys[u], xs[v], share)
