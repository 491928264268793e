"""The size variants: idle entries push a small case past a size cap or a narrow offset."""

import math
from collections.abc import Iterator
from dataclasses import replace

from roicheck.checks.inputs.attempt import call_of, problem_with, run
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Call
from roicheck.core.padding import Padding
from roicheck.errors import Skip

# The caps of a fixed-size buffer, and of a launch grid's second axis or a 16-bit counter.
_CAPS = (4096, 65536)
# The offsets that a float32 and an int32 cannot hold.
_OFFSET_BITS = (24, 31)
_MANY = 2**30  # entries, beside which a case's own do not count
# These limits ensure that `many` adds little to a run.
_MOST_ELEMENTS, _MOST_SECONDS = 2**22, 5.0


def many(trial: Trial) -> Iterator[str]:
    for padding in (each for each in _paddings(trial) if each.is_often_long):
        seconds_each = 0.0
        for cap in _CAPS:
            call = _padded(trial, padding, cap)
            if _largest(call)[0] > _MOST_ELEMENTS:
                break
            if seconds_each * cap > _MOST_SECONDS:
                raise Skip(f"it is too slow to try {cap:,} along the {padding.axis} axis")
            given = f"more than {cap:,} along the {padding.axis} axis"
            problem, seconds = _attempt(trial, call, given)
            seconds_each = seconds / cap
            yield problem


def huge(trial: Trial) -> Iterator[str]:
    """Try offsets past 2^24 and then 2^31. The smaller is quicker and needs less memory."""
    paddings = _paddings(trial)
    for bits in _OFFSET_BITS:
        for padding in paddings:
            size, name = _largest(_padded(trial, replace(padding, step=1), _MANY))
            count = math.ceil(2**bits / (size // _MANY))
            given = f"offsets past 2^{bits} in {name}, along its {padding.axis} axis"
            yield _attempt(trial, _padded(trial, padding, count), given)[0]


def _paddings(trial: Trial) -> list[Padding]:
    is_empty = not all(array.size for array in trial.case.inputs.values())
    return [] if is_empty else list(trial.target.op.samples.paddings(trial.case))


def _padded(trial: Trial, padding: Padding, least: int) -> Call:
    return call_of(trial, padding=replace(padding, count=least + -least % padding.step))


def _largest(call: Call) -> tuple[int, str]:
    """The size and the name of a call's largest array."""
    names = (*call.inputs, *call.outputs)
    return max((math.prod(call.spec_of(name).shape), name) for name in names)


def _attempt(trial: Trial, call: Call, given: str) -> tuple[str, float]:
    outcome = run(trial, given, call)
    problem = problem_with(trial, outcome)
    return problem and f"it is wrong with {given}: {problem}", outcome.seconds or 0.0
