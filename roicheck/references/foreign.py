"""Another implementation as the reference, as `--reference` gives it."""

from functools import partial

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.expected import Answer, Expected
from roicheck.core.implementation import Call, Crash, Implementation, Malformed
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.errors import InputError, Skip
from roicheck.references.compare import compare
from roicheck.references.perturbation import disturbed, lowered

# The roundings allowed to each term where two implementations both round and neither is known.
_UNKNOWN_ROUNDINGS = 32


class Foreign(Reference):
    """Another implementation as the reference.

    The operator's own reference has better bounds, so it is used on each case where the two agree.
    """

    def __init__(self, impl: Implementation, own: Reference) -> None:
        super().__init__(own.conventions)
        self.impl, self.own = impl, own
        self.stages, self.remark = own.stages, own.remark
        self.has_proven_gradient = own.has_proven_gradient
        self.has_quantised_integers = own.has_quantised_integers

    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        ours = self.own.answer(target, case, convention, None, runs)
        outputs = self.outputs(target, case, convention)
        if not any(compare(outputs, name, ours[name]).failed for name in outputs):
            return self.own.answer(target, case, convention, precision, runs) if precision else ours
        theirs = {name: _as_expected(array) for name, array in outputs.items()}
        error = _UNKNOWN_ROUNDINGS * float(np.finfo(case.working).eps)
        is_exact = not any(expected.freedom for expected in ours.values())
        compute = partial(self.outputs, target, convention=convention)
        with np.errstate(all="ignore"):
            theirs = disturbed(theirs, compute, target, case, error, is_exact)
        return lowered(theirs, compute, target, case, precision)

    def outputs(self, target: Target, case: Case, convention: str) -> Arrays:
        name = self.impl.capabilities.name
        try:
            return self.impl.call(Call(target, case, convention)).outputs
        except Skip as reason:
            raise Skip(f"the reference {name} skips it: {reason}") from None
        except (Crash, Malformed) as problem:
            raise InputError(f"the reference {name} failed on {case.id}:", str(problem)) from None


def _as_expected(array: Array) -> Expected:
    """Make an expectation of another implementation's output, with room for its final rounding."""
    if not dtypes.is_real(array.dtype):
        return Expected(array)
    value = array.astype(np.float64)
    return Expected(value).widened(dtypes.final_rounding(np.abs(value), array.dtype))
