"""The mean of a bin's bilinear samples, as a weight for each row times a weight for each column.

The weights are worked out once for all channels. Samples that share a pixel share its term, and a
pixel of weight zero has none, so an infinity there cannot become a NaN in the result.
"""

from typing import NamedTuple

import numpy as np

from roicheck.cpu.jit import inline, kernel
from roicheck.cpu.sampling import Axis, count_samples, new_taps, place_taps
from roicheck.cpu.tiles import Boxes

# A kernel may read this many terms at once, wherever a bin's terms end.
ROWS_PER_PASS = 4


class Weights(NamedTuple):
    """The terms of one axis: a sparse matrix from pixels to bins, in CSR form.

    Boxes are numbered by their position in `Boxes.order`, so that kernels read straight through.
    """

    bins: int
    size: int
    starts: np.ndarray  # the first term of each bin of each box
    pixel: np.ndarray  # each term's pixel
    weight: np.ndarray  # each term's weight
    support_starts: np.ndarray  # where each box's part of `support` begins
    support: np.ndarray  # the pixels that each box touches, once each


def mean_weights(boxes: Boxes, axes: tuple[Axis, Axis]) -> tuple[Weights, Weights]:
    """The weights of the rows and of the columns."""
    x1, y1, x2, y2 = boxes.rois[boxes.order].T.copy()
    rows, columns = axes
    return (
        Weights(rows.bins, rows.size, *_tabulate(rows, y1, y2)),
        Weights(columns.bins, columns.size, *_tabulate(columns, x1, x2)),
    )


@inline
def term_bounds(weights: Weights, position: int, index: int) -> tuple[int, int]:
    """The terms [first, stop) of one bin of a box."""
    row = position * weights.bins + index
    return weights.starts[np.uintp(row)], weights.starts[np.uintp(row + 1)]


@inline
def terms_of(weights: Weights, position: int, index: int) -> range:
    """The terms of one bin of a box."""
    return _unsigned_range(*term_bounds(weights, position, index))


@inline
def support_of(weights: Weights, position: int) -> range:
    """Where `weights.support` lists the pixels of a box."""
    return _unsigned_range(weights.support_starts[position], weights.support_starts[position + 1])


@inline
def _unsigned_range(first: int, stop: int) -> range:
    # An unsigned range spares every array access a test for a negative index.
    return range(np.uintp(first), np.uintp(stop))


@kernel
def _tabulate(axis: Axis, lows: np.ndarray, highs: np.ndarray) -> tuple[np.ndarray, ...]:
    room = ROWS_PER_PASS
    for box in range(len(lows)):
        room += axis.bins * min(2 * count_samples(axis, lows[box], highs[box]), axis.size)
    pixels, weights = np.empty(room, np.int32), np.empty(room, lows.dtype)
    starts = np.empty(len(lows) * axis.bins + 1, np.intp)
    support, support_starts = np.empty(room, np.int32), np.empty(len(lows) + 1, np.intp)
    taps, last_term = new_taps(axis), np.empty(axis.size, np.intp)
    last_term[:] = -1
    terms = touched = starts[0] = support_starts[0] = 0
    for box in range(len(lows)):
        samples, box_start = place_taps(taps, axis, lows[box], highs[box]), terms
        for index in range(axis.bins):
            bin_start = terms
            for tap in taps[index, :samples]:
                for pixel, weight in ((tap.low, tap.low_weight), (tap.high, tap.high_weight)):
                    if weight == 0:
                        continue
                    if last_term[pixel] < box_start:
                        support[touched] = pixel
                        touched += 1
                    if last_term[pixel] < bin_start:
                        last_term[pixel], pixels[terms], weights[terms] = terms, pixel, 0
                        terms += 1
                    weights[last_term[pixel]] += weight
            for term in range(bin_start, terms):
                weights[term] /= samples
            starts[box * axis.bins + index + 1] = terms
        support_starts[box + 1] = touched
    return starts, pixels, weights, support_starts, support
