"""The checks of values: against the reference, and against what a fixture recorded."""

import numpy as np

from roicheck.checks.trial import Trial
from roicheck.core import dtypes
from roicheck.core.chunks import chunks, magnitudes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer, Expected, Options
from roicheck.core.results import Check
from roicheck.references.compare import Comparison, compare, measure, stored_bound

_NEARLY_ALL = 0.9
_UNKNOWN_ROUNDINGS, _FAR = 32, 100
_RECORD_AT_FAULT = (
    ". The kernel agrees with the reference, so suspect the record, which --impl recorded diagnoses"
)


def reference(trial: Trial) -> list[Check]:
    if trial.has_own_reference:
        _note_convention(trial)
        _note_departures(trial)
    return [_record("reference", trial, name, found) for name, found in trial.comparisons.items()]


def recorded(trial: Trial) -> list[Check]:
    case = trial.case
    names = [name for name in trial.target.outputs(case) if name in case.expected]
    if not names:
        return []
    theirs = case.op.reference.convention_or_default(case.convention)
    reason = None
    if not case.trusted:
        reason = "the recorded values are known to be wrong (--impl recorded diagnoses them)"
    elif case.cast:
        reason = "the inputs were rounded anew after the values were recorded"
    elif _differences(trial, their_answer := _answer_under(trial, theirs)):
        ours = f"{trial.convention} (to hold a kernel to it, pass --convention {theirs})"
        reason = f"it follows {theirs}, which gives another answer here than "
        reason += ours if trial.has_own_reference else "--reference"
    if reason:
        return [Check("recorded", name, "skip", message=reason) for name in names]
    return [
        _record("recorded", trial, name, _against_record(trial, name, their_answer[name]))
        for name in names
    ]


def _against_record(trial: Trial, name: str, theirs: Expected) -> Comparison:
    own, record = trial.comparisons[name], trial.case.expected[name]
    if theirs.quirk:
        record = np.where(theirs.quirk.shown_by(record), np.zeros((), record.dtype), record)
    # Both sides have rounded, so the bound counts twice.
    bound = None if own.bound is None else own.bound + stored_bound(theirs, own.got.dtype)
    if bound is not None:
        bound = _where_unlisted(record, theirs.value, bound, trial.case.working)
    slack: Array | float = trial.case.atol
    if dtypes.is_real(record.dtype) and record.itemsize < own.got.itemsize:
        slack = slack + float(dtypes.limits(record.dtype).eps) * np.abs(record.astype(np.float64))
    if np.any(slack) and dtypes.is_real(record.dtype):
        bound = np.broadcast_to(slack + (0 if bound is None else bound), record.shape).copy()
    if free := [e.freedom.elements for e in (theirs, trial.answer[name]) if e.freedom]:
        # Where the record took one legal value, the kernel may take another.
        at, record = np.concatenate(free), record.astype(np.result_type(record, own.got))
        widened = Expected(theirs.value, bound, theirs.freedom)
        record_is_legal = ~compare({**trial.case.expected, name: record}, name, widened).wrong
        excused = at[record_is_legal.flat[at] & ~own.wrong.flat[at]]
        record.flat[excused] = own.got.flat[excused]
    return measure(own.got, record, bound)


def _where_unlisted(record: Array, value: Array, bound: Array, working: np.dtype) -> Array:
    """Replace the bound wherever a record is far from our value.

    Such a record follows no listed convention, so the terms behind our bound are not its terms.
    """
    wide = np.nan_to_num(record.astype(np.float64), posinf=0, neginf=0)
    largest = _UNKNOWN_ROUNDINGS * float(np.finfo(working).eps) * np.abs(wide).max(initial=0)
    usual = max(np.max(bound, where=np.isfinite(bound), initial=0), largest)
    with np.errstate(invalid="ignore"):
        return np.where(np.abs(wide - value) > _FAR * usual, usual, bound)


