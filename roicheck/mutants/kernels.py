"""Faults that any kernel can have: in its launch, its stores, its state or its precision."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault, Store
from roicheck.core.model import Case, Target
from roicheck.core.tensors import Tensor
from roicheck.mutants.alterations import alter_floats, through, zero_from


def faults_of(target: Target) -> list[Fault]:
    direction = "gradient" if target.gradient else "forward"
    return [fault for fault in target.op.hints.faults if fault.only in (None, direction)]


def _one_grid(case: Case, value: Array) -> Array:
    return zero_from(0, lambda size: 4096)(case, value.ravel()).reshape(value.shape)


def _skip_zeros(store: Store) -> None:
    np.copyto(store.into, store.result, where=store.result != 0)


def _add_to_old_contents(store: Store) -> None:
    store.into += store.result


def _skip_last_element(store: Store) -> None:
    store.into.flat[:-1] = store.result.flat[:-1]


def _memory_from(array: Array, count: int) -> Array:
    return as_strided(array, (count,), (array.itemsize,))


def _store_whole_vectors(store: Store) -> None:
    _memory_from(store.into, -(-store.into.size // 4) * 4)[...] = 0
    store.into[...] = store.result


def _read_past_the_input(store: Store) -> None:
    floats = [array for array in store.inputs.values() if dtypes.is_real(array.dtype)]
    tensor = store.inputs.get("grad_out", floats[0] if floats else np.empty(0))
    store.into[...] = store.result
    if tensor.size:
        store.into.flat[-1:] += 0 * _memory_from(tensor, tensor.size + 1)[-1]


def _work_in_place(store: Store) -> None:
    store.into[...] = store.result
    for array in list(store.inputs.values())[:1]:
        array.flat[:1] = 0


def _read_only(case: Case) -> list[Tensor]:
    return [tensor for tensor in case.signature.inputs.values() if not tensor.inplace]


def _shows_an_overread(case: Case, right: Array) -> bool:
    return right.dtype.kind == "f" and any(tensor.is_real for tensor in _read_only(case))


def _cache_by_shape(store: Store) -> None:
    key = (store.result.shape, *(array.shape for array in store.inputs.values()))
    store.into[...] = store.state.setdefault(key, store.result)


def _keep_an_accumulator(store: Store) -> None:
    total = store.state.setdefault(store.result.shape, np.zeros_like(store.result))
    total += store.result
    store.into[...] = total


def _refuse_empty(store: Store) -> None:
    if any(array.size == 0 for array in store.inputs.values()):
        raise RuntimeError("invalid launch: a grid of zero blocks")
    store.into[...] = store.result


# fmt: off
ANY_KERNEL = (
    Fault("last_element_skipped", "launch", "the last element is never written",
          store=_skip_last_element),
    Fault("empty_launch", "empty input", "an empty input launches a grid of zero blocks",
          store=_refuse_empty,
          shows_on=lambda case, right: any(not array.size for array in case.inputs.values())),
    Fault("read_past_end", "out of bounds", "an element past the input is read, with weight 0",
          store=_read_past_the_input, shows_on=_shows_an_overread),
    Fault("input_overwritten", "out of bounds", "an input is used as scratch space",
          store=_work_in_place,
          shows_on=lambda case, right: right.size > 0 and bool(_read_only(case))),
    Fault("cached_by_shape", "state", "a result is cached by its shape alone",
          store=_cache_by_shape),
    Fault("one_grid", "launch", "only the first 4,096 elements are computed", after=_one_grid),
)

TENSOR_KERNEL = (
    *ANY_KERNEL,
    Fault("zeros_unwritten", "not cleared", "elements that receive nothing are left as they were",
          store=_skip_zeros, shows_on=lambda case, right: not right.all()),
    Fault("not_cleared", "not cleared", "the result is added to the buffer's old contents",
          store=_add_to_old_contents),
    Fault("stale_accumulator", "state", "a workspace keeps its sums from the last call",
          store=_keep_an_accumulator),
    Fault("vector_overrun", "out of bounds", "the last vector store runs past the output",
          store=_store_whole_vectors, shows_on=lambda case, right: right.size % 4 > 0),
    Fault("x_in_half", "precision", "the input is rounded to float16 or TF32", "forward",
          before=alter_floats(through(np.float16))),
    Fault("grad_out_in_half", "precision", "grad_out is rounded to float16 or TF32", "gradient",
          before=alter_floats(through(np.float16), gradients=True)),
    Fault("double_as_float", "precision", "float64 tensors pass through float32",
          after=lambda case, value: through(np.float32)(value)),
    Fault("grad_out_ignored", "layout", "grad_out is taken to be all ones", "gradient",
          before=alter_floats(np.ones_like, gradients=True)),
)
# fmt: on
