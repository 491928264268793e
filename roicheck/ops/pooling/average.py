"""The reference for bins that are the mean of their samples."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.ops.pooling.axis import Reading, Weights
from roicheck.ops.pooling.bounds import ForwardBounds, GradientBounds
from roicheck.ops.pooling.maps import Maps, pool, spread
from roicheck.ops.pooling.rules import Rules
from roicheck.ops.pooling.shifts import Moves


def forward(
    x: Maps, image: int, reading: Reading, rules: Rules, bounds: ForwardBounds | None
) -> tuple[Array, Array | float]:
    """One box's output, and its bound if `bounds` is given."""
    rows, columns = rules.mean(reading.rows), rules.mean(reading.columns)
    patch = x.patch(image, rows, columns)
    value = rules.round_sum(pool(rows.weight, patch, columns.weight))
    quantum = reading.rows.mean_grain * reading.columns.mean_grain
    return value, bounds.of(rows, patch, columns, quantum) if bounds else 0.0


def gradient(
    case: Case,
    grad_x: Maps,
    boxes: list[list[Reading]],
    rules: Rules,
    bounds: GradientBounds | None,
) -> list[Moves]:
    """Add every box's share to grad_x, and return what the other legal readings would change."""
    moves: list[Moves] = []
    ones = np.ones(case.inputs["grad_out"].shape[1:])
    for box, (image, readings) in enumerate(zip(case.inputs["batch_index"], boxes, strict=True)):
        g = case.inputs["grad_out"][box].astype(np.float64)
        rows, columns = rules.mean(readings[0].rows), rules.mean(readings[0].columns)
        patch = spread(rows.weight, g, columns.weight, grad_x.grid)
        touched = partial(spread, rows.terms, ones, columns.terms, grad_x.grid)
        rules.deposit(grad_x.patch(image, rows, columns), patch, touched)
        if not bounds:
            continue
        for row_axis, column_axis, bins in readings:
            quantum = row_axis.mean_grain * column_axis.mean_grain if len(readings) == 1 else 0.0
            bounds.add(
                image, rules.mean(row_axis), np.abs(g) * bins, rules.mean(column_axis), quantum
            )
        for option, other in enumerate(readings[1:]):
            instead = rules.mean(other.rows), rules.mean(other.columns)
            for (i, j), pixels, change in _changes((rows, columns), instead, other.bins, grad_x):
                channels = np.arange(len(g))
                decision = box * g.size + np.ravel_multi_index((channels, i, j), g.shape)
                plane = grad_x.plane(int(image), channels, i, j) * grad_x.shape[2] * grad_x.shape[3]
                element = (plane[:, None] + pixels).ravel()
                shift = np.outer(g[:, i, j], change).ravel()
                moves.append(
                    Moves(decision.repeat(len(pixels)), np.full(len(shift), option), element, shift)
                )
    return moves


def _changes(
    own: tuple[Weights, Weights], other: tuple[Weights, Weights], bins: Array, maps: Maps
) -> Iterator[tuple[tuple[int, int], Array, Array]]:
    """For each bin, the pixels whose weight is different in the other reading, and by how much."""
    for i, j in np.argwhere(bins):
        change = np.zeros(maps.shape[2:])
        for sign, (rows, columns) in ((1, other), (-1, own)):
            change[rows.span, columns.span] += sign * np.outer(rows.weight[i], columns.weight[j])
        pixels = np.flatnonzero(change)
        if pixels.size:
            yield (i, j), pixels, change.flat[pixels]
