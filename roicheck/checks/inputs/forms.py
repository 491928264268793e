"""The input variants that keep the values: views, wider indices and other dtypes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from roicheck.checks.inputs.attempt import Attempt, Declined, call_of, problem_with, run
from roicheck.checks.trial import Trial
from roicheck.core import dtypes, views
from roicheck.core.dtypes import Shape
from roicheck.core.implementation import Call, Raised
from roicheck.core.model import Case
from roicheck.core.validation import cast_case, revalidate
from roicheck.errors import InputError, Skip, Unavailable, detailed

_STRIDES = "it ignores the strides of {}"


def strided(trial: Trial) -> Iterator[Attempt]:
    for form, view in views.STRIDED.items():
        yield from _attempts(
            trial, _STRIDES, form, trial.target.inputs, partial(_viewed, trial, view)
        )
    if not trial.target.gradient:
        return
    # out.sum().backward() passes a grad_out of one value, broadcast.
    names = list(trial.target.signature.output_gradients)
    gradients = {name: np.ones_like(trial.case.inputs[name]) for name in names}
    ones = trial.on(trial.case.with_inputs(**gradients))
    if not any(found.failed for found in ones.comparisons.values()):
        form = "one value broadcast with strides of 0"
        yield from _attempts(ones, _STRIDES, form, names, partial(_viewed, ones, views.broadcast))


def unaligned(trial: Trial) -> Iterator[Attempt]:
    names = (*trial.target.inputs, *trial.target.returned)
    fault, form = "it needs {} to be aligned", "an array that is one element off a 16-byte boundary"
    yield from _attempts(trial, fault, form, names, partial(_viewed, trial, views.unaligned))


def int64(trial: Trial) -> Iterator[Attempt]:
    def widened(names: Sequence[str]) -> Call:
        return call_of(trial, overrides={n: trial.case.inputs[n].astype(np.int64) for n in names})

    if names := [name for name, t in trial.target.signature.inputs.items() if t.dtype == "int"]:
        yield from _attempts(trial, "it misreads {}", "int64", names, widened)


def in_type(name: str, trial: Trial) -> Iterator[str]:
    yield from _cast(name, trial)
    op = trial.target.op
    has_boxes = any(tensor.dtype == "coordinate" for tensor in op.signature.inputs.values())
    is_of_boxes = has_boxes and not (op.file or op.signature.has_gradient)
    if is_of_boxes and name != "float64" and trial.impl.capabilities.takes_narrow_boxes:
        yield from _narrow_boxes(name, trial)


def _cast(name: str, trial: Trial) -> Iterator[str]:
    try:
        case = trial.impl.capabilities.as_received(cast_case(trial.case, dtypes.named(name)))
    except (InputError, Unavailable):
        return  # the case does not fit in the type, or nothing here can hold one
    if case.dtype == trial.case.dtype:
        return
    other = trial.on(_with_all_digits(case) if name == "float64" else case)
    outcome = run(other, f"{name} tensors", call_of(other))
    try:
        problem = problem_with(other, outcome)
    except InputError as error:
        raise Skip(f"the reference fails in {name}: {error}") from None
    yield detailed(f"it is wrong in {name} (see --dtype {name})", problem)


def _narrow_boxes(name: str, trial: Trial) -> Iterator[str]:
    """Give the kernel 16-bit boxes, as a detector under autocast does. It may refuse them."""
    floats = {k: a for k, a in trial.case.inputs.items() if dtypes.is_real(a.dtype)}
    try:
        dtype = dtypes.named(name)
        narrow = {key: dtypes.cast(array, dtype) for key, array in floats.items()}
        widened = {key: array.astype(np.float32) for key, array in narrow.items()}
        case = revalidate(trial.case.with_inputs(**widened))
    except (InputError, Unavailable):
        return  # the boxes do not fit in the type, or nothing here can hold one
    # A floating output may be rounded to the boxes' dtype.
    info, old = dtypes.limits(dtype), trial.tolerance
    atol, rtol = old.atol + float(info.smallest_subnormal), old.rtol + float(info.eps) / 2
    other = replace(trial.on(case), tolerance=replace(old, atol=atol, rtol=rtol))
    try:
        problem = problem_with(other, run(other, f"{name} boxes", call_of(other, overrides=narrow)))
    except Raised as error:
        raise Declined(f"it refuses {name} boxes: {str(error).strip().splitlines()[-1]}") from None
    yield detailed(f"it is wrong with {name} boxes (see NARROW_BOXES)", problem)


def _with_all_digits(case: Case) -> Case:
    """Perturb the values beyond float32's digits, to expose a kernel that rounds to float32."""
    tensors = case.signature.tensors
    free = [n for n in case.inputs if tensors[n].dtype == "float" and not tensors[n].values]
    return case.with_inputs(**{name: np.asarray(case.inputs[name] * (1 + 1e-8)) for name in free})


def _viewed(trial: Trial, view: Callable[[Shape], views.View], names: Sequence[str]) -> Call:
    return call_of(trial, views=dict.fromkeys(names, view))


def _attempts(
    trial: Trial,
    fault: str,
    form: str,
    names: Sequence[str],
    changing: Callable[[Sequence[str]], Call],
) -> Iterator[Attempt]:
    """Change each array alone, since a kernel may judge all by one, and then all at once.

    A kernel that refuses one array in this form may still misread another.
    """
    refusals: list[Attempt] = []

    def problem(chosen: Sequence[str]) -> str:
        given = f"{', '.join(chosen)}{', each' * (len(chosen) > 1)} as {form}"
        try:
            return problem_with(trial, run(trial, given, changing(chosen)))
        except (Raised, Declined) as refusal:
            refusals.append(refusal)
            return ""

    problems = {name: found for name in names if (found := problem([name]))}
    if not problems and len(names) > 1 and (found := problem(names)):
        problems = dict.fromkeys(names, found)
    if problems:
        blamed, first = " and ".join(problems), next(iter(problems.values()))
        yield detailed(f"{fault.format(blamed)}, given as {form}", first)
    yield from refusals[:1] or [""]
