"""The checks of what a kernel does to memory, and of what it remembers."""

import numpy as np

from roicheck.checks.compare import Comparison, measure
from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Array, bits
from roicheck.core.results import Check
from roicheck.errors import Skip
from roicheck.impls.base import Outcome, Poison, poison_value

# Up to this much work for the reference, `repeat` also tries other values in the same shapes.
_SMALL_WORK = 1e7


def memory(trial: Trial) -> list[Check]:
    first, dirty = trial.first, trial.call("huge")
    problems = list(dict.fromkeys(first.damage + dirty.damage))
    for name in first.outputs:
        unwritten = _poisoned(first, name, "nan") & _poisoned(dirty, name, "huge")
        if unwritten.any():
            problems.append(_unwritten(trial, name, unwritten))
            continue
        differs = _disagreement(trial, dirty, name)
        # If a call with the same poison differs too, the poison is not why, and `repeat` says so.
        if differs.failed and not _disagreement(trial, trial.second, name).failed:
            problems.append(
                f"{differs.wrong.sum():,} element(s) change with the poison, from "
                f"{_element(trial, name, differs.wrong)}: it reads outside its inputs, "
                "or memory that it has not written"
            )
    return [
        Check("memory", trial.output, "fail" if problems else "pass", message="; ".join(problems))
    ]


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


def _disagreement(trial: Trial, other: Outcome, name: str) -> Comparison:
    """How another call differs from the first, apart from elements that are legal in both."""
    first = trial.first.outputs[name]
    if trial.repeats(other.outputs):
        return measure(first, first, None)
    own, theirs = trial.comparisons[name], trial.judge(other.outputs)[name]
    both_legal = ~own.wrong & ~theirs.wrong
    bound = None if own.bound is None else 2 * own.bound
    return measure(np.where(both_legal, own.got, theirs.got), own.got, bound)


def repeat(trial: Trial) -> list[Check]:
    problem = ""
    for name in trial.second.outputs:
        if (differs := _disagreement(trial, trial.second, name)).failed:
            problem = problem or (
                f"a second call changes {differs.wrong.sum():,} element(s) by up to "
                f"{differs.max_error:.3g}, from {_element(trial, name, differs.wrong)}"
            )
    if not problem and not trial.repeats(trial.second.outputs):
        trial.notes.append("a second call is within the bound, but not bit-identical")
    problem = problem or _stale_state(trial)
    return [Check("repeat", trial.output, "fail" if problem else "pass", message=problem)]


def _stale_state(trial: Trial) -> str:
    """What a kernel caches by shape or by address shows only when the values change."""
    small = trial.target.op.cost(trial.case).work < _SMALL_WORK
    if not small or any(found.failed for found in trial.comparisons.values()):
        return ""
    sibling = trial.on(trial.impl.varied(trial.case))
    for name, found in sibling.comparisons.items():
        if found.failed:
            stale = (
                "; it returns the earlier result" if trial.repeats(sibling.first.outputs) else ""
            )
            return (
                f"the next call, with the same shapes and other values, is wrong in "
                f"{found.wrong.sum():,} element(s), from {_element(trial, name, found.wrong)}"
                + stale
            )
    return ""
