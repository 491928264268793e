"""Indices out of range and wild coordinates, which may give any result but must do no harm."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from roicheck.checks.inputs.attempt import call_of, impatient, run
from roicheck.checks.out_of_bounds import read_outside
from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Array, limits
from roicheck.core.implementation import Call, Malformed, Outcome, Raised
from roicheck.errors import InputError, Skip

_MOST_INDEX = 2**31 - 1
# A kernel may size a table by its largest index. For these, it is small or refused at once.
_FAR, _PAST_32_BITS = 2**24 + 1, 2**48 + 1


def invalid(trial: Trial) -> Iterator[str]:
    """Try invalid inputs. Only a crash, a hang or an out-of-bounds access fails."""
    given = ""
    for name, what, array in _invalid_inputs(trial):
        ordinary = f"valid input, after {given}" if given else "valid input"
        given, valid = f"{what} in {name}", trial.case.inputs[name].astype(array.dtype)
        try:
            call = impatient(trial, call_of(trial, overrides={name: valid}), ordinary)
            call = replace(call, overrides={name: array}, is_valid=False)
            problem = _out_of_bounds_access(trial, given, call)
        except (Raised, Skip, Malformed):
            problem = ""
        yield problem and f"with {given}, {problem}"


def _out_of_bounds_access(trial: Trial, given: str, call: Call) -> str:
    corruption: list[str] = []

    def watched(call: Call) -> Outcome:
        outcome = run(trial, given, call)
        corruption.extend(outcome.corruption)
        return outcome

    outside = read_outside(call, watched)
    return next(iter(corruption), f"it reads outside {' and '.join(outside)}" if outside else "")


def _invalid_inputs(trial: Trial) -> Iterator[tuple[str, str, Array]]:
    """The invalid inputs, with near misses first, since a guard band says more than a crash."""
    declared = trial.target.signature.inputs
    arrays = {name: trial.case.inputs[name] for name in declared if trial.case.inputs[name].size}
    for name, array in arrays.items():
        if not declared[name].is_index:
            continue
        indices = [_first_invalid(trial, name), -1, _FAR]
        if array.itemsize == 8 or trial.impl.capabilities.accepts.get("int64"):
            indices.append(_PAST_32_BITS)
        for index in indices:
            changed = array.astype(np.int64 if index > _MOST_INDEX else array.dtype)
            # Set both ends, so that one access leaves the tensor and not just its plane.
            changed.flat[[0, -1]] = index
            yield name, f"the index {index}", changed
    for name, array in arrays.items():
        tensor = declared[name]
        if tensor.dtype == "coordinate" or (tensor.is_real and not tensor.grad):
            yield from ((name, *pair) for pair in _wild_coordinates(array))


def _wild_coordinates(array: Array) -> Iterator[tuple[str, Array]]:
    huge = min(3e38, float(limits(array.dtype).max))
    width = array.shape[-1] if array.ndim else 1
    # A row may hold the two ends of an extent, so its halves also get different values.
    is_far = np.arange(width) >= width // 2
    rows = {
        "NaN": np.full(width, np.nan),
        "NaN beside finite numbers": np.where(is_far, np.nan, 1),
        f"{huge:g}": np.full(width, huge),
        f"{-huge:g} and {huge:g}": np.where(is_far, huge, -huge),
        "inf": np.where(is_far, np.inf, 1),
    }
    for what, row in rows.items():
        changed = array.copy()
        changed.reshape(-1, width)[[0, -1]] = row
        yield what, changed


def _first_invalid(trial: Trial, name: str) -> int:
    """The least index that is too large, as far as the operator tells."""
    signature, case = trial.target.op.signature, trial.case
    array = case.inputs[name]
    if (declared := signature.inputs[name].values) and not callable(declared):
        return int(np.ceil(declared[1]))

    def is_invalid(index: int) -> bool:
        with suppress(InputError):
            signature.complete(case.attrs, case.inputs | {name: np.full_like(array, index)})
            return False
        return True

    if is_invalid(_MOST_INDEX):
        return bisect_left(range(_MOST_INDEX), True, int(array.max()), key=is_invalid)
    sizes = signature.measure(case.attrs, case.inputs).values()
    return min((size for size in sizes if size > array.max()), default=int(array.max()) + 1)
