"""What a kernel is held to: the reference or another implementation, as loosely as was asked."""

from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from roicheck.checks.compare import compare
from roicheck.checks.perturbation import disturbed
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Arrays, Case, Target
from roicheck.core.stages import FEW
from roicheck.core.tolerance import PRECISIONS, Tolerance
from roicheck.errors import InputError, Skip
from roicheck.impls.base import Call, Crash, Implementation, Malformed

# The roundings allowed to each term: of a 16-bit type, and of the working type where two
# implementations both round and neither is known.
_LOW_ROUNDINGS, _UNKNOWN_ROUNDINGS = 4, 32


@dataclass(frozen=True)
class Oracle:
    tolerance: Tolerance = field(default_factory=Tolerance)
    other: Implementation | None = None  # in place of the operator's own reference

    def answer(self, target: Target, case: Case, convention: str, runs: int = FEW) -> Answer:
        """`runs` is how many to spend on a bound that is estimated."""
        precision, rules = self.tolerance.precision, target.rules(convention)
        if target.op.is_estimated:
            rules = replace(rules, precision=precision, runs=runs)
        answer = target.answer(case, rules)
        compute = partial(self.outputs, target, convention=convention)
        low = partial(disturbed, compute=compute, target=target, case=case, exact_geometry=False)
        with np.errstate(all="ignore"):
            theirs = self.other and self._theirs(target, case, convention, answer)
            answer = theirs or answer
            if precision and (theirs or not target.op.is_estimated):
                error = _LOW_ROUNDINGS * PRECISIONS[precision]
                answer = low(answer, error=error, rounded=partial(_rounded, precision))
        return {name: self._widened(target, name, expected) for name, expected in answer.items()}

    def outputs(self, target: Target, case: Case, convention: str) -> Arrays:
        """Right ones, in the types that a kernel would return."""
        if not self.other:
            return target.compute(case, convention)
        name = self.other.profile.name
        try:
            return self.other.call(Call(target, case, convention)).outputs
        except Skip as reason:
            raise Skip(f"the reference {name} skips it: {reason}") from None
        except (Crash, Malformed) as problem:
            raise InputError(f"the reference {name} failed on {case.id}:", str(problem)) from None

    def _theirs(self, target: Target, case: Case, convention: str, ours: Answer) -> Answer | None:
        """None where ours allows the other implementation's outputs, since ours knows more."""
        outputs = self.outputs(target, case, convention)
        if not any(compare(outputs, name, ours[name]).failed for name in outputs):
            return None
        theirs = {name: _as_expected(array) for name, array in outputs.items()}
        error = _UNKNOWN_ROUNDINGS * float(np.finfo(case.working).eps)
        is_exact = not any(expected.freedom for expected in ours.values())
        compute = partial(self.outputs, target, convention=convention)
        return disturbed(theirs, compute, target, case, error, is_exact)

    def _widened(self, target: Target, name: str, expected: Expected) -> Expected:
        """Not the built-in operators' integers, which are indices and counts."""
        tensor, (_, atol, rtol) = target.op.tensors[name], vars(self.tolerance).values()
        counts = tensor.dtype == "bool" or not (tensor.is_real or target.op.is_estimated)
        if counts or not (atol or rtol):
            return expected
        size = np.nan_to_num(np.abs(expected.value.astype(np.float64)), posinf=0)
        return expected.widened(atol + rtol * size)


def _as_expected(array: Array) -> Expected:
    """Another implementation's output, which has been rounded to its type."""
    if not dtypes.is_real(array.dtype):
        return Expected(array)
    value = array.astype(np.float64)
    return Expected(value).widened(dtypes.final_rounding(np.abs(value), array.dtype))


def _rounded(precision: str, array: Array) -> Array:
    """Only float16 has a narrower range than float32."""
    if precision != "float16":
        fraction, exponent = np.frexp(array)
        step = PRECISIONS[precision] / 2
        return np.ldexp(np.round(fraction / step) * step, exponent)
    if (np.isinf(rounded := array.astype(np.float16)) & np.isfinite(array)).any():
        raise Skip("its values overflow float16, the precision that was asked for")
    return rounded
