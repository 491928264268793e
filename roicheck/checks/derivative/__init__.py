"""The finite-difference check: is the gradient the derivative of the kernel's own forward?"""

from collections.abc import Callable

import numpy as np

from roicheck.checks.derivative import linear, maximum, smooth
from roicheck.checks.derivative.forward import Forward, Primal
from roicheck.checks.trial import Trial
from roicheck.core.reference import Dependence
from roicheck.core.results import Check
from roicheck.errors import Skip

_METHODS: dict[Dependence, Callable[[Forward], Check]] = {
    "linear": linear.check,
    "maximum": maximum.check,
    "smooth": smooth.check,
}


def finite_difference(trial: Trial) -> list[Check]:
    if not trial.target.gradient:
        return []
    _ = trial.first
    primal, gradients = Primal(), trial.target.signature.input_gradients
    return [_with_respect_to(trial, input, output, primal) for output, input in gradients.items()]


def _with_respect_to(trial: Trial, input: str, output: str, primal: Primal) -> Check:
    method = _METHODS[trial.target.op.reference.dependence(trial.case, input)]
    try:
        if not trial.case.inputs[input].size:
            raise Skip(f"{input} is empty")
        if method is not linear.check and not np.isfinite(trial.case.inputs[input]).all():
            raise Skip(f"{input} holds inf or NaN")
        with np.errstate(all="ignore"):
            return method(Forward(trial, input, output, primal))
    except Skip as reason:
        return Check("finite_difference", output, "skip", message=str(reason))
