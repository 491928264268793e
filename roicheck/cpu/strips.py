"""Strips: a row of bins that is pooled along the rows, but not along the columns.

The bins of a row share their row taps, and a box's samples share many of their columns. Going by
way of a strip takes fewer operations than visiting every sample's four pixels, in longer loops.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import LANES, Vector, load, store
from roicheck.cpu.tiles import accumulate, filled, new_tile


class Strip(NamedTuple):
    """A slot for each column that a box touches."""

    sums: np.ndarray  # a vector per slot
    column_of: np.ndarray  # by slot
    slot_of: np.ndarray  # by column; left over from an earlier box unless `column_of` agrees


@inline
def new_strip(width: int, column_taps: np.ndarray, dtype: np.dtype) -> Strip:
    slots = min(width, 2 * column_taps.size)
    return Strip(new_tile(slots, LANES, dtype), np.zeros(slots, np.intp), np.zeros(width, np.intp))


@inline
def assign_slots(strip: Strip, column_taps: np.ndarray, samples: int) -> int:
    """Point a box's column taps at slots instead of pixels, and return how many are in use."""
    used = 0
    for j in range(len(column_taps)):
        for v in range(min(samples, column_taps.shape[1])):
            tap = column_taps[j, v]
            tap.low, used = _find_slot(strip, tap.low, used)
            tap.high, used = _find_slot(strip, tap.high, used)
    return used


@inline
def _find_slot(strip: Strip, column: int, used: int) -> tuple[int, int]:
    """The column's slot and the new count in use. No branch, as it would be unpredictable."""
    slot = strip.slot_of[np.uintp(column)]
    is_new = (slot >= used) | (strip.column_of[np.uintp(slot)] != column)
    slot = used if is_new else slot
    strip.slot_of[np.uintp(column)], strip.column_of[np.uintp(slot)] = slot, column
    return slot, used + is_new


@inline
def _two_samples(ys: np.ndarray, first: int) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Their four rows and weights. Taking two at once halves the passes over a strip."""
    y, z = ys[first], ys[min(first + 1, len(ys) - 1)]
    exists = type(z.low_weight)(first + 1 < len(ys))
    weights = y.low_weight, y.high_weight, z.low_weight * exists, z.high_weight * exists
    return (y.low, y.high, z.low, z.high), weights


@inline
def pool_rows(strip: Strip, used: int, ys: np.ndarray, tile: np.ndarray) -> None:
    """Fill the strip from the tile. There must be a sample."""
    for u in range(0, len(ys), 2):
        rows, weights = _two_samples(ys, u)
        for slot in range(used):
            column = strip.column_of[slot]
            total = load(strip.sums, slot) if u else filled(tile, 0)
            for k in range(4):
                total += weights[k] * load(tile, rows[k] + column)
            store(strip.sums, slot, total)


@inline
def pool_columns(strip: Strip, xs: np.ndarray) -> Vector:
    """The sum of a bin's samples."""
    total = filled(strip.sums, 0)
    for v in range(len(xs)):
        total += xs[v].low_weight * load(strip.sums, xs[v].low)
        total += xs[v].high_weight * load(strip.sums, xs[v].high)
    return total


@inline
def spread_over_columns(strip: Strip, xs: np.ndarray, share: Vector) -> None:
    """Add a bin to the strip, given the gradient of each of its samples."""
    for v in range(len(xs)):
        x = xs[v]
        left, right, left_weight, right_weight = x.low, x.high, x.low_weight, x.high_weight
        accumulate(strip.sums, left, left_weight * share)
        accumulate(strip.sums, right, right_weight * share)


@inline
def spread_over_rows(strip: Strip, used: int, ys: np.ndarray, grad_tile: np.ndarray) -> None:
    """Add the strip to the tile."""
    for u in range(0, len(ys), 2):
        rows, weights = _two_samples(ys, u)
        for slot in range(used):
            column, total = strip.column_of[slot], load(strip.sums, slot)
            for k in range(4):
                accumulate(grad_tile, rows[k] + column, weights[k] * total)
