"""The reference of every operator that pools boxes: a loop over boxes and their legal readings."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Expected, Options, Quirk
from roicheck.core.model import Case
from roicheck.ops.pooling import average, maximum
from roicheck.ops.pooling.bounds import ForwardBounds, GradientBounds
from roicheck.ops.pooling.maps import Maps
from roicheck.ops.pooling.rules import Rules
from roicheck.ops.pooling.shifts import Shifts

_thread_pools = cache(ThreadpoolController)


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread: the products are small, and on a busy CPU threads cost tenfold."""
    with _thread_pools().limit(limits=1, user_api="blas"):
        yield


def _differs_from_previous(case: Case) -> Array:
    boxes = np.column_stack([case.inputs["rois"], case.inputs["batch_index"]])
    is_new = np.ones(len(boxes), bool)
    is_new[1:] = (boxes[1:] != boxes[:-1]).any(1)
    return is_new


@_one_blas_thread()
def forward(
    case: Case, rules: Rules, shape: Shape, grid: tuple[int, int], takes_max: bool, full: bool
) -> Expected:
    if not full and not (is_new := _differs_from_previous(case)).all():
        # Padding repeats one box thousands of times.
        kept = {name: case.inputs[name][is_new] for name in ("rois", "batch_index")}
        fewer = (len(kept["rois"]), *shape[1:])
        once = forward(case.with_inputs(**kept), rules, fewer, grid, takes_max, full)
        return Expected(once.value[is_new.cumsum() - 1])
    reduce = maximum.forward if takes_max else average.forward
    x = Maps(case.inputs["x"].shape, grid, case.inputs["x"])
    bounds = ForwardBounds(case) if full else None
    out, bound, void = np.zeros(shape), np.zeros(shape), np.zeros((shape[0], 1, 1, 1), bool)
    elements, options = [], []
    for box, readings in enumerate(rules.read(case, full)):
        for reading in readings:
            value, error = reduce(x, case.inputs["batch_index"][box], reading, rules, bounds)
            sampled = reading.rows.sampled[:, None] & reading.columns.sampled
            value = np.where(sampled, value, rules.empty)
            void[box] |= reading.rows.void or reading.columns.void
            if reading is readings[0]:
                out[box], bound[box] = value, error
                continue
            differs = np.broadcast_to(reading.bins, value.shape)
            np.maximum(bound[box], error, out=bound[box], where=differs)
            elements.append(box * value.size + np.flatnonzero(differs))
            options.append(value[differs])
    if not full:
        return Expected(out)
    freedom = None
    if elements:
        freedom = Options(np.concatenate(elements), np.concatenate(options), by_rounding=True)
    quirk = Quirk(void, rules.quirk[takes_max], "bins without samples") if void.any() else None
    return Expected(out, bound, freedom, quirk)


@_one_blas_thread()
def gradient(
    case: Case, rules: Rules, grid: tuple[int, int], takes_max: bool, full: bool
) -> Expected:
    shape = case.inputs["x"].shape
    grad_x = Maps(shape, grid)
    bounds = GradientBounds(case, grid) if full else None
    distribute = maximum.gradient if takes_max else average.gradient
    moves = distribute(case, grad_x, rules.read(case, full), rules, bounds)
    if not bounds:
        return Expected(grad_x.nchw())
    freedom = Shifts.of(moves, shape[2] * shape[3], divisible=takes_max)
    return Expected(grad_x.nchw(), bounds.total(), freedom)
