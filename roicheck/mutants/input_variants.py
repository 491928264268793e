"""Kernels that are right on ordinary input alone: at least one for each input variant."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec

import numpy as np
from numpy.lib.stride_tricks import as_strided

from roicheck.core import dtypes, views
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.hints import Fault, Store
from roicheck.core.model import Case, Target
from roicheck.core.tensors import Tensor
from roicheck.core.variants import ORDINARY


@dataclass(frozen=True)
class InputFault(Fault):
    """A fault that shows only on one input variant, which its `kind` names."""

    # Maps an input as the kernel gets it to the values that the kernel reads.
    misread: Callable[[Array], Array] = lambda array: array
    inputs: tuple[str, ...] = ()  # the inputs that the kernel misreads

    def as_read(self, case: Case, overrides: Arrays) -> Case:
        arrays = {name: overrides[name] for name in case.inputs if self.kind in ORDINARY}
        arrays |= {n: self.misread(overrides[n]) for n in self.inputs if n in case.inputs}
        return case.with_inputs(**{name: dtypes.as_parts(a) for name, a in arrays.items()})


def _as_dense(array: Array) -> Array:
    strides = [stride * array.itemsize for stride in views.dense(array.shape).strides]
    return np.nan_to_num(as_strided(array, strides=strides))


def _from_aligned_address(array: Array) -> Array:
    before = np.zeros(array.ctypes.data % 16 // array.itemsize, array.dtype)
    return np.concatenate([before, array.ravel()])[: array.size].reshape(array.shape)


def _as_int32(array: Array) -> Array:
    return array.ravel().view(np.int32)[: array.size].reshape(array.shape)


def _through_float32(array: Array) -> Array:
    return array.astype(np.float32).astype(array.dtype)


def _cut_short(name: str, array: Array) -> Array:
    return (dtypes.bits(array) & 0xFFE0).view(array.dtype) if array.dtype.name == name else array


def _capped(array: Array) -> Array:
    read, first = np.zeros_like(array), (slice(4096),) * array.ndim
    read[first] = array[first]
    return read


def _by_float_offsets(array: Array) -> Array:
    if array.size > 2**26:
        raise NotImplementedError("too large for the reference")
    offsets = np.arange(array.size, dtype=np.uint32).astype(np.float32).astype(np.intp)
    return array.take(offsets, mode="clip").reshape(array.shape)


def _multiplying_by_zero(name: str, store: Store) -> None:
    with np.errstate(invalid="ignore"):
        store.into[...] = store.result + (0 * store.inputs[name]).sum()


def _unchecked(names: list[str], store: Store) -> None:
    """Write one element past the output if any of the named inputs is huge or not finite."""
    store.into[...] = store.result
    arrays = (store.inputs[name] for name in names if name in store.inputs)
    if not all((np.abs(array.astype(np.float64)) < 2**24).all() for array in arrays):
        as_strided(store.into.reshape(-1), (store.into.size + 1,))[-1] = 1


def input_faults(target: Target) -> list[InputFault]:
    signature = target.signature
    first = signature.leading_input

    def named(test: Callable[[Tensor], bool]) -> list[str]:
        return [name for name, tensor in signature.inputs.items() if test(tensor)]

    # Misread an input that the kernel must use: a gradient may never read the features.
    read = tuple(signature.output_gradients) if target.gradient else (first,)
    # A little rounding need not show in an output that is only a choice.
    are_floats = signature.has_gradient and all(signature.tensors[n].dtype == "float" for n in read)
    indices = named(lambda tensor: tensor.dtype == "int")
    wild = named(lambda tensor: tensor.is_index or tensor.dtype == "coordinate")
    misreading = partial(InputFault, inputs=read)
    # fmt: off
    faults = [
        (True, misreading("strides_ignored", "strided", f"the strides of {read[0]} are ignored",
                          misread=_as_dense)),
        (True, misreading("alignment_assumed", "unaligned", "an address is rounded to 16 bytes",
                          misread=_from_aligned_address)),
        (indices, InputFault("int64_as_int32", "int64", "int64 indices are read as int32",
                             misread=_as_int32, inputs=tuple(indices))),
        (are_floats, misreading("float64_as_float32", "float64", "float64 goes through float32",
                                misread=_through_float32)),
        *(
            (are_floats, misreading(f"{name}_cut_short", name, f"{name} loses its last five bits",
                                    misread=partial(_cut_short, name)))
            for name in ("float16", "bfloat16") if name == "float16" or find_spec("ml_dtypes")
        ),
        (True, InputFault("capped_at_4096", "many", "entries after the first 4,096 are not read",
                          misread=_capped, inputs=target.inputs)),
        (True, InputFault("offset_in_a_float", "huge", "an offset is kept in a float32",
                          misread=_by_float_offsets, inputs=target.inputs)),
        # A declared operator's outputs may all depend on every feature.
        (signature.inputs[first].has_gradient and not target.op.file,
         InputFault("zero_times_inf", "nonfinite", "features that play no part are multiplied by 0",
                    store=partial(_multiplying_by_zero, first))),
        (wild, InputFault("input_unchecked", "invalid", "invalid input leads to a stray write",
                          store=partial(_unchecked, wild))),
    ]
    # fmt: on
    return [fault for applies, fault in faults if applies]
