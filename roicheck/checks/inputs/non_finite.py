"""inf and NaN in the features, which may reach only the outputs that depend on them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from roicheck.checks.inputs.attempt import call_of, impatient, run, wrong_values
from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Array, Arrays
from roicheck.errors import Skip
from roicheck.references.non_finite import reach


def non_finite(trial: Trial) -> Iterator[str]:
    op, case = trial.target.op, trial.case
    signature = op.signature
    leading = signature.leading_input
    features = signature.inputs[leading]
    if features.dtype != "float" or features.values or not features.grad:
        return
    if not trial.has_own_reference:
        raise Skip("it is not known what the outputs of --reference depend on")
    if any(expected.order for expected in trial.answer.values()):
        raise Skip("its outputs may come in any order, so it is not known which depend on what")
    names = [leading]
    if trial.target.gradient and op.reference.dependence(case, leading) == "linear":
        names += signature.output_gradients
    if not all(case.inputs[name].size for name in names):
        return
    call = impatient(trial, call_of(trial))
    for what, spoil in _SPOILERS.items():
        overrides = {name: case.inputs[name].copy() for name in names}
        for name, array in overrides.items():
            spoil(array if signature.tensors[name].layout else array[None, None])
        given = f"{what} of {' and '.join(names)}"
        outcome = run(trial, given, replace(call, case=case.with_inputs(**overrides)))
        problem = "; ".join(outcome.corruption) or _spread(trial, overrides, outcome.outputs)
        yield problem and f"with {given}, {problem}"


def _first_elements(planes: Array) -> None:
    """Put inf first in each plane, where kernels point the reads that they multiply by 0."""
    planes[(slice(None),) * 2 + (0,) * (planes.ndim - 2)] = np.inf


def _last_element(planes: Array) -> None:
    planes[*[-1] * planes.ndim] = np.nan


def _first_channel(planes: Array) -> None:
    """Fill the first channel with -inf, or the first row if the tensor has no channels."""
    (planes[0, 0, :1] if planes.shape[:2] == (1, 1) else planes[:, 0])[...] = -np.inf


_SPOILERS = {
    "inf at the start of each plane": _first_elements,
    "NaN in the last element": _last_element,
    "-inf all over the first plane": _first_channel,
}


def _spread(trial: Trial, overrides: Arrays, outputs: Arrays) -> str:
    rules, spoiled = trial.target.rules(trial.convention), trial.case.with_inputs(**overrides)
    reaches = reach(trial.target, spoiled, trial.case, trial.answer, rules)
    usual = trial.first.outputs
    may = {name: reaches[name].may for name in outputs}
    if trial.target.op.file:
        # A huge number can saturate where inf does not, as in a softmax over one element.
        own = (other := trial.on(spoiled)).right_outputs()
        may = {name: np.array(may[name] | ~np.isfinite(own[name])) for name in outputs}
        for name in (name for name in outputs if own[name].dtype.kind in "iu"):
            if tied := other.answer[name].freedom:
                may[name].flat[tied.elements] = True
    rest = {name: np.where(may[name], usual[name], outputs[name]) for name in outputs}
    if wrong := wrong_values(trial, rest):
        return f"it spoils outputs that do not depend on that: {wrong}"
    for name, (_, must, value) in reaches.items():
        if (lost := must & np.isfinite(outputs[name])).any():
            at = tuple(map(int, np.unravel_index(lost.argmax(), lost.shape)))
            return (
                f"{lost.sum():,} output(s) that depend on it are finite: "
                f"{trial.name_of(name, at)} is {float(outputs[name][at]):.9g}, not {value[at]:g}"
            )
    return ""
