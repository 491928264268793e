"""Known faults: small variations on the reference, used by `selftest` and by diagnosis."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import as_strided

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Arrays, Case, Target


@dataclass
class Store:
    """A kernel's last step: a right result, and the memory that it can reach."""

    result: Array
    into: Array
    inputs: Arrays
    state: dict[Any, Array]  # kept between calls


@dataclass(frozen=True)
class Fault:
    """A wrong kernel: other rules, altered inputs, an altered output, or a careless store."""

    name: str
    kind: str
    summary: str
    only: Literal["forward", "gradient"] | None = None
    rules: Mapping[str, Any] = field(default_factory=dict)
    before: Callable[[Case], Case] | None = None
    after: Callable[[Case, Array], Array] | None = None
    output: str | None = None  # the one that `after` alters, if not the first
    store: Callable[[Store], None] | None = None
    spans_planes: bool = False  # whether its rules make one plane depend on another

    def answer(self, target: Target, case: Case, rules: Any, full: bool = True) -> Answer:
        with np.errstate(all="ignore"):
            seen = self.before(case) if self.before else case
            answer = target.answer(seen, replace(rules, **self.rules), full)
            if not self.after:
                return answer
            name = self.output or next(iter(answer))
            bound = answer[name].bound
            if bound is not None:
                # The bound has to follow its element wherever the fault moves or scales it.
                bound = np.fmax(bound, np.abs(self.after(case, bound)))
            return answer | {name: Expected(self.after(case, answer[name].value), bound)}


def faults_of(target: Target) -> list[Fault]:
    direction = "gradient" if target.gradient else "forward"
    return [fault for fault in target.op.faults if fault.only in (None, direction)]


def alter(name: str, change: Callable[[Array], Array]) -> Callable[[Case], Case]:
    return lambda case: case.with_inputs(**{name: change(case.inputs[name])})


def through(dtype: type) -> Callable[[Array], Array]:
    return lambda array: dtypes.cast(array, np.dtype(dtype)).astype(array.dtype)


def read_as_channels_last(tensor: Array) -> Array:
    images, channels, *space = tensor.shape
    return np.moveaxis(tensor.reshape(images, *space, channels), -1, 1)


def zero_from(axis: int, first: Callable[[int], int]) -> Callable[[Case, Array], Array]:
    """A loop over one axis that stops early."""

    def cut(case: Case, value: Array) -> Array:
        value = value.copy()
        np.moveaxis(value, axis, 0)[first(value.shape[axis]) :] = 0
        return value

    return cut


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
    tensor = store.inputs.get("grad_out", next(iter(store.inputs.values())))
    store.into[...] = store.result
    if tensor.size:
        store.into.flat[-1:] += 0 * _memory_from(tensor, tensor.size + 1)[-1]


def _work_in_place(store: Store) -> None:
    store.into[...] = store.result
    next(iter(store.inputs.values())).flat[:1] = 0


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
          store=_refuse_empty),
    Fault("read_past_end", "out of bounds", "an element past the input is read, with weight 0",
          store=_read_past_the_input),
    Fault("input_overwritten", "out of bounds", "an input is used as scratch space",
          store=_work_in_place),
    Fault("cached_by_shape", "state", "a result is cached by its shape alone",
          store=_cache_by_shape),
    Fault("one_grid", "launch", "only the first 4,096 elements are computed", after=_one_grid),
)

TENSOR_KERNEL = (
    *ANY_KERNEL,
    Fault("zeros_unwritten", "not cleared", "elements that receive nothing are left as they were",
          store=_skip_zeros),
    Fault("not_cleared", "not cleared", "the result is added to the buffer's old contents",
          store=_add_to_old_contents),
    Fault("stale_accumulator", "state", "a workspace keeps its sums from the last call",
          store=_keep_an_accumulator),
    Fault("vector_overrun", "out of bounds", "the last vector store runs past the output",
          store=_store_whole_vectors),
    Fault("x_in_half", "precision", "x is rounded to float16 or TF32", "forward",
          before=alter("x", through(np.float16))),
    Fault("grad_out_in_half", "precision", "grad_out is rounded to float16 or TF32", "gradient",
          before=alter("grad_out", through(np.float16))),
    Fault("double_as_float", "precision", "float64 tensors pass through float32",
          after=lambda case, value: through(np.float32)(value)),
    Fault("grad_out_ignored", "layout", "grad_out is taken to be all ones", "gradient",
          before=alter("grad_out", np.ones_like)),
)

NCHW_KERNEL = (
    *TENSOR_KERNEL,
    Fault("x_as_nhwc", "layout", "x is read as if it were NHWC", "forward",
          before=alter("x", read_as_channels_last)),
    Fault("grad_out_as_nhwc", "layout", "grad_out is read as if it were NHWC", "gradient",
          before=alter("grad_out", read_as_channels_last)),
    Fault("written_as_nhwc", "layout", "the output is written in NHWC order",
          after=lambda case, value: np.moveaxis(value, 1, -1).reshape(value.shape)),
    Fault("grad_out_transposed", "layout", "grad_out's last two axes are swapped", "gradient",
          before=alter("grad_out", lambda g: g.swapaxes(-1, -2).reshape(g.shape))),
    Fault("vector_tail_4", "vector tail", "channels after the last full group of 4 are dropped",
          after=zero_from(1, lambda size: size // 4 * 4 or size)),
    Fault("vector_tail_16", "vector tail", "channels after the last full group of 16 are dropped",
          after=zero_from(1, lambda size: size // 16 * 16 or size)),
    Fault("channels_capped", "capped loop", "at most 1,024 channels are computed",
          after=zero_from(1, lambda size: 1024)),
)
# fmt: on
