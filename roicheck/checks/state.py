"""The checks of what a kernel does to memory, and of what it remembers."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roicheck.checks import values
from roicheck.checks.out_of_bounds import read_outside
from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Array, bits
from roicheck.core.implementation import Call, Outcome, Poison, poison_value
from roicheck.core.results import Check, Code
from roicheck.errors import InputError, Message, Skip, symptom_of
from roicheck.references.compare import Comparison, identical, measure

# Up to this much work for the reference, `repeat` also tries other values in the same shapes.
_SMALL_WORK = 1e7
_NEXT_CALL = "the next call, with the same shapes and other values,"
_OLD_ANSWER = f"{_NEXT_CALL} returns the earlier result"
_RACE_CALLS, _RACE = 3, "a race, or state that it keeps between calls"
_SYMPTOMS: dict[Code, str] = {
    "corruption": "it writes to memory that is not its own",
    "unwritten": "elements are never written, or only added to",
    "stray_read": "it reads outside its inputs, or memory that it has not written",
    "race": "identical calls give different results",
    "stale": "it keeps something from an earlier call",
}


class _Problem(NamedTuple):
    code: Code
    message: str


def _verdict(name: str, trial: Trial, problems: list[_Problem]) -> list[Check]:
    """One check, with every message and the code of the first problem."""
    if not problems:
        return [Check(name, trial.output, "pass")]
    code, first = problems[0]
    symptom = symptom_of(first, _SYMPTOMS[code])
    message = Message("; ".join(problem.message for problem in problems), symptom)
    return [Check(name, trial.output, "fail", message=message, code=code)]


def memory(trial: Trial) -> list[Check]:
    first, dirty = trial.first, trial.call("huge")
    corruption = dict.fromkeys(first.corruption + dirty.corruption)
    problems = [_Problem("corruption", line) for line in corruption]
    for name in first.outputs:
        unwritten = _poisoned(first, name, "nan") & _poisoned(dirty, name, "huge")
        if unwritten.any():
            problems.append(
                _out_of_bounds_read(trial, name, unwritten)
                or _Problem("unwritten", _unwritten(trial, name, unwritten))
            )
            continue
        differs = _disagreement(trial, dirty, name)
        # If a call with the same poison differs too, the poison is not why, and `repeat` says so.
        if differs.failed and not _disagreement(trial, trial.second, name).failed:
            problems.append(_changing(trial, name, differs.wrong, dirty))
    return _verdict("memory", trial, problems)


def _changing(trial: Trial, name: str, changed: Array, dirty: Outcome) -> _Problem:
    count, first = f"{changed.sum():,} element(s)", _element(trial, name, changed)
    # Two calls of a racing kernel can agree by chance.
    calls: list[tuple[Poison, Outcome]] = [("nan", trial.first), ("huge", dirty)]
    for poison, earlier in calls * _RACE_CALLS if trial.impl.capabilities.is_live else ():
        if _disagreement(trial, trial.call(poison), name, earlier).failed:
            return _Problem(
                "race", f"{count} change between identical calls, from {first}: {_RACE}"
            )
    return _out_of_bounds_read(trial, name, changed) or _Problem(
        "stray_read",
        f"{count} change with the poison, from {first}: it reads outside its inputs, "
        "or memory that it has not written",
    )


def _out_of_bounds_read(trial: Trial, name: str, changed: Array) -> _Problem | None:
    call = Call(trial.target, trial.case, trial.convention)
    if not (outside := trial.impl.capabilities.is_live and read_outside(call, trial.impl.call)):
        return None
    return _Problem(
        "stray_read",
        f"it reads outside {' and '.join(outside)}: {changed.sum():,} element(s) change with the "
        f"poison there, from {_element(trial, name, changed)}",
    )


def _poisoned(outcome: Outcome, name: str, poison: Poison) -> Array:
    output = outcome.outputs[name]
    return bits(output) == bits(poison_value(poison, output.dtype))


def _element(trial: Trial, name: str, mask: Array) -> str:
    return trial.name_of(name, tuple(map(int, np.unravel_index(mask.argmax(), mask.shape))))


def _unwritten(trial: Trial, name: str, unwritten: Array) -> str:
    count = f"{unwritten.sum():,} of {unwritten.size:,} elements"
    text = f"{count} were never written, or only added to, from {_element(trial, name, unwritten)}"
    try:
        right_from_zero = not trial.judge(trial.call("zero").outputs)[name].failed
    except Skip:
        return text
    if not right_from_zero:
        return text
    hint = " (if its caller does that, declare ZEROED_GRAD)" if trial.target.gradient else ""
    return f"{text}. It is right on a zeroed buffer, so the output is not cleared{hint}"


def _disagreement(
    trial: Trial, other: Outcome, name: str, earlier: Outcome | None = None
) -> Comparison:
    """Compare a call with the first or an `earlier` one, except where both values are legal."""
    before = (earlier or trial.first).outputs
    if identical(before[name], other.outputs[name]):
        return measure(before[name], before[name], None)
    own, theirs = trial.judge(before)[name], trial.judge(other.outputs)[name]
    both_legal = ~own.wrong & ~theirs.wrong
    bound = None if own.bound is None else 2 * own.bound
    return measure(np.where(both_legal, own.got, theirs.got), own.got, bound)


def repeat(trial: Trial) -> list[Check]:
    for name in trial.second.outputs:
        if (differs := _disagreement(trial, trial.second, name)).failed:
            message = (
                f"a second call changes {differs.wrong.sum():,} element(s) by up to "
                f"{differs.max_error:.3g}, from {_element(trial, name, differs.wrong)}: {_RACE}"
            )
            return _verdict("repeat", trial, [_Problem("race", message)])
    if not trial.repeats(trial.second.outputs):
        trial.notes.append("a second call is within the bound, but not bit-identical")
    return _on_other_values(trial) or _verdict("repeat", trial, [])


def _should_change(trial: Trial, sibling: Trial) -> bool:
    """True if most of the kernel's nonzero outputs depend on the values that have changed."""
    before, after = trial.right_outputs(), sibling.right_outputs()
    changes = [(before[name] != after[name])[got != 0] for name, got in trial.first.outputs.items()]
    return any(2 * changed.sum() > changed.size for changed in changes)


