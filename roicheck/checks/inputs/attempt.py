"""One call with unusual input, and what is wrong with its outcome."""

import time
from dataclasses import replace
from typing import Any

from roicheck.checks.trial import Trial
from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import Call, Crash, Outcome
from roicheck.errors import Skip

# A call hangs if it takes _PATIENCE seconds more than _SLOWDOWN ordinary calls do.
_PATIENCE, _SLOWDOWN = 5.0, 50

# How one attempt ended: "" if all was well, what was wrong, or what the kernel raised.
Attempt = str | Exception


class Declined(Skip):
    """The kernel has said that it does not cover this input."""


class TooSlow(Skip):
    """The kernel would take too long on a size that roicheck chose."""


def call_of(trial: Trial, **changes: Any) -> Call:
    return replace(Call(trial.target, trial.case, trial.convention), **changes)


def impatient(trial: Trial, ordinary: Call, given: str = "valid input") -> Call:
    """Give a call a short time-out, after running it once to compile and once to time it."""
    run(trial, given, ordinary)
    started = time.monotonic()
    run(trial, given, ordinary)
    return replace(ordinary, timeout=_PATIENCE + _SLOWDOWN * (time.monotonic() - started))


def run(trial: Trial, given: str, call: Call) -> Outcome:
    """Make a call. If it crashes, note on the exception what the kernel was `given`."""
    try:
        return trial.impl.call(call)
    except Crash as crash:
        crash.add_note(given)
        raise
    except Skip as reason:
        raise Declined(str(reason)) from None


def problem_with(trial: Trial, outcome: Outcome) -> str:
    return "; ".join(outcome.corruption) or wrong_values(trial, outcome.outputs)


def wrong_values(trial: Trial, outputs: Arrays) -> str:
    for name, found in trial.compare(outputs).items():
        if found.failed and (at := found.worst) is not None:
            got, right = found.shown(at)
            what = found.together or f"{found.wrong.sum():,} of {found.wrong.size:,} wrong"
            return f"{what}; {trial.name_of(name, at)} is {got}, not {right}"
    return ""
