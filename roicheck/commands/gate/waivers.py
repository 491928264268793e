"""Known failures, each with its reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from roicheck.core.account import Finding
from roicheck.core.request import CHECKS
from roicheck.core.results import Result
from roicheck.errors import InputError, unknown
from roicheck.fixtures.suites import matches, names_of
from roicheck.ops import TARGETS

_FAILURES = (*CHECKS, "crash", "timeout")


@dataclass(frozen=True)
class Waiver:
    """op, case and check are globs."""

    op: str
    reason: str
    case: str = "*"
    check: str = "*"

    @staticmethod
    def parse(entry: Any) -> "Waiver":
        if not isinstance(entry, Mapping):
            raise InputError("each waiver must be a table, as in [[waivers]]")
        keys = [field.name for field in fields(Waiver)]
        for key, value in entry.items():
            if key not in keys:
                raise unknown("key of a waiver", key, keys)
            if not isinstance(value, str):
                raise InputError(f"a waiver's {key} must be text, not {value!r}")
        for key in ("op", "reason"):
            if not entry.get(key, "").strip():
                raise InputError(f"a waiver needs its {key}")
        waiver = Waiver(**entry)
        for what, pattern, known in (
            ("operator", waiver.op, TARGETS),
            ("check", waiver.check, _FAILURES),
        ):
            if not matches(pattern, known):
                raise unknown(what, pattern, known)
        return waiver

    def concerns(self, result: Result) -> bool:
        return matches(self.op, [result.op]) and matches(self.case, names_of(result.case))

    def covers(self, result: Result, failure: str) -> bool:
        return self.concerns(result) and matches(self.check, [failure])


def apply(waivers: Sequence[Waiver], results: Sequence[Result], narrowed: bool) -> list[Finding]:
    """Mark the results whose every failure is waived, and report the waivers that are idle."""
    used: set[Waiver] = set()
    for result in results:
        covering = [
            [w for w in waivers if w.covers(result, failure)] for failure in result.failures
        ]
        used.update(*covering)
        if result.failed and all(covering):
            result.waived = True
            result.notes += dict.fromkeys(f"waived: {found[0].reason}" for found in covering)
    return [
        Finding(w.op, w.case, "stale waiver", f"it no longer fails ({w.reason})")
        if any(map(w.concerns, results))
        else Finding(w.op, w.case, "stale waiver", f"no such case was run ({w.reason})")
        for w in waivers
        if w not in used and (not narrowed or any(map(w.concerns, results)))
    ]
