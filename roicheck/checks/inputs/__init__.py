"""The checks of input variants: views, dtypes, sizes, inf and NaN, and invalid input."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from roicheck.checks.inputs import forms, sizes
from roicheck.checks.inputs.invalid import invalid
from roicheck.checks.inputs.non_finite import non_finite
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Crash, Malformed, Raised, Timeout, Violation
from roicheck.core.results import Check
from roicheck.core.variants import VARIANTS
from roicheck.errors import Refused, Skip

# Each function tries its variant in several ways, and yields for each what went wrong, or "".
_ATTEMPTS: dict[str, Callable[[Trial], Iterable[str]]] = {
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


class Finding(NamedTuple):
    check: Check
    stopped: bool = False  # whether the kernel crashed or hung


def check(variant: str, trial: Trial) -> Finding | None:
    """Try one input variant. Return None if the variant does not apply to the operator."""
    verdict = partial(Check, variant, trial.output)
    if not trial.impl.capabilities.is_live:
        return Finding(verdict("skip", message="an export holds only the cases as they are"))
    if any(found.failed for found in trial.comparisons.values()):
        return Finding(verdict("skip", message="the values are wrong for ordinary input too"))
    try:
        problem = None
        for problem in _ATTEMPTS[variant](trial):
            if problem:
                return Finding(verdict("fail", message=problem, code="wrong_values"))
        return None if problem is None else Finding(verdict("pass"))
    except (Skip, Refused) as reason:
        return Finding(verdict("skip", message=str(reason)))
    except Malformed as error:
        message = f"given {VARIANTS[variant]}, {error}"
        return Finding(verdict("fail", message=message, code="malformed"))
    except Crash as crash:
        given = " ".join(getattr(crash, "__notes__", [VARIANTS[variant]]))
        if isinstance(crash, Violation):
            return Finding(verdict("fail", message=f"given {given}, {crash}", code="violation"))
        how = {Timeout: "hangs", Raised: "raises an error"}.get(type(crash), "crashes")
        failed = verdict("fail", message=f"it {how} on {given}: {crash}", code="crash")
        return Finding(failed, stopped=not isinstance(crash, Raised))