def _on_other_values(trial: Trial) -> list[Check]:
    """The failures of a call with other values, which exposes what is kept by shape or address."""
    op, case = trial.target.op, trial.case
    small = not op.samples.role_of(case.id).is_heavy and op.reference.cost(case).work < _SMALL_WORK
    is_wrong = trial.follows_reference and any(c.failed for c in trial.comparisons.values())
    if not small or is_wrong or not (varied := trial.impl.varied(trial.case)):
        return []
    sibling = trial.on(varied)
    is_unchanged = trial.repeats(sibling.first.outputs)
    if not trial.follows_reference:
        # The kernel may follow an unknown convention, so only an old answer is surely wrong.
        is_stale = is_unchanged and _should_change(trial, sibling)
        return _verdict("repeat", trial, [_Problem("stale", _OLD_ANSWER)]) if is_stale else []
    if not (wrong := values.mismatches(sibling)):
        return []
    if kept := "it returns the earlier result" if is_unchanged else _kept(trial, sibling):
        message = f"{_NEXT_CALL} is wrong; {kept}: {wrong[0].message}"
        return _verdict("repeat", trial, [_Problem("stale", message)])
    trial.failed_siblings.append(sibling)
    words = "with other values in the same shapes, {}".format
    return [replace(c, message=words(c.message), code="wrong_on_others") for c in wrong]


def _kept(trial: Trial, sibling: Trial) -> str:
    """What the kernel kept from the first trial for its sibling, or "" if nothing shows."""
    for name in trial.target.inputs:
        mixed = sibling.on(sibling.case.with_inputs(**{name: trial.case.inputs[name]}))
        with suppress(InputError, Skip):
            if not any(found.failed for found in mixed.compare(sibling.first.outputs).values()):
                return f"it uses the {name} of the earlier call"
    if not trial.impl.capabilities.is_live:
        return ""
    trial.impl.stop()
    is_wrong = any(found.failed for found in sibling.judge(sibling.call().outputs).values())
    return "" if is_wrong else "it is right in a new process"
