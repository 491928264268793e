"""The size variants: idle entries push a small case past a size cap or a narrow offset."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from roicheck.checks.inputs.attempt import TooSlow, call_of, problem_with, run
from roicheck.checks.trial import Trial
from roicheck.core.implementation import Call, Timeout
from roicheck.core.padding import Padding
from roicheck.errors import detailed

# The caps of a fixed-size buffer, and of a launch grid's second axis or a 16-bit counter.
_CAPS = (4096, 65536)
# The offsets that a float32 and an int32 cannot hold.
_OFFSET_BITS = (24, 31)
_MANY = 2**30  # entries, beside which a case's own do not count
# These limits ensure that `many` adds little to a run.
_MOST_ELEMENTS, _MOST_SECONDS = 2**22, 5.0
# A time-out is slowness, and no hang, if a few entries predict this share of the time waited.
_FEW, _SLOW_SHARE = 64, 1 / 4


def many(trial: Trial) -> Iterator[str]:
    for padding in (each for each in _paddings(trial) if each.is_often_long):
        seconds_each = 0.0
        for cap in _CAPS:
            call = _padded(trial, padding, cap)
            if _largest(call)[0] > _MOST_ELEMENTS:
                break
            too_slow = TooSlow(f"it is too slow to try {cap:,} along the {padding.axis} axis")
            if seconds_each * cap > _MOST_SECONDS:
                raise too_slow
            given = f"more than {cap:,} along the {padding.axis} axis"
            started = time.monotonic()
            try:
                problem, seconds = _attempt(trial, call, given)
            except Timeout:
                waited = time.monotonic() - started
                if _seconds_each(trial, padding) * cap > waited * _SLOW_SHARE:
                    raise too_slow from None
                raise
            seconds_each = seconds / cap
            yield problem


def _seconds_each(trial: Trial, padding: Padding) -> float:
    """The time that one more entry takes, from a few of them."""
    call = _padded(trial, padding, _FEW)
    _attempt(trial, call, "ordinary input")  # it may have to compile
    started = time.monotonic()
    _attempt(trial, call, "ordinary input")
    return (time.monotonic() - started) / _FEW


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
    return [] if trial.case.is_empty else list(trial.target.op.samples.paddings(trial.case))


def _padded(trial: Trial, padding: Padding, least: int) -> Call:
    return call_of(trial, padding=replace(padding, count=least + -least % padding.step))


def _largest(call: Call) -> tuple[int, str]:
    """The size and the name of a call's largest array."""
    names = (*call.inputs, *call.outputs)
    return max((math.prod(call.spec_of(name).shape), name) for name in names)


def _attempt(trial: Trial, call: Call, given: str) -> tuple[str, float]:
    outcome = run(trial, given, call)
    problem = problem_with(trial, outcome)
    return detailed(f"it is wrong with {given}", problem), outcome.seconds or 0.0
