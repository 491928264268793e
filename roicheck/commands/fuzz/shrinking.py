"""Cutting a failing case down for as long as it keeps failing.

This works on the arrays themselves, since a case from a user's fixture has to shrink too.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import numpy as np

from roicheck.core.implementation import digest
from roicheck.core.model import Case
from roicheck.core.tensors import Tensor
from roicheck.core.validation import revalidate
from roicheck.errors import InputError

_TRY_EACH_BELOW = 13


def shrink(case: Case, still_fails: Callable[[Case], bool], seconds: float) -> Case:
    deadline, seen = time.monotonic() + seconds, {digest(case.inputs, case.attrs)}

    def first_failing(candidates: Iterator[Case]) -> Case | None:
        for candidate in candidates:
            if time.monotonic() > deadline:
                break
            # A cut can leave a case invalid, by the operator's rules or for its reference.
            with suppress(InputError):
                candidate = revalidate(candidate)
                if (key := digest(candidate.inputs, candidate.attrs)) not in seen:
                    seen.add(key)
                    if still_fails(candidate):
                        return candidate
        return None

    while simpler := first_failing(_smaller(case)) or first_failing(_plainer(case)):
        case = simpler
    return case


def _smaller(case: Case) -> Iterator[Case]:
    """Yield smaller cases, with large cuts of every dimension before small cuts of any."""
    sizes = {name: size for name, size in case.op.samples.sizes(case).items() if size > 1}
    for parts in (_halves, _singles, _trims):
        for dimension, size in sizes.items():
            for part in parts(size):
                with suppress(InputError):
                    yield case.op.samples.keep(case, dimension, part)


def _halves(size: int) -> list[range]:
    return [range(1), range(size // 2), range(size // 2, size)]


def _singles(size: int) -> list[range]:
    return [range(at, at + 1) for at in range(size if size < _TRY_EACH_BELOW else 0)]


def _trims(size: int) -> list[range]:
    steps = [size >> shift for shift in range(2, size.bit_length() - 1)] + [1]
    return [part for step in steps for part in (range(size - step), range(step, size))]


def _plainer(case: Case) -> Iterator[Case]:
    yield from case.op.samples.simplifications(case)
    for attribute in case.signature.attributes:
        if attribute.default not in (None, case.attrs[attribute.name]):
            yield case.with_attrs(**{attribute.name: attribute.default})
    for name in sorted(name for name in case.inputs if _is_free(case.signature.tensors[name])):
        array = case.inputs[name]
        counting = (np.arange(array.size).reshape(array.shape) % 99 + 1).astype(array.dtype)
        if not np.array_equal(np.abs(array), counting):
            for values in (counting, -counting, np.round(array)):
                yield case.with_inputs(**{name: values})


def _is_free(tensor: Tensor) -> bool:
    """True if any number is a valid element of the tensor."""
    return tensor.dtype == "float" and tensor.values is None
