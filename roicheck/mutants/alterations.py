"""Ways to alter a case or an array, from which faults are built."""

from collections.abc import Callable
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.core.validation import revalidate

Change = Callable[[Any], Any]
# A move maps a tensor's own flat offsets to the offsets that are used in their place. An offset
# outside the tensor stands for a zero.
Move = Callable[[Array], Array]


def alter(name: str, change: Callable[[Array], Array]) -> Callable[[Case], Case]:
    def before(case: Case) -> Case:
        is_given = name in case.inputs
        return case.with_inputs(**{name: change(case.inputs[name])}) if is_given else case

    return before


def alter_floats(
    change: Callable[[Array], Array], gradients: bool = False
) -> Callable[[Case], Case]:
    """Alter every floating tensor but coordinates: the forward's inputs, or else the gradients."""

    def before(case: Case) -> Case:
        names = case.signature.output_gradients if gradients else case.signature.inputs
        floats = [name for name in names if case.signature.tensors[name].is_data]
        return case.with_inputs(**{name: change(case.inputs[name]) for name in floats})

    return before


def gather(move: Move, array: Array) -> Array:
    offsets, inside = _offsets(move, array)
    moved = np.zeros_like(array)
    moved[inside] = array.ravel()[offsets[inside]]
    return moved


def scatter(move: Move, array: Array) -> Array:
    """The transpose of `gather`."""
    offsets, inside = _offsets(move, array)
    sums = np.bincount(offsets[inside], array[inside].astype(np.float64), array.size)
    return sums.reshape(array.shape)


def _offsets(move: Move, array: Array) -> tuple[Array, Array]:
    offsets = move(np.arange(array.size).reshape(array.shape))
    return offsets, (offsets >= 0) & (offsets < array.size)


def through(dtype: type) -> Callable[[Array], Array]:
    return lambda array: dtypes.cast(array, np.dtype(dtype)).astype(array.dtype)


def zero_from(axis: int, first: Callable[[int], int]) -> Callable[[Case, Array], Array]:
    """Imitate a loop that stops early: zero an axis from the index `first(size)` on."""

    def cut(case: Case, value: Array) -> Array:
        value = value.copy()
        np.moveaxis(value, axis, 0)[first(value.shape[axis]) :] = 0
        return value

    return cut


def rounded_to(bits: int, array: Array) -> Array:
    """Round each significand of a floating array to this many bits."""
    if array.dtype.kind != "f" or array.itemsize == 1:
        return array
    fraction, exponent = np.frexp(array)
    return np.asarray(np.ldexp(np.round(fraction * 2**bits), exponent - bits))


def with_attrs(change: Callable[[Attrs], Attrs]) -> Callable[[Case], Case]:
    return lambda case: revalidate(case.with_attrs(**change(case.attrs)))


def with_input(name: str, change: Change) -> Callable[[Case], Case]:
    def before(case: Case) -> Case:
        old = case.inputs[name]
        changed = case.with_inputs(**{name: dtypes.cast(change(old), old.dtype)})
        return changed if case.signature.tensors[name].is_data else revalidate(changed)

    return before


def affine(part: Any, factor: float, shift: float, array: Array) -> Array:
    changed = array.astype(np.float64)
    changed[part] = changed[part] * factor + shift
    return changed
