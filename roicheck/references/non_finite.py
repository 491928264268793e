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
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.expected import Answer, Freedom
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference

_HUGE = 1e36
# An output this large has a weight on a huge number that no rounding of coordinates takes away.
_SURELY = 1e-2 * _HUGE
# The nudge moves a sampling point off a pixel, whether points are counted in pixels or in maps.
_NUDGE = 1e-4


class Reach(NamedTuple):
    """The elements of one output that an inf or a NaN may reach, and those that it must."""

    may: Array  # the elements that may hold anything
    must: Array  # the elements among `may` that cannot be finite
    value: Array  # one legal answer


@dataclass(frozen=True)
class Anything(Freedom):
    """Freedom to hold any value or, where `not_finite` is set, any inf or NaN."""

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
    """A mask of the infs and NaNs, for each input that has any."""
    names = (name for name in target.inputs if target.signature.tensors[name].dtype == "float")
    finite = {name: np.isfinite(case.inputs[name]) for name in names}
    return {name: ~mask for name, mask in finite.items() if not mask.all()}


def allowed(reference: Callable[..., Answer]) -> Callable[..., Answer]:
    """Extend a reference's `forward` or `gradient` from finite inputs to inf and NaN."""

    @wraps(reference)
    def extended(self: Reference, case: Case, rules: Any, full: bool) -> Answer:
        target = Target(case.op, gradient=reference.__name__ == "gradient")
        if places(target, case):
            return _answer(target, case, rules, full)
        return reference(self, case, rules, full)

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
    """Find the elements of each output that the case's infs and NaNs reach.

    `finite` is the case with ordinary values in their place, and `usual` is its answer.
    """
    where = places(target, case)

    def with_huge(nan: int) -> dict[str, _Found]:
        signs = {n: np.nan_to_num(np.sign(case.inputs[n].astype(float)), nan=nan) for n in where}
        spoiled = {name: _huge(finite.inputs[name], where[name], signs[name]) for name in where}
        return _evaluate(target, finite, rules, spoiled)

    runs = _evaluate(target, finite, rules, {}), with_huge(1), with_huge(-1)
    touched, found = _touched(target, finite, where, rules), {}
    for name, expected in usual.items():
        (plain, _), (high, leeway), (low, _) = (run[name] for run in runs)
        doubtful = np.zeros(expected.value.shape, bool)
        if expected.freedom:
            doubtful.flat[expected.freedom.elements] = True
        moved = touched[name] | (high != plain) | (low != plain)
        may = _widened(target, name, moved) | doubtful | _contested(target, case, name, where)
        if _is_point_gradient(target, name):
            # A clamped or off-map point has a derivative of 0, which a kernel may multiply by inf.
            may |= (plain == 0) | _beside_grad_out(target, case, name, where)
        must = np.minimum(np.abs(high), np.abs(low)) - leeway > _SURELY
        if _takes_maximum(target, case):
            # An interpolated inf may come out as NaN, which a maximum is free to pass over.
            is_picked = expected.bound is None or not expected.bound.any()
            must &= (not target.gradient) & ((high < 0) | is_picked)
        odd = np.where(high == low, np.copysign(np.inf, high), np.nan)
        value = np.where(np.abs(high) > _SURELY, odd, np.where(moved, high, plain))
        found[name] = Reach(np.asarray(may), np.asarray(must & ~doubtful), value)
    return found


class _Found(NamedTuple):
    value: Array
    leeway: Array | float  # a far point may round to any pixel, which only its bound knows


def _evaluate(target: Target, case: Case, rules: Any, changed: Arrays) -> dict[str, _Found]:
    """Evaluate the reference with some inputs changed, in a dtype that holds the huge numbers."""
    wide = {
        name: dtypes.cast(array, case.working) if dtypes.is_real(array.dtype) else array
        for name, array in (case.inputs | changed).items()
    }
    answer = target.answer(case.with_inputs(**wide), rules, full=_takes_points(target))
    return {
        name: _Found(np.asarray(each.value, np.float64), 0.0 if each.bound is None else each.bound)
        for name, each in answer.items()
    }


