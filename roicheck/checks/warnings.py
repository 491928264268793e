"""Trying the kinds of input of which an implementation has not said whether it accepts them.

This waits until every verdict is in. A kernel that rightly expects other input may corrupt its
process, and must not fail an ordinary case for that.
"""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from roicheck.checks import inputs
from roicheck.checks.verify import prepare, replaying
from roicheck.core.implementation import Crash, Implementation, Malformed
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.variants import VARIANTS
from roicheck.errors import Skip

PutOff = tuple[Target, Case, list[str]]  # with the kinds to try

# Each crash or hang costs a new worker, which may have a framework to import.
_MOST_STOPS = 2

_ADVICE = (
    "the warnings above about kinds of input do not fail this run, since the implementation has "
    "not said whether it accepts them. Say so with ACCEPTS, or pass --strict"
)


def warnings(request: Request, impl: Implementation, deferred: Iterable[PutOff]) -> list[str]:
    """A line for each kind that fails: the first failure, and the other kernels that have one."""
    trials = [(t, prepare(request, impl, t, case), kinds) for t, case, kinds in deferred]
    lines, stops = [], Counter[str]()
    for kind, meaning in VARIANTS.items():
        failures: dict[str, str] = {}  # by kernel
        for target, trial, kinds in trials:
            if kind not in kinds or target.name in failures or stops[kind] == _MOST_STOPS:
                continue
            # If its ordinary call now fails, earlier input has corrupted it.
            with suppress(Skip, Crash, Malformed):
                if (found := inputs.check(kind, trial)) and found.check.status == "fail":
                    replay = replaying(replace(request, checks=(kind,)), target, trial.case)
                    failures[target.name] = _in_one_line(found.check.message, replay)
                    stops[kind] += found.stopped
        if failures:
            (first, message), *others = failures.items()
            also = f" (as does {', '.join(name for name, _ in others)})" * bool(others)
            rest = ", and no more kernels were tried" * (stops[kind] == _MOST_STOPS)
            lines.append(f"{first} fails on {meaning}{also}{rest}: {message}")
    return [*lines, _ADVICE] if lines else []


def _in_one_line(message: str, replay: str) -> str:
    first, *rest = message.splitlines()
    if first.endswith("Traceback (most recent call last):"):
        first = first.removesuffix("Traceback (most recent call last):") + next(
            line for line in rest if not line.startswith(" ")
        )
    return f"{first}; replay: {replay}" if replay else first
