"""The checks of input variants: views, dtypes, sizes, inf and NaN, and invalid input."""

from collections.abc import Callable, Iterable
from functools import partial

from roicheck.checks.inputs import forms, sizes
from roicheck.checks.inputs.attempt import Attempt, Declined, TooSlow
from roicheck.checks.inputs.invalid import invalid
from roicheck.checks.inputs.non_finite import non_finite
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Crash, Malformed, Raised, Timeout, Violation
from roicheck.core.results import Check
from roicheck.core.variants import VARIANTS
from roicheck.errors import Refused, Skip, detailed

# Each function tries its variant in several ways, and yields the end of each.
_ATTEMPTS: dict[str, Callable[[Trial], Iterable[Attempt]]] = {
    "strided": forms.strided,
    "unaligned": forms.unaligned,
    "int64": forms.int64,
    "float64": partial(forms.in_type, "float64"),
    "float16": partial(forms.in_type, "float16"),
    "bfloat16": partial(forms.in_type, "bfloat16"),
    "many": sizes.many,
    "huge": sizes.huge,
    "nonfinite": non_finite,
    "invalid": invalid,
}


def check(variant: str, trial: Trial, may_raise: bool = False) -> Check | None:
    """Try one input variant. Return None if the variant does not apply to the operator.

    With `may_raise`, an exception that did no harm is a refusal of the input, and not a failure.
    """
    verdict = partial(Check, variant, trial.output)
    if not trial.impl.capabilities.is_live:
        return verdict("skip", message="an export holds only the cases as they are")
    if any(found.failed for found in trial.comparisons.values()):
        return verdict("skip", message="the values are wrong for ordinary input too")
    checks = []
    try:
        for attempt in _ATTEMPTS[variant](trial):
            checks.append(_judged(variant, trial, attempt, may_raise))
            if checks[-1].status == "fail":
                break
    except (Skip, Refused, Malformed, Crash) as error:
        checks.append(_judged(variant, trial, error, may_raise))
    return min(checks, key=lambda each: ("fail", "skip", "pass").index(each.status), default=None)


def _judged(variant: str, trial: Trial, attempt: Attempt, may_raise: bool) -> Check:
    verdict = partial(Check, variant, trial.output)
    given = " ".join(getattr(attempt, "__notes__", [VARIANTS[variant]]))
    match attempt:
        case "":
            return verdict("pass")
        case str():
            return verdict("fail", message=attempt, code="wrong_values")
        case TooSlow():
            return verdict("skip", message=str(attempt), code="too_slow")
        case Declined():
            return verdict("skip", message=str(attempt), code="refused")
        case Skip() | Refused():
            return verdict("skip", message=str(attempt))
        case Raised() if may_raise:
            error = str(attempt).strip().splitlines()[-1]
            return verdict("skip", message=f"it refuses {given}: {error}", code="refused")
        case Malformed():
            return verdict("fail", message=f"given {given}, {attempt}", code="malformed")
        case Violation():
            return verdict("fail", message=f"given {given}, {attempt}", code="violation")
        case Timeout():
            how = "hangs"
        case Raised():
            how = "raises an error"
        case _:
            how = "crashes"
    message = detailed(f"it {how} on {given}", str(attempt) or "it gave no reason")
    return verdict("fail", message=message, code="crash")