def _huge(ordinary: Array, mask: Array, sign: Array | int) -> Array:
    # The sizes are unequal, so that none cancels another.
    sizes = _HUGE * np.random.default_rng(0).uniform(1, 2, mask.shape)
    return np.where(mask, sign * sizes, ordinary.astype(np.float64))


def _touched(target: Target, finite: Case, where: Arrays, rules: Any) -> Arrays:
    """The outputs for which a kernel may read an inf or a NaN, if only to multiply it by 0."""
    touched: dict[str, Any] = dict.fromkeys(target.output_names, False)
    for sign in (1, -1):
        calm = _without_zero_factors(target, finite, sign)
        spoiled = {n: _huge(calm[n], _widened(target, n, where[n]), sign) for n in where}
        before, after = (_evaluate(target, finite, rules, each) for each in (calm, calm | spoiled))
        for name in touched:
            touched[name] |= np.add(*after[name]) != np.add(*before[name])
    return touched


def _without_zero_factors(target: Target, case: Case, side: int) -> Arrays:
    """Replace zeros by ones, and nudge the sampling points off their pixels.

    A factor of 0 hides a huge number, but not an inf: 0 × inf is NaN. A mask can be such a factor,
    and so can the weight of a tap beside a point that lies on a pixel.
    """
    changed = {}
    for name in target.inputs:
        tensor, array = target.signature.tensors[name], case.inputs[name]
        if tensor.is_data:
            changed[name] = np.where(array == 0, 1, array)
        elif tensor.has_gradient:
            changed[name] = array + side * _NUDGE
    return changed


def _takes_maximum(target: Target, case: Case) -> bool:
    return target.op.reference.dependence(case, target.signature.leading_input) == "maximum"


def _takes_points(target: Target) -> bool:
    return any(t.dtype == "coordinate" and t.has_gradient for t in target.signature.inputs.values())


def _is_point_gradient(target: Target, output: str) -> bool:
    """True for a gradient of what places or weighs the points, and not of the features."""
    if not (target.gradient and _takes_points(target)):
        return False
    return target.signature.input_gradients[output] != target.signature.leading_input


def _beside_grad_out(target: Target, case: Case, output: str, where: Arrays) -> Array:
    """The elements that share every common axis with a spoiled element of an output's gradient."""
    own, found = target.signature.axes(case, output), np.zeros((), bool)
    for name in where.keys() & target.signature.output_gradients.keys():
        theirs = target.signature.axes(case, name)
        common = [axis for axis in own if own.count(axis) == theirs.count(axis) == 1]
        spoiled = np.moveaxis(where[name], [*map(theirs.index, common)], range(len(common)))
        spoiled = np.asarray(spoiled.any(tuple(range(len(common), spoiled.ndim))))
        found = found | np.expand_dims(spoiled, [at for at, a in enumerate(own) if a not in common])
    return found


def _contested(target: Target, case: Case, output: str, where: Arrays) -> Array | bool:
    """Whole planes of a maximum's gradient: beside a NaN, any sample may be taken to win."""
    if not (target.gradient and _takes_maximum(target, case)):
        return False
    signature, reference = target.signature, target.op.reference
    input = signature.input_gradients[output]
    spoiled = np.zeros(case.inputs[input].shape, bool)
    planes = reference.planes(case, input, spoiled)
    if input in where:
        within_plane = tuple(range(2, planes.ndim))
        planes[reference.planes(case, input, where[input]).any(within_plane)] = True
    for name in where.keys() & signature.output_gradients.keys():
        planes[reference.plane_sums(case, input, where[name]) > 0] = True
    return spoiled


def _widened(target: Target, name: str, mask: Array) -> Array:
    """Grow a feature map's mask by one pixel: interpolation reads neighbours even at weight 0."""
    signature = target.signature
    interpolates = any(tensor.dtype == "coordinate" for tensor in signature.inputs.values())
    is_features = signature.input_gradients.get(name, name) == signature.leading_input
    is_map = is_features and signature.tensors[name].layout
    for axis in range(2, mask.ndim) if interpolates and is_map else ():
        before, mask = np.moveaxis(mask, axis, 0), mask.copy()
        after = np.moveaxis(mask, axis, 0)
        after[1:] |= before[:-1]
        after[:-1] |= before[1:]
    return mask
