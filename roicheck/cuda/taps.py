"""Applying a table of taps, which `roicheck.kernel_math.taps` describes.

Maps are read with their channels last, as (pixels of all the maps, channels). A team of threads
takes a point and spreads over its channels, so it reads whole sectors wherever the point is. The
gradient is the same sum over the transposed table, so it needs no floating-point atomics.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cuda.buffers import clear, workspace
from roicheck.cuda.launch import (
    THREADS,
    ceil_div,
    divide,
    divide_up,
    find_task,
    launch,
    launch_tasks,
)
from roicheck.cuda.runtime import Array, Kernel, cuda, device_function, int64, kernel
from roicheck.cuda.tables import Table, transposed
from roicheck.kernel_math.taps.bilinear import CORNERS, OFF_MAP, weigh

# The number of threads in a team, and of channels for each thread.
TEAM, LANES = 8, 4
TEAMS = THREADS // TEAM  # teams per block
MOST_BLOCKS = 2**16


def resample(x: Array, table: Table, channels: int, out: Array, *, planar: bool) -> None:
    """Fill `out` by sampling `x` at the table's taps.

    If `planar`, both arrays are (sets, channels, pixels or points). Otherwise channels come last.
    """
    if not table.map_pixels:
        clear(out)
        return
    if planar:
        x = _channels_last("x", x, table.sets, channels, table.map_pixels)
    arguments = x, table.pixels, table.weights, table.taps_per_point, out, planar
    _launch_teams(sum_taps, table.sets, table.points, channels, *arguments)


def resample_grad(
    x: Array,
    table: Table,
    channels: int,
    grad_out: Array,
    grad_x: Array,
    *,
    planar: bool,
    deterministic: bool,
) -> Array:
    """Fill `grad_x`, and return the table's dots. The layouts are those of `resample`."""
    if planar:
        x = _channels_last("x", x, table.sets, channels, table.map_pixels)
        grad_out = _channels_last("grad_out", grad_out, table.sets, channels, table.points)
    arguments = grad_out, *transposed(table, deterministic), grad_x, planar
    _launch_teams(sum_lists, table.sets, table.map_pixels, channels, *arguments)

    dots = workspace("dots", table.taps, table.weights.dtype)
    samples, per_point = table.taps // CORNERS, table.taps_per_point // CORNERS
    blocks = min(ceil_div(samples, TEAMS), MOST_BLOCKS)
    launch(
        take_dots, blocks, THREADS, x, grad_out, table.pixels, dots, samples, per_point, channels
    )
    return dots


def _channels_last(name: str, planes: Array, sets: int, channels: int, rows: int) -> Array:
    moved = workspace(f"{name}, channels last", sets * channels * rows, planes.dtype)
    _launch_teams(move_channels_last, sets, rows, channels, planes, moved)
    return moved


def _launch_teams(kernel: Kernel, sets: int, rows: int, channels: int, *arguments: object) -> None:
    """Launch a team for each row of each set, and each TEAM·LANES channels."""
    groups = sets * ceil_div(channels, TEAM * LANES)
    launch_tasks(kernel, groups, rows * TEAM, *arguments, channels)


class _Share(NamedTuple):
    """A thread's part of a (sets, rows, channels) array: LANES channels, which are TEAM apart."""

    exists: bool
    row: int  # counted over all the sets
    channel: int
    planar_start: int  # where the row begins in a planar array
    rows: int  # rows per set


@device_function
def _find_share(channels: int, tasks: int) -> _Share:
    group, task = find_task(tasks)
    which, channel_group = divide(group, divide_up(channels, TEAM * LANES))
    (row, member), rows = divide(task, TEAM), divide(tasks, TEAM)[0]
    channel = channel_group * TEAM * LANES + member
    exists = task < tasks and channel < channels
    return _Share(exists, which * rows + row, channel, which * channels * rows + row, rows)


