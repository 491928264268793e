"""Strips: the gradient of a row of bins, spread over the columns but not yet over the rows.

The bins of a row share their row taps, and a box's samples share many of their columns. Summing
over each column first takes fewer additions than spreading every sample over its four pixels.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import LANES, Vector, load, store
from roicheck.cpu.tiles import accumulate, filled, zero_tile


class Strip(NamedTuple):
    """A slot for each column that a box touches."""

    sums: np.ndarray  # a vector per slot, zero between rows of bins
    column_of: np.ndarray  # by slot
    slot_of: np.ndarray  # by column; left over from an earlier box unless `column_of` agrees


@inline
def new_strip(width: int, column_taps: np.ndarray, dtype: np.dtype) -> Strip:
    slots = min(width, 2 * column_taps.size)
    return Strip(zero_tile(slots, LANES, dtype), np.zeros(slots, np.intp), np.zeros(width, np.intp))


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
def spread_over_columns(strip: Strip, xs: np.ndarray, share: Vector) -> None:
    """Add a bin to the strip, given the gradient of each of its samples."""
    for v in range(len(xs)):
        x = xs[v]
        left, right, left_weight, right_weight = x.low, x.high, x.low_weight, x.high_weight
        accumulate(strip.sums, left, left_weight * share)
        accumulate(strip.sums, right, right_weight * share)


@inline
def spread_over_rows(strip: Strip, used: int, ys: np.ndarray, grad_tile: np.ndarray) -> None:
    """Add the strip to the tile, and clear it."""
    for u in range(len(ys)):
        y = ys[u]
        top, bottom, top_weight, bottom_weight = y.low, y.high, y.low_weight, y.high_weight
        for slot in range(used):
            column, total = strip.column_of[slot], load(strip.sums, slot)
            accumulate(grad_tile, top + column, top_weight * total)
            accumulate(grad_tile, bottom + column, bottom_weight * total)
    for slot in range(used):
        store(strip.sums, slot, filled(grad_tile, 0))
