"""The reference for bins that are the largest of their samples."""

from functools import partial

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.ops.pooling.axis import Reading
from roicheck.ops.pooling.bounds import ForwardBounds, GradientBounds
from roicheck.ops.pooling.maps import Maps, pool, spread
from roicheck.ops.pooling.rules import Rules
from roicheck.ops.pooling.shifts import Moves


class Candidates:
    """The samples of one reading of a box, as (channels, PH, PW, samples of the bin)."""

    def __init__(
        self, x: Maps, image: int, reading: Reading, rules: Rules, bounds: ForwardBounds | None
    ) -> None:
        row_axis, column_axis = rules.contenders(reading.rows), rules.contenders(reading.columns)
        self.rows, self.columns = row_axis.samples, column_axis.samples
        self.quantum = row_axis.quantum * column_axis.quantum
        self.shape = (*row_axis.present.shape, *column_axis.present.shape)
        patch = x.patch(image, self.rows, self.columns)
        self.present = self._by_bin(np.outer(row_axis.present, column_axis.present)[None])
        values = self._by_bin(pool(self.rows.weight, patch, self.columns.weight))
        self.values = np.where(self.present, values, -np.inf)
        self.peak = self.values.max(-1, keepdims=True, initial=-np.inf)
        self.bound = np.zeros(1)
        # Picking whole pixels involves no arithmetic.
        if bounds and (row_axis.max_shift or column_axis.max_shift):
            bound = bounds.of(self.rows, patch, self.columns, self.quantum)
            self.bound = self._by_bin(bound) if isinstance(bound, np.ndarray) else self.bound

    def _by_bin(self, grid: Array) -> Array:
        ph, my, pw, mx = self.shape
        split = grid.reshape(len(grid), *self.shape)
        return split.swapaxes(2, 3).reshape(len(grid), ph, pw, my * mx)

    def as_grid(self, by_bin: Array) -> Array:
        ph, my, pw, mx = self.shape
        channels = len(by_bin)
        split = by_bin.reshape(channels, ph, pw, my, mx)
        return split.swapaxes(2, 3).reshape(channels, ph * my, pw * mx)

    def tied(self) -> Array:
        return self.present & (self.values == self.peak)

    def could_win(self) -> Array:
        surely_reached = (self.values - self.bound).max(-1, keepdims=True, initial=-np.inf)
        return self.present & (self.values + self.bound >= surely_reached)

    def taps(self, i: Array, j: Array, sample: Array, width: int) -> tuple[Array, Array]:
        """The four pixels of each given sample, and their weights."""
        _, my, _, mx = self.shape
        rows, row_weights = _two_taps(self.rows.weight[i * my + sample // mx])
        columns, column_weights = _two_taps(self.columns.weight[j * mx + sample % mx])
        rows, columns = rows + self.rows.span.start, columns + self.columns.span.start
        pixels = rows[:, :, None] * width + columns[:, None]
        weights = row_weights[:, :, None] * column_weights[:, None]
        return pixels.reshape(-1, 4), weights.reshape(-1, 4)


def _two_taps(weights: Array) -> tuple[Array, Array]:
    padded = np.pad(weights, ((0, 0), (0, 2)))
    pixels = (padded != 0).argmax(1)[:, None] + np.arange(2)
    return pixels, np.take_along_axis(padded, pixels, 1)


def forward(
    x: Maps, image: int, reading: Reading, rules: Rules, bounds: ForwardBounds | None
) -> tuple[Array, Array | float]:
    """One box's output, and its bound if `bounds` is given."""
    contest = Candidates(x, image, reading, rules, bounds)
    bound = (contest.bound * contest.could_win()).max(-1, initial=0) if bounds else 0.0
    return contest.peak[..., 0], bound


def gradient(
    case: Case,
    grad_x: Maps,
    boxes: list[list[Reading]],
    rules: Rules,
    bounds: GradientBounds | None,
) -> list[Moves]:
    """Add every box's share to grad_x, and return what other legal winners would change."""
    x = Maps(grad_x.shape, grad_x.grid, case.inputs["x"])
    sample_bounds = ForwardBounds(case) if bounds else None
    moves: list[Moves] = []
    for box, (image, readings) in enumerate(zip(case.inputs["batch_index"], boxes, strict=True)):
        g = case.inputs["grad_out"][box].astype(np.float64)[..., None]
        contests = [Candidates(x, image, reading, rules, sample_bounds) for reading in readings]
        own, rows, columns = contests[0], contests[0].rows, contests[0].columns
        winners = rules.winners(own.tied())
        patch = spread(rows.weight, own.as_grid(g * winners), columns.weight, x.grid)
        touched = partial(spread, rows.weight, own.as_grid(winners * 1.0), columns.weight, x.grid)
        rules.deposit(grad_x.patch(image, rows, columns), patch, touched)
        if not bounds:
            continue
        first_option = 0
        for contest, reading in zip(contests, readings, strict=True):
            legal = contest.could_win() & reading.bins[..., None]
            # The last option of each reading stands for a bin that it leaves empty.
            emptied = ~legal.any(-1, keepdims=True) & reading.bins[..., None]
            options = np.concatenate([legal & ~winners if contest is own else legal, emptied], -1)
            # Tied samples may share a gradient, and a share need not be exact.
            quantum = 0.0 if options.any() else contest.quantum
            size = contest.as_grid(np.abs(g) * legal)
            bounds.add(image, contest.rows, size, contest.columns, quantum)
            if options.any():
                swap = _Swap(own, winners, contest, g[..., 0], x.shape)
                moves += swap.moves(options, first_option, box, int(image))
            first_option += options.shape[-1]
    return moves


class _Swap:
    """Takes a bin's gradient from the definition's winner and gives it to another sample."""

    def __init__(
        self, own: Candidates, winners: Array, other: Candidates, g: Array, shape: tuple[int, ...]
    ) -> None:
        self.own, self.other, self.g, self.shape = own, other, g, shape
        # A bin without a winner gets the index after its last sample.
        self.winner = np.concatenate([winners, np.ones((*g.shape, 1), bool)], -1).argmax(-1)

    def moves(self, options: Array, first_option: int, box: int, image: int) -> list[Moves]:
        _, channels, height, width = self.shape
        c, i, j, sample = np.nonzero(options)
        decision = box * self.g.size + np.ravel_multi_index((c, i, j), self.g.shape)
        plane = (image * channels + c) * height * width
        moves = []
        for sign, contest, chosen in (
            (1, self.other, sample),
            (-1, self.own, self.winner[c, i, j]),
        ):
            real = np.flatnonzero(chosen < contest.values.shape[-1])
            if not real.size:
                continue
            pixels, weights = contest.taps(i[real], j[real], chosen[real], width)
            which, tap = np.nonzero(weights)
            at = real[which]
            change = sign * self.g[c, i, j][at] * weights[which, tap]
            element = plane[at] + pixels[which, tap]
            if at.size:
                moves.append(Moves(decision[at], first_option + sample[at], element, change))
        return moves
