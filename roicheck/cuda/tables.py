"""Tables of taps on the device, and their transposes. `kernel_math.taps` describes a table."""

from typing import NamedTuple

import numpy as np

from roicheck.cuda.buffers import clear, workspace
from roicheck.cuda.launch import ceil_div, divide, find_task, launch_tasks
from roicheck.cuda.runtime import Array, cuda, kernel
from roicheck.kernel_math.taps.bilinear import CORNERS, require_int32

# The number of lists that one thread reserves room for, with a single atomic add.
LISTS_PER_THREAD = 32


class Table(NamedTuple):
    """The taps of `sets` sets of `points` points. Each set has a map of `map_pixels` pixels."""

    pixels: Array
    weights: Array
    sets: int
    map_pixels: int
    points: int
    taps_per_point: int

    @property
    def taps(self) -> int:
        return self.sets * self.points * self.taps_per_point


def new_table(sets: int, map_pixels: int, points: int, samples: int, dtype: np.dtype) -> Table:
    """Allocate a table for `samples` samples of each point."""
    taps = sets * points * samples * CORNERS
    require_int32(sets * map_pixels, "pixels")
    require_int32(taps, "taps")
    pixels, weights = workspace("pixels", taps, np.int32), workspace("weights", taps, dtype)
    return Table(pixels, weights, sets, map_pixels, points, samples * CORNERS)


def transposed(table: Table, deterministic: bool) -> tuple[Array, Array, Array, Array]:
    """For each pixel, a list of the points that touch it: starts, counts, points and weights.

    Atomics decide the order within a list, and with it the rounding, unless `deterministic`.
    """
    taps, lists = table.taps, table.sets * table.map_pixels
    counts, starts = workspace("counts", lists + 1, np.int32), workspace("starts", lists, np.int32)
    places, points = workspace("places", taps, np.int32), workspace("points", taps, np.int32)
    weights = workspace("listed weights", taps, table.weights.dtype)
    clear(counts, lists + 1)
    given = table.pixels, table.weights, places
    launch_tasks(count_taps, 1, taps, *given, counts)
    launch_tasks(reserve_lists, 1, ceil_div(lists, LISTS_PER_THREAD), counts, starts, lists)
    if deterministic:
        launch_tasks(fill_lists, 1, taps, *given, starts, points, weights, 1)
        launch_tasks(rank_taps, 1, taps, table.pixels, places, starts, counts, points)
    launch_tasks(fill_lists, 1, taps, *given, starts, points, weights, table.taps_per_point)
    return starts, counts, points, weights


@kernel
def count_taps(pixels: Array, weights: Array, places: Array, counts: Array, taps: int) -> None:
    """Give each tap that has a weight a place in its pixel's list."""
    _, tap = find_task(taps)
    if tap < taps:
        weight = weights.flat[tap]
        listed = weight != type(weight)(0)
        places.flat[tap] = cuda.atomic.add(counts, pixels.flat[tap], 1) if listed else -1


@kernel
def reserve_lists(counts: Array, starts: Array, lists: int, tasks: int) -> None:
    """Give each list its start. The element after the counts holds the room taken so far."""
    _, task = find_task(tasks)
    if task >= tasks:
        return
    total = 0
    for k in range(LISTS_PER_THREAD):
        pixel = task + k * tasks
        if pixel < lists:
            total += counts.flat[pixel]
    start = cuda.atomic.add(counts, lists, total)
    for k in range(LISTS_PER_THREAD):
        pixel = task + k * tasks
        if pixel < lists:
            starts.flat[pixel] = start
            start += counts.flat[pixel]


@kernel
def fill_lists(
    pixels: Array,
    weights: Array,
    places: Array,
    starts: Array,
    points: Array,
    listed_weights: Array,
    taps_per_point: int,
    taps: int,
) -> None:
    _, tap = find_task(taps)
    if tap < taps and places.flat[tap] >= 0:
        entry = starts.flat[pixels.flat[tap]] + places.flat[tap]
        points.flat[entry] = divide(tap, taps_per_point)[0]
        listed_weights.flat[entry] = weights.flat[tap]


@kernel
def rank_taps(
    pixels: Array, places: Array, starts: Array, counts: Array, listed_taps: Array, taps: int
) -> None:
    """Sort the lists: a tap's new place is the number of earlier taps in its list."""
    _, tap = find_task(taps)
    if tap < taps and places.flat[tap] >= 0:
        first, earlier = starts.flat[pixels.flat[tap]], 0
        for entry in range(first, first + counts.flat[pixels.flat[tap]]):
            earlier += 1 if listed_taps.flat[entry] < tap else 0
        places.flat[tap] = earlier
