"""roi_align_rotated and its gradient. Each bin's taps are worked out once, for all the channels."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.lanes import LANES, load, store
from roicheck.cpu.launch import planes, read_only, run_tasks, widens_16_bit_floats
from roicheck.cpu.taps import (
    ELEMENTS_PER_SAMPLE,
    Table,
    drop_weightless,
    interpolate,
    new_table,
    spread,
    to_map,
    zero_map,
)
from roicheck.cpu.tiles import (
    count_tiles,
    flush_tile,
    group_boxes,
    locate_tile,
    new_tile,
    prefetch_share,
    transpose,
    zero_tile,
)
from roicheck.kernel_math.taps.bilinear import Map, place
from roicheck.kernel_math.taps.rotated import (
    Box,
    Pooling,
    offset_of,
    pooling_for,
    project,
    rotation,
    sample_taps,
    samples_within,
    scaled_box,
)

# Adaptive sampling has no limit on samples, so boxes go in batches of about this many samples.
SAMPLES_PER_BATCH = 1 << 22


class _Batch(NamedTuple):
    """A batch of boxes and their taps.

    The boxes of image n are boxes[image_starts[n] : image_starts[n + 1]].
    """

    boxes: np.ndarray
    image_starts: np.ndarray
    table: Table
    bin_starts: np.ndarray  # the first sample of each bin of each box, and the end of the last


@widens_16_bit_floats
def roi_align_rotated(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    into: np.ndarray,
) -> None:
    bins = pooled_height, pooled_width
    pooling = pooling_for(rois, bins, spatial_scale, sampling_ratio, aligned, clockwise)
    tasks, elements = count_tiles(*x.shape[:2]), x.size + into.size
    for batch in _batches(x, rois, batch_index, pooling):
        arguments = read_only(planes(x)), batch, planes(into)
        run_tasks(_forward, *arguments, tasks=tasks, elements=elements)


@widens_16_bit_floats
def roi_align_rotated_grad(
    x: np.ndarray,
    rois: np.ndarray,
    batch_index: np.ndarray,
    grad_out: np.ndarray,
    *,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
    into: np.ndarray,
) -> None:
    bins = pooled_height, pooled_width
    pooling = pooling_for(rois, bins, spatial_scale, sampling_ratio, aligned, clockwise)
    tasks, elements = count_tiles(*x.shape[:2]), x.size + grad_out.size
    for number, batch in enumerate(_batches(x, rois, batch_index, pooling)):
        arguments = read_only(planes(grad_out)), batch, number > 0, planes(into)
        run_tasks(_backward, *arguments, tasks=tasks, elements=elements)


def _batches(
    x: np.ndarray, rois: np.ndarray, batch_index: np.ndarray, pooling: Pooling
) -> Iterator[_Batch]:
    """Split the boxes into batches, each with its table of taps. There is at least one batch."""
    on, grouped = Map(*x.shape[2:]), group_boxes(rois, batch_index, len(x))
    rois = rois[grouped.order]
    counts = np.empty((len(rois), pooling.height, pooling.width), np.intp)
    _count_samples(rois, on, pooling, counts)
    batch_of = counts.sum(axis=(1, 2)).cumsum() // SAMPLES_PER_BATCH
    for first, stop in pairwise([0, *np.flatnonzero(np.diff(batch_of)) + 1, len(rois)]):
        bin_starts = np.append(0, counts[first:stop].cumsum())
        table = new_table(bin_starts[-1], on.height * on.width, x.dtype)
        arguments = rois[first:stop], on, pooling, table, bin_starts
        work = bin_starts[-1] * ELEMENTS_PER_SAMPLE
        run_tasks(_place, *arguments, tasks=stop - first, elements=work)
        run_tasks(drop_weightless, table, tasks=len(table.pixels), elements=len(table.pixels))
        image_starts = grouped.image_starts.clip(first, stop) - first
        yield _Batch(grouped.order[first:stop], image_starts, table, bin_starts)


@inline
def _box(rois: np.ndarray, index: int, pooling: Pooling) -> Box:
    cos, sin = rotation(rois[index, 4], pooling.clockwise)
    return scaled_box(rois, index, cos, sin, pooling)


@kernel
def _count_samples(rois: np.ndarray, on: Map, pooling: Pooling, counts: np.ndarray) -> None:
    for index in range(len(rois)):
        box = _box(rois, index, pooling)
        vs, us = project(box, 0, 0, on.height, on.width)
        for i in range(pooling.height):
            first_row, stop_row = samples_within(vs, box.rows, i)
            for j in range(pooling.width):
                first_column, stop_column = samples_within(us, box.columns, j)
                counts[index, i, j] = (stop_row - first_row) * (stop_column - first_column)


@kernel
def _place(
    first: int,
    stop: int,
    rois: np.ndarray,
    on: Map,
    pooling: Pooling,
    table: Table,
    bin_starts: np.ndarray,
) -> None:
    for index in range(first, stop):
        box = _box(rois, index, pooling)
        vs, us = project(box, 0, 0, on.height, on.width)
        sample = bin_starts[index * pooling.height * pooling.width]
        for i in range(pooling.height):
            first_row, stop_row = samples_within(vs, box.rows, i)
            for j in range(pooling.width):
                first_column, stop_column = samples_within(us, box.columns, j)
                for row in range(first_row, stop_row):
                    v = offset_of(box.rows, i, row)
                    for column in range(first_column, stop_column):
                        taps = sample_taps(on, box, v, offset_of(box.columns, j, column))
                        place(table.pixels, table.weights, sample, taps)
                        sample += 1


@kernel
def _forward(first: int, stop: int, x: np.ndarray, batch: _Batch, out: np.ndarray) -> None:
    bins = new_tile(out.shape[2], LANES, out.dtype)
    for task in range(first, stop):
        image, channels = locate_tile(task, len(x))
        if batch.image_starts[image] == batch.image_starts[image + 1]:
            continue
        tile = to_map(x[image, channels])
        for index in range(batch.image_starts[image], batch.image_starts[image + 1]):
            pooled, starts = (
                out[batch.boxes[index], channels],
                batch.bin_starts[index * len(bins) :],
            )
            for k in range(len(bins)):
                prefetch_share(pooled, k)
                store(bins, k, interpolate(tile, batch.table, starts[k], starts[k + 1]))
            transpose(bins, pooled)


@kernel
def _backward(
    first: int, stop: int, grad_out: np.ndarray, batch: _Batch, adds: bool, grad_x: np.ndarray
) -> None:
    for task in range(first, stop):
        image, channels = locate_tile(task, len(grad_x))
        grad_planes = grad_x[image, channels]
        grad_tile = zero_map(grad_planes.shape[1], len(grad_planes), grad_x.dtype)
        if adds:
            transpose(grad_planes, grad_tile)
        bins = zero_tile(grad_out.shape[2], LANES, grad_x.dtype)
        for index in range(batch.image_starts[image], batch.image_starts[image + 1]):
            transpose(grad_out[batch.boxes[index], channels], bins)
            upcoming = grad_out[batch.boxes[min(index + 1, len(batch.boxes) - 1)], channels]
            starts = batch.bin_starts[index * len(bins) :]
            for k in range(len(bins)):
                prefetch_share(upcoming, k)
                spread(grad_tile, batch.table, starts[k], starts[k + 1], load(bins, k))
        flush_tile(grad_tile, grad_planes)
