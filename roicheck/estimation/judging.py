"""Holding a kernel's arrays to an estimate, and putting the outcome into words."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from roicheck.checks.compare import Comparison, compare
from roicheck.checks.diagnosis import patterns
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.core.results import Check
from roicheck.core.stages import FEW
from roicheck.core.tolerance import PRECISIONS, Tolerance
from roicheck.errors import InputError
from roicheck.estimation.estimator import settle

# Called with the keywords `precision` and `runs`.
Estimate = Callable[..., list[Expected]]

_NEARLY_ALL = 0.9


def judge(
    got: Mapping[str, Array], estimate: Estimate, tolerance: Tolerance
) -> tuple[list[Check], list[str]]:
    """A check for each array, and the diagnosis if any fails."""

    def compared(answer: list[Expected]) -> Iterator[Comparison]:
        for (name, array), expected in zip(got.items(), answer, strict=True):
            if expected.value.shape != array.shape:
                raise InputError(f"the reference gives {name} another shape when run in float64")
            yield _compare(array, expected, tolerance)

    def worst(answer: list[Expected]) -> float:
        return max((found.error_over_bound for found in compared(answer)), default=0)

    answer = settle(lambda runs: estimate(precision=tolerance.precision, runs=runs), worst)
    checks, diagnosis, may_be_rounding = [], [], False
    for name, expected, found in zip(got, answer, compared(answer), strict=True):
        checks.append(_record(name, got[name].ndim, expected, found))
        if found.failed:
            axes = tuple(f"dim-{axis} index" for axis in range(found.got.ndim))
            with np.errstate(all="ignore"):
                seen = [*patterns.places(found, axes), *_value_patterns(found)]
            diagnosis += [f"{name}: {checks[-1].message}", *(f"  {line}" for line in seen)]
            with np.errstate(all="ignore"):
                pattern = patterns.values(found) if dtypes.is_real(found.got.dtype) else None
            may_be_rounding |= not pattern or pattern.may_be_rounding
    del answer

    def passes(precision: str) -> bool:
        found = compared(estimate(precision=precision, runs=FEW))
        return not any(each.failed or _drowned(each) for each in found)

    if may_be_rounding and (precision := _explaining(passes, got, tolerance.precision)):
        diagnosis.append(
            f"{precision} arithmetic, or a coarser one, would explain errors of this size. "
            f'If the kernel uses it on purpose, pass precision="{precision}"'
        )
    return checks, diagnosis


def _compare(got: Array, expected: Expected, tolerance: Tolerance) -> Comparison:
    got, value = np.atleast_1d(got, expected.value)
    bound = None if expected.bound is None else np.atleast_1d(expected.bound)
    if tolerance.atol or tolerance.rtol:
        size = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0)
        bound = tolerance.atol + tolerance.rtol * size + (0 if bound is None else bound)
        got = got if dtypes.is_real(got.dtype) else got.astype(np.float64)
    return compare({"": got}, "", replace(expected, value=value, bound=bound))


def _explaining(
    passes: Callable[[str], bool], got: Mapping[str, Array], given: str | None
) -> str | None:
    """The finest precision, coarser than the one given, under which the kernel passes."""
    names = list(PRECISIONS)
    coarser = names[names.index(given) + 1 :] if given else names
    own = [name for name in coarser if any(array.dtype.name == name for array in got.values())]
    return next(filter(passes, own or coarser), None)


def _value_patterns(found: Comparison) -> Iterator[str]:
    if dtypes.is_real(found.got.dtype) and (pattern := patterns.values(found)):
        yield pattern.words


def _record(name: str, rank: int, expected: Expected, found: Comparison) -> Check:
    ambiguous = expected.freedom.count if expected.freedom else 0
    message = (
        _mismatch(name, rank, expected, found) if found.failed else _weakness(found, ambiguous)
    )
    check = found.as_check("reference", name, ambiguous, message)
    return replace(check, worst_index=None if found.worst is None else found.worst[:rank])


def _mismatch(name: str, rank: int, expected: Expected, found: Comparison) -> str:
    assert found.worst is not None
    at, freedom = found.worst, expected.freedom
    got, right = found.shown(at)
    bound = 0 if found.bound is None else found.bound[at]
    is_free = freedom and np.ravel_multi_index(at, found.got.shape) in freedom.elements
    return (
        f"{found.wrong.sum():,} of {found.wrong.size:,} wrong. "
        f"Worst is {name}{list(at) if rank else ''}: "
        f"got {got}, expected {right}"
        + (f" ± {bound:.2g} (estimated)" if bound else " exactly")
        + (", or another legal value" if is_free else "")
    )


def _weakness(found: Comparison, ambiguous: int) -> str:
    """Why a pass says little, if it does."""
    if not found.value.size:
        return "it is empty, so no value could be wrong"
    if not np.isfinite(found.value).any():
        return "the reference has no finite value"
    if not found.value.any():
        return "the reference is all zero, so clearing it is enough"
    if ambiguous > _NEARLY_ALL * found.value.size:
        return "nearly every element has more than one right value"
    return "the bound is larger than most of the values" if _drowned(found) else ""


def _drowned(found: Comparison) -> bool:
    """Whether zeros would pass for most of the output, with each element weighed by its size."""
    if found.bound is None:
        return False
    size = np.nan_to_num(np.abs(found.value), posinf=0)
    return bool(size.sum(where=size <= found.bound) > size.sum() / 2)
