"""Known failures, each with its reason."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from roicheck.commands.gate.baseline import Baseline
from roicheck.core.account import Finding
from roicheck.core.request import ALL_CHECKS
from roicheck.core.results import Result
from roicheck.errors import InputError, unknown
from roicheck.fixtures.suites import matches, names_of
from roicheck.ops import TARGETS

_FAILURES = (*ALL_CHECKS, "crash", "timeout")


@dataclass(frozen=True)
class Waiver:
    """A known failure and its reason. `op`, `case` and `check` are globs."""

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
        return Waiver(**entry)

    def require_known(self) -> None:
        """Refuse an unknown operator or check, once the command line has declared its operators."""
        for what, pattern, known in (
            ("operator", self.op, TARGETS),
            ("check", self.check, _FAILURES),
        ):
            if not matches(pattern, known):
                raise unknown(what, pattern, known)

    def concerns(self, result: Result) -> bool:
        return matches(self.op, [result.op]) and matches(self.case, names_of(result.case))

    def applies(self, result: Result) -> bool:
        return self.concerns(result) and matches(self.check, result.failures)

    def covers(self, result: Result, failure: str, recorded: bool) -> bool:
        """True if the waiver covers one failure of a result.

        A crash or a time-out must be named, or be on record: `*` was written for wrong values.
        """
        if failure not in ALL_CHECKS and matches(self.check, ALL_CHECKS) and not recorded:
            return False
        return self.concerns(result) and matches(self.check, [failure])


def waive(
    waivers: Sequence[Waiver], result: Result, baseline: Baseline | None, updating: bool
) -> None:
    """Waive a result if each of its failures has a waiver, and is known to any baseline."""
    if not result.failed:
        return
    entry = baseline.entries.get((result.op, result.case)) if baseline else None
    recorded = entry is not None and entry.status == result.status
    covering = {
        failure: [w for w in waivers if w.covers(result, failure, recorded)]
        for failure in result.failures
    }
    if not all(covering.values()):
        if covering.get(result.status) == [] and any(w.concerns(result) for w in waivers):
            result.notes.append(f'only a waiver with check = "{result.status}" covers this')
    elif baseline and not updating and not baseline.knows(result):
        result.notes.append(
            "a waiver covers only what the baseline holds; --update --force adds this"
        )
    else:
        result.waive(dict.fromkeys(found[0].reason for found in covering.values()))


def stale(waivers: Sequence[Waiver], results: Sequence[Result], narrowed: bool) -> list[Finding]:
    """The waivers that match no failure."""
    return [
        Finding(w.op, w.case, "stale waiver", f"it no longer fails ({w.reason})")
        if any(map(w.concerns, results))
        else Finding(w.op, w.case, "stale waiver", f"no such case was run ({w.reason})")
        for w in waivers
        if not any(map(w.applies, results)) and (not narrowed or any(map(w.concerns, results)))
    ]
