"""The checks of what a kernel does to memory, and of what it remembers."""

from typing import NamedTuple

import numpy as np

from roicheck.checks.out_of_bounds import read_outside
from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Array, bits
from roicheck.core.implementation import Call, Outcome, Poison, poison_value
from roicheck.core.results import Check, Code
from roicheck.errors import Skip
from roicheck.references.compare import Comparison, identical, measure

# Up to this much work for the reference, `repeat` also tries other values in the same shapes.
_SMALL_WORK = 1e7
_OLD_ANSWER = "the next call, with the same shapes and other values, returns the earlier result"
_RACE_CALLS, _RACE = 3, "a race, or state that it keeps between calls"


class _Problem(NamedTuple):
    code: Code
    message: str


def _verdict(name: str, trial: Trial, problems: list[_Problem]) -> list[Check]:
    """One check, with every message and the code of the first problem."""
    if not problems:
        return [Check(name, trial.output, "pass")]
    message = "; ".join(problem.message for problem in problems)
    return [Check(name, trial.output, "fail", message=message, code=problems[0].code)]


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
    stale = _stale_state(trial)
    return _verdict("repeat", trial, [_Problem("stale", stale)] if stale else [])


def _should_change(trial: Trial, sibling: Trial) -> bool:
    """True if most of the kernel's nonzero outputs depend on the values that have changed."""
    before, after = trial.right_outputs(), sibling.right_outputs()
    changes = [(before[name] != after[name])[got != 0] for name, got in trial.first.outputs.items()]
    return any(2 * changed.sum() > changed.size for changed in changes)


def _stale_state(trial: Trial) -> str:
    """Call again with other values, to expose a result cached by shape or by address."""
    op, case = trial.target.op, trial.case
    small = not op.samples.role_of(case.id).is_heavy and op.reference.cost(case).work < _SMALL_WORK
    is_wrong = trial.follows_reference and any(c.failed for c in trial.comparisons.values())
    if not small or is_wrong or not (varied := trial.impl.varied(trial.case)):
        return ""
    sibling = trial.on(varied)
    is_unchanged = trial.repeats(sibling.first.outputs)
    if not trial.follows_reference:
        # The kernel may follow an unknown convention, so only an old answer is surely wrong.
        return _OLD_ANSWER if is_unchanged and _should_change(trial, sibling) else ""
    for name, found in sibling.comparisons.items():
        if found.failed:
            stale = "; it returns the earlier result" * is_unchanged
            return (
                f"the next call, with the same shapes and other values, is wrong in "
                f"{found.wrong.sum():,} element(s), from {_element(trial, name, found.wrong)}"
                + stale
            )
    return ""
