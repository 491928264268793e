"""Advising a lower precision, if the kernel would then pass on every case that it has failed."""

from collections.abc import Sequence
from contextlib import suppress
from typing import cast

import numpy as np

from roicheck.checks.diagnosis.evidence import Evidence
from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.implementation import Implementation
from roicheck.core.results import Result
from roicheck.core.tolerance import Tolerance
from roicheck.errors import InputError, Skip

_HEAVY_WORK = 2e8
_SMALL, _SINGLE = 0.05, 3e-5  # errors, relative to the largest value
_TYPES = {"tf32": "TF32 or float16", "bfloat16": "bfloat16"}


def advised(failures: Sequence[Result]) -> str:
    """The finest precision that would explain all these failures, or ""."""
    wrong = [r.evidence for r in failures if r.evidence and r.evidence.output]
    if len(wrong) < len(failures) or any(evidence.work > _HEAVY_WORK for evidence in wrong):
        return ""
    if 2 * sum(map(_may_be_rounding, wrong)) <= len(wrong):
        return ""
    if in_float32(failures):
        return ""
    wrong.sort(key=lambda evidence: evidence.work)
    return next((name for name in _TYPES if all(_passes(each, name) for each in wrong)), "")


def in_float32(failures: Sequence[Result]) -> list[str]:
    """A guess, if all of the failures are in float64 and have errors of float32's size."""
    wrong = [r.evidence for r in failures if r.evidence and r.evidence.output]
    is_wide = all(evidence.found.got.dtype == np.float64 for evidence in wrong)
    fits = all(_is_small(evidence, _SINGLE) for evidence in wrong)
    guess = "the errors are of float32's size, as if a constant, a sum or an input were a float32"
    return [guess] if len(wrong) == len(failures) and is_wide and fits else []


def from_on(precision: str) -> list[str]:
    """A precision and the coarser ones."""
    names = list(_TYPES)
    return names[names.index(precision) :]


def advice(precision: str) -> str:
    return (
        f"{_TYPES[precision]} arithmetic would explain errors of this size; "
        f"if the kernel uses it on purpose, pass --precision {precision}"
    )


def _may_be_rounding(evidence: Evidence) -> bool:
    """True if the errors are small. A bound as large as the values would explain anything."""
    is_real = dtypes.is_real(evidence.found.got.dtype)
    return is_real and evidence.may_be_rounding and _is_small(evidence, _SMALL)


def _is_small(evidence: Evidence, share: float) -> bool:
    compared = evidence.comparisons.values()
    return all(c.max_error <= share * np.abs(c.value).max(initial=0) for c in compared)


def _passes(evidence: Evidence, precision: str) -> bool:
    target, no_kernel = evidence.target, cast(Implementation, None)
    about = target, evidence.case, evidence.convention, target.op.reference
    trial = Trial(no_kernel, *about, tolerance=Tolerance(precision))
    with suppress(InputError, Skip):
        found = trial.compare({name: each.got for name, each in evidence.comparisons.items()})
        return not any(each.failed for each in found.values())
    return False
