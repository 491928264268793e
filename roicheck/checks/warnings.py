"""Trying the input variants that an implementation neither accepts nor refuses.

These checks are deferred until every verdict is in. A kernel that rightly expects other input may
corrupt its process, and must not fail an ordinary case for that.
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

Deferred = tuple[Target, Case, list[str]]  # the list names the input variants to try

# Each crash or hang costs a new worker, which may have a framework to import.
_MOST_STOPS = 2

_ADVICE = (
    "the warnings above about kinds of input do not fail this run, since the implementation has "
    "not said whether it accepts them. Say so with ACCEPTS, or pass --strict"
)


def warnings(request: Request, impl: Implementation, deferred: Iterable[Deferred]) -> list[str]:
    """One line for each variant that fails: its first failure, and the other kernels that fail."""
    trials = [(t, prepare(request, impl, t, case), variants) for t, case, variants in deferred]
    lines, stops = [], Counter[str]()
    for variant, meaning in VARIANTS.items():
        failures: dict[str, str] = {}  # by kernel
        for target, trial, variants in trials:
            if variant not in variants or target.name in failures or stops[variant] == _MOST_STOPS:
                continue
            # If the ordinary call now fails, an earlier input has corrupted the process.
            with suppress(Skip, Crash, Malformed):
                if (found := inputs.check(variant, trial)) and found.check.status == "fail":
                    replay = replaying(replace(request, checks=(variant,)), target, trial.case)
                    failures[target.name] = _in_one_line(found.check.message, replay)
                    stops[variant] += found.stopped
        if failures:
            (first, message), *others = failures.items()
            also = f" (as does {', '.join(name for name, _ in others)})" * bool(others)
            rest = ", and no more kernels were tried" * (stops[variant] == _MOST_STOPS)
            lines.append(f"{first} fails on {meaning}{also}{rest}: {message}")
    return [*lines, _ADVICE] if lines else []


def _in_one_line(message: str, replay: str) -> str:
    first, *rest = message.splitlines()
    if first.endswith("Traceback (most recent call last):"):
        first = first.removesuffix("Traceback (most recent call last):") + next(
            line for line in rest if not line.startswith(" ")
        )
    return f"{first}; replay: {replay}" if replay else first