@kernel
def move_channels_last(planes: Array, moved: Array, channels: int, tasks: int) -> None:
    share = _find_share(channels, tasks)
    if not share.exists:
        return
    values = cuda.local.array(LANES, planes.dtype)
    for lane in range(LANES):
        channel = min(share.channel + lane * TEAM, channels - 1)
        values[lane] = planes.flat[share.planar_start + channel * share.rows]
    for lane in range(LANES):
        channel = share.channel + lane * TEAM
        if channel < channels:
            moved.flat[share.row * channels + channel] = values[lane]


@device_function
def _sum_rows(
    source: Array,
    rows: Array,
    weights: Array,
    first: int,
    stop: int,
    target: Array,
    planar: bool,
    share: _Share,
    channels: int,
) -> None:
    """Store the sum of weights[t] · source[rows[t]] over [first, stop).

    A branch would keep the loads from overlapping. So a spare lane reads the last channel and a tap
    that is off the map reads the first row, and `weigh` discards it.
    """
    sums = cuda.local.array(LANES, weights.dtype)
    for lane in range(LANES):
        sums[lane] = 0
    for tap in range(first, stop):
        weight, start = weights.flat[tap], max(int64(rows.flat[tap]), 0) * channels
        for lane in range(LANES):
            channel = min(share.channel + lane * TEAM, channels - 1)
            sums[lane] += weigh(weight, type(weight)(source.flat[start + channel]))
    start, step = (share.planar_start, share.rows) if planar else (share.row * channels, 1)
    for lane in range(LANES):
        channel = share.channel + lane * TEAM
        if channel < channels:
            target.flat[start + channel * step] = sums[lane]


@kernel
def sum_taps(
    x: Array,
    pixels: Array,
    weights: Array,
    taps_per_point: int,
    out: Array,
    planar: bool,
    channels: int,
    tasks: int,
) -> None:
    share = _find_share(channels, tasks)
    if share.exists:
        first = share.row * taps_per_point
        _sum_rows(x, pixels, weights, first, first + taps_per_point, out, planar, share, channels)


@kernel
def sum_lists(
    grad_out: Array,
    starts: Array,
    counts: Array,
    points: Array,
    weights: Array,
    grad_x: Array,
    planar: bool,
    channels: int,
    tasks: int,
) -> None:
    share = _find_share(channels, tasks)
    if share.exists:
        first = starts.flat[share.row]
        stop = first + counts.flat[share.row]
        _sum_rows(grad_out, points, weights, first, stop, grad_x, planar, share, channels)


@kernel
def take_dots(
    x: Array,
    grad_out: Array,
    pixels: Array,
    dots: Array,
    samples: int,
    samples_per_point: int,
    channels: int,
) -> None:
    """A team takes a sample. Its members' parts meet in shared memory, and are added in order."""
    parts = cuda.shared.array((CORNERS, THREADS), dots.dtype)
    sums, corners = cuda.local.array(CORNERS, dots.dtype), cuda.local.array(CORNERS, np.int64)
    team, member = divide(cuda.threadIdx.x, TEAM)
    first = cuda.blockIdx.x * TEAMS
    while first < samples:
        sample = min(first + team, samples - 1)
        start = divide(sample, samples_per_point)[0] * channels
        for corner in range(CORNERS):
            sums[corner], corners[corner] = 0, pixels.flat[CORNERS * sample + corner]
        real = type(sums[0])
        for channel in range(member, channels, TEAM):
            grad = real(grad_out.flat[start + channel])
            for corner in range(CORNERS):
                if corners[corner] != OFF_MAP:
                    sums[corner] += grad * real(x.flat[corners[corner] * channels + channel])
        for corner in range(CORNERS):
            parts[corner, cuda.threadIdx.x] = sums[corner]
        cuda.syncthreads()
        for corner in range(member, CORNERS if first + team < samples else 0, TEAM):
            total = real(0)
            for other in range(TEAM):
                total += parts[corner, team * TEAM + other]
            dots.flat[CORNERS * sample + corner] = total
        cuda.syncthreads()
        first += cuda.gridDim.x * TEAMS
