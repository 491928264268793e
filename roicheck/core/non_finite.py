"""Which outputs an inf or a NaN in the inputs may reach, and which it must.

A reference multiplies by zero where a kernel need not, and the reverse, so its own NaNs prove
nothing. It is given huge finite numbers in their place, and the outputs that move depend on them.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer, Freedom
from roicheck.core.model import Arrays, Case, Operator, Target

_HUGE = 1e36
# An output this large has a weight on a huge number that no rounding of coordinates takes away.
_SURELY = 1e-2 * _HUGE


class Reach(NamedTuple):
    """For one output."""

    may: Array  # the elements that may hold anything
    must: Array  # those of them that cannot be finite
    value: Array  # one legal answer


@dataclass(frozen=True)
class Anything(Freedom):
    """Any value, or where `not_finite` is set, any inf or NaN."""

    at: Array
    not_finite: Array

    @property
    def elements(self) -> Array:
        return self.at

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        return np.where(self.not_finite & np.isfinite(got), value, got)


def places(target: Target, case: Case) -> Arrays:
    """Where they are, for each input that has any."""
    names = (name for name in target.inputs if target.op.tensors[name].dtype == "float")
    finite = {name: np.isfinite(case.inputs[name]) for name in names}
    return {name: ~mask for name, mask in finite.items() if not mask.all()}


def allowed(reference: Callable[..., Answer]) -> Callable[..., Answer]:
    """Decorates an operator's `forward` or `gradient` that takes only finite numbers."""

    @wraps(reference)
    def extended(op: Operator, case: Case, rules: Any, full: bool) -> Answer:
        target = Target(op, gradient=reference.__name__ == "gradient")
        if places(target, case):
            return _answer(target, case, rules, full)
        return reference(op, case, rules, full)

    return extended


def _answer(target: Target, case: Case, rules: Any, full: bool) -> Answer:
    zeroed = {name: case.inputs[name].copy() for name in places(target, case)}
    for array in zeroed.values():
        array[~np.isfinite(array)] = 0
    finite = case.with_inputs(**zeroed)
    found = target.answer(finite, rules, full)
    for name, (may, must, value) in reach(target, case, finite, found, rules).items():
        freedom = Anything(np.flatnonzero(may), must[may]) if may.any() else None
        found[name] = replace(found[name], value=value, freedom=freedom if full else None)
    return found


def reach(target: Target, case: Case, finite: Case, usual: Answer, rules: Any) -> dict[str, Reach]:
    """`finite` is the case with ordinary values in their places, and `usual` is its answer."""
    where = places(target, case)
    # An interpolating kernel reads a neighbour even where its weight is 0, and 0 × inf is NaN.
    interpolates = any(tensor.dtype == "coordinate" for tensor in target.op.inputs.values())

    def widened(name: str, mask: Array) -> Array:
        is_map = interpolates and name.removeprefix("grad_") == target.op.leading_input
        return _with_neighbours(mask) if is_map else mask

    def values(stand_ins: Arrays) -> Arrays:
        wide = {
            name: dtypes.cast(array, case.working) if dtypes.is_real(array.dtype) else array
            for name, array in (finite.inputs | stand_ins).items()
        }
        found = target.answer(finite.with_inputs(**wide), rules, full=False)
        return {name: np.asarray(found[name].value, np.float64) for name in found}

    def huge(name: str, mask: Array, sign: Array | int) -> Array:
        # Unequal, so that none cancels another.
        sizes = _HUGE * np.random.default_rng(0).uniform(1, 2, mask.shape)
        return np.where(mask, sign * sizes, finite.inputs[name].astype(np.float64))

    def signs(name: str, of_nan: int) -> Array:
        return np.nan_to_num(np.sign(case.inputs[name].astype(np.float64)), nan=of_nan)

    plain = values({})
    shaken = [values({n: huge(n, widened(n, where[n]), s) for n in where}) for s in (1, -1)]
    high, low = (values({n: huge(n, where[n], signs(n, s)) for n in where}) for s in (1, -1))
    found = {}
    for name, expected in usual.items():
        doubtful = np.zeros(expected.value.shape, bool)
        if expected.freedom:
            doubtful.flat[expected.freedom.elements] = True
        moved = np.logical_or.reduce([other[name] != plain[name] for other in (*shaken, high, low)])
        may = widened(name, moved) | doubtful | _contested(target, case, name, where)
        must = np.minimum(np.abs(high[name]), np.abs(low[name])) > _SURELY
        if _takes_maximum(target, case):
            # An interpolated inf may come out as NaN, which a maximum is free to pass over.
            is_picked = expected.bound is None or not expected.bound.any()
            must &= (not target.gradient) & ((high[name] < 0) | is_picked)
        odd = np.where(high[name] == low[name], np.copysign(np.inf, high[name]), np.nan)
        value = np.where(
            np.abs(high[name]) > _SURELY, odd, np.where(moved, high[name], plain[name])
        )
        found[name] = Reach(np.asarray(may), np.asarray(must & ~doubtful), value)
    return found


def _takes_maximum(target: Target, case: Case) -> bool:
    return target.op.dependence(case, target.op.leading_input) == "maximum"


def _contested(target: Target, case: Case, output: str, where: Arrays) -> Array | bool:
    """Whole planes of a maximum's gradient: beside a NaN, any sample may be taken to win."""
    if not (target.gradient and _takes_maximum(target, case)):
        return False
    op, input = target.op, target.op.input_gradients[output]
    contested = np.zeros(case.inputs[input].shape, bool)
    planes = op.planes(case, input, contested)
    if input in where:
        planes[op.planes(case, input, where[input]).any(tuple(range(2, planes.ndim)))] = True
    for name in where.keys() & op.output_gradients.keys():
        planes[op.plane_sums(case, input, where[name]) > 0] = True
    return contested


def _with_neighbours(mask: Array) -> Array:
    """In every axis after those of the image and the channel."""
    for axis in range(2, mask.ndim):
        before, mask = np.moveaxis(mask, axis, 0), mask.copy()
        after = np.moveaxis(mask, axis, 0)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return mask