def _answer_under(trial: Trial, convention: str) -> Answer:
    rules = trial.target.rules(convention)
    same = rules == trial.target.rules(trial.convention) and trial.has_own_reference
    return trial.answer if same else trial.target.answer(trial.case, rules)


def _differences(trial: Trial, other: Answer) -> int:
    """How many of another convention's values are wrong under the one in force."""
    if other is trial.answer:
        return 0
    outputs = trial.target.rounded(trial.case, other)
    return sum(int(compare(outputs, name, trial.answer[name]).wrong.sum()) for name in outputs)


def _note_convention(trial: Trial) -> None:
    target = trial.target
    default = target.op.reference.default_convention
    summary = target.op.reference.conventions[trial.convention].summary
    if summary:
        usual = target.answer(trial.case, target.rules(default), full=False)
        if count := _differences(trial, usual):
            trial.notes.append(
                f"the {trial.convention} convention ({summary}) differs from the default, "
                f"{default}, in {count} element(s)"
            )
    for name, comparison in trial.comparisons.items():
        if comparison.tolerated and (quirk := trial.answer[name].quirk):
            trial.notes.append(
                f"{quirk.description} hold {quirk.value:g}, as the {trial.convention} convention "
                "has it; the right value is 0"
            )


def _note_departures(trial: Trial) -> None:
    """Note legal values on the other side of a threshold, for ports that must match exactly."""
    for name, found in trial.comparisons.items():
        own = trial.answer[name]
        if found.failed or not (isinstance(own.freedom, Options) and own.freedom.by_rounding):
            continue
        if count := measure(found.got, own.value, found.bound).wrong.sum():
            trial.notes.append(
                f"{count} element(s) are legal, but depart from the {trial.convention} convention: "
                "a value within rounding of a threshold falls on its other side"
            )


def _record(check: str, trial: Trial, name: str, found: Comparison) -> Check:
    freedom = trial.answer[name].freedom
    ambiguous = freedom.count if freedom else 0
    message = _mismatch(check, trial, name, found) if found.failed else _weakness(found, ambiguous)
    return found.as_check(check, name, ambiguous, message)


def _mismatch(check: str, trial: Trial, name: str, found: Comparison) -> str:
    assert found.worst is not None
    at = found.worst
    bound = 0 if found.bound is None else found.bound[at]
    origin = trial.target.op.hints.explain_error(trial.case, name, at, found.got, found.value)
    freedom = trial.answer[name].freedom
    is_free = freedom and np.ravel_multi_index(at, found.got.shape) in freedom.elements
    got, right = found.shown(at)
    if found.together:
        return (
            f"{found.together}. For example {trial.name_of(name, at)}: got {got}, expected {right}"
        )
    return (
        f"{found.wrong.sum():,} of {found.wrong.size:,} wrong. Worst is {trial.name_of(name, at)}: "
        f"got {got}, {'recorded' if check == 'recorded' else 'expected'} {right}"
        + (f" ± {bound:.2g}{trial.reference.remark}" if bound else " exactly")
        + (", or another legal value" if is_free else "")
        + (f"; {origin}" if origin else "")
        + _RECORD_AT_FAULT * (check == "recorded" and not trial.comparisons[name].failed)
    )


def _weakness(found: Comparison, ambiguous: int) -> str:
    """The reason why a pass is weak, or an empty string."""
    if not found.value.size:
        return "the output is empty, so no value could be wrong"
    if not np.isfinite(found.value).any():
        return "the reference has no finite value"
    if not found.value.any():
        return "the reference is all zero, so clearing the output is enough"
    if ambiguous > _NEARLY_ALL * found.value.size:
        return "nearly every element has more than one right value"
    if found.bound is None:
        return ""
    # Zeros would pass for most of the output, with each element weighed by its size.
    loose = total = 0.0
    for value, bound in chunks(found.value, found.bound):
        size = magnitudes(value)
        loose, total = loose + size[size <= bound].sum(), total + size.sum()
    return "the bound is larger than most of the values" if loose > total / 2 else ""
