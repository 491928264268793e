"""The record of an accepted run, and what has changed since."""

import json
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from roicheck.core.account import NEW_FAILURE, WRONG, Finding
from roicheck.core.results import Result
from roicheck.core.variants import VARIANTS
from roicheck.errors import InputError
from roicheck.host import files

FORMAT = "roicheck-baseline"
VERSION = 1

# An error has grown markedly when it is this many times the old one, and larger by this share of
# its bound. Another order of summation moves it by less.
_GROWTH_FACTOR, _GROWTH_MARGIN = 3, 0.2
# A count of wrong elements grows by the same factor, and by this margin: a race moves it by a few.
_FEW_ELEMENTS = 8

Key = tuple[str, str]  # the operator and the case


@dataclass(frozen=True)
class Entry:
    op: str
    case: str
    dtype: str
    convention: str
    status: str
    fixture: str
    # Each check that ran, with its error over its bound if it has one.
    checks: dict[str, float | None]
    seconds: list[float] = field(default_factory=list)  # an interval that holds the median
    failures: list[str] = field(default_factory=list)  # what was waived; older files do not say
    loosened: str = ""
    wrong: int = 0  # elements, if it was waived: against an exact bound, any error is infinite
    coarse: bool = False  # True if a bound allowed for a narrow format; older files do not say

    @staticmethod
    def of(result: Result, seconds: Sequence[float] = ()) -> "Entry":
        ran = dict.fromkeys(check.name for check in result.checks if check.status != "skip")
        errors = {name: _rounded(result.largest("error_over_bound", name), 2) for name in ran}
        times = [_rounded(value, 3) or 0.0 for value in seconds]
        return Entry(
            result.op,
            result.case,
            result.dtype,
            result.convention,
            result.status,
            result.fixture_hash,
            errors,
            times,
            result.failures,
            result.loosened,
            max((check.wrong for check in result.checks), default=0),
            any(check.coarse for check in result.checks),
        )

    def __post_init__(self) -> None:
        texts = (self.op, self.case, self.dtype, self.convention, self.fixture, self.loosened)
        numbers = [value for value in (*self.checks.values(), *self.seconds) if value is not None]
        if not (
            all(isinstance(text, str) for text in (*texts, *self.failures))
            and self.status in ("pass", "fail", "skip", "crash", "timeout")
            and all(map(math.isfinite, numbers))
            and len(self.seconds) in (0, 2)
            and isinstance(self.wrong, int)
        ):
            raise ValueError(f"the entry for {self.op} {self.case} is malformed")

    def failed(self, failure: str) -> bool:
        """True if a check, "crash" or "timeout" is on record as failed, or may have failed."""
        if self.status in ("pass", "skip") or failure in ("crash", "timeout"):
            return self.status == failure
        if self.failures and failure in self.checks:
            return failure in self.failures
        error = self.checks.get(failure)
        return error is None or error >= 1


def _rounded(value: float | None, digits: int) -> float | None:
    """Round to a few digits, so that the file changes only when the results do."""
    return float(f"{value:.{digits}g}") if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class Baseline:
    environment: Mapping[str, Any]
    entries: Mapping[Key, Entry]

    @staticmethod
    def read(path: Path) -> "Baseline":
        try:
            document = json.loads(path.read_bytes())
            if document["format"] != FORMAT:
                raise ValueError(f"its format is not {FORMAT}")
            if document["version"] > VERSION:
                raise ValueError(f"its version is newer than {VERSION}; upgrade roicheck")
            waived = {(row["op"], row["case"]): row for row in document.get("waived", ())}
            entries = [
                Entry(**entry | waived.get((entry["op"], entry["case"]), {}))
                for entry in document["cases"]
            ]
            if not entries:
                raise ValueError("it has no cases")
            return Baseline(dict(document["environment"]), {(e.op, e.case): e for e in entries})
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}; record a baseline with --update") from None
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is damaged, or not a baseline: {error}") from None

    def write(self, path: Path) -> None:
        """Write a line for each case, in order, so that a diff shows just those that changed."""
        cases = [asdict(self.entries[key]) for key in sorted(self.entries)]
        # Waived failures are stored apart from the cases, so that older readers can ignore them.
        waived = [
            {"op": case["op"], "case": case["case"], **apart}
            for case in cases
            if (apart := {key: case.pop(key) for key in ("failures", "wrong")})["failures"]
        ]
        head = {"format": FORMAT, "version": VERSION, "environment": self.environment}
        parts = [json.dumps(head, indent=1).removesuffix("}").rstrip()]
        for name, rows in (("cases", cases), ("waived", waived)):
            filled = ({k: v for k, v in row.items() if v not in ([], "", False)} for row in rows)
            if lines := [json.dumps(row) for row in filled]:
                parts.append(f' "{name}": [\n  ' + ",\n  ".join(lines) + "\n ]")
        files.write_text(path, ",\n".join(parts) + "\n}\n")

    def knows(self, result: Result) -> bool:
        """True if each failure is on record for the result's case or, if that is new, another."""
        own = self.entries.get((result.op, result.case))
        entries = [own] if own else [e for e in self.entries.values() if e.op == result.op]
        return all(any(e.failed(failure) for e in entries) for failure in result.failures)

    def changes(self, results: Sequence[Result], selected: Callable[[Key], bool]) -> list[Finding]:
        """Compare results with the baseline. `selected` says whether the run asked for a case."""
        now = {(result.op, result.case): result for result in results}
        findings = [
            Finding(*key, "vanished", "it is in the baseline, but was not run", WRONG)
            for key, entry in self.entries.items()
            if key not in now and selected(key) and entry.status != "skip"
        ]
        tried = {(r.op, c.name) for r in results for c in r.checks if c.status != "skip"}
        for key, result in now.items():
            if key in self.entries:
                # An input variant moves to another case when a fixture is put before the first.
                moved = {variant for variant in VARIANTS if (result.op, variant) in tried}
                for kind, message, status in _changes(self.entries[key], result, moved):
                    findings.append(Finding(*key, kind, message, status))
        if new := [" ".join(key) for key in now if key not in self.entries]:
            listed = ", ".join(new[:4]) + (", …" if len(new) > 4 else "")
            message = f"{len(new)} not in the baseline: {listed}"
            findings.append(Finding("", "", "new cases", message))
        return findings

    def updated(self, result: Result, seconds: Sequence[float]) -> Entry:
        """A result's entry, which keeps the record of a check that there was no time for."""
        new, old = Entry.of(result, seconds), self.entries.get((result.op, result.case))
        kept = {n: e for n, e in old.checks.items() if n in _too_slow(result)} if old else {}
        return replace(new, checks=new.checks | kept)

    def gains(self, results: Sequence[Result]) -> Iterator[Finding]:
        """Yield a finding for each result that now passes, or that has new checks."""
        for result in results:
            if not (old := self.entries.get(key := (result.op, result.case))):
                continue
            if result.status == "pass" and old.status != "pass":
                yield Finding(*key, "now passes", f"it was '{old.status}' before")
            elif added := [name for name in Entry.of(result).checks if name not in old.checks]:
                yield Finding(*key, "new checks", f"these checks now run: {', '.join(added)}")


def _changes(old: Entry, result: Result, moved: set[str]) -> Iterator[tuple[str, str, int]]:
    new = Entry.of(result)
    if new.fixture != old.fixture:
        yield "fixture changed", "its contents are new, so its errors are not compared", 0
    if new.dtype != old.dtype:
        yield "vanished", f"it ran in {old.dtype} for the baseline, and in {new.dtype} now", WRONG
    elif result.failed and not (result.waived and all(map(old.failed, result.failures))):
        yield NEW_FAILURE, f"{', '.join(result.failures)}; it was '{old.status}' before", WRONG
    elif new.status == "skip" and old.status != "skip":
        yield "now skipped", "; ".join(result.notes), WRONG * (not result.is_too_slow)
    elif new.status in ("pass", "fail"):
        if new.convention != old.convention and not result.follows_record:
            yield "convention changed", f"from {old.convention} to {new.convention}", WRONG
        if new.loosened != old.loosened:
            strict = "the strict ones"
            change = f"from {old.loosened or strict} to {new.loosened or strict}"
            yield "bounds changed", change, WRONG * bool(new.loosened)
            return
        excused = {*moved, *_too_slow(result)}
        if lost := [name for name in old.checks if name not in (*new.checks, *excused)]:
            yield "now skipped", f"these checks no longer run: {', '.join(lost)}", WRONG
        if new.coarse and not old.coarse and new.status == "pass":
            yield "bounds changed", "they are sharper now, so its errors are not compared", 0
            return
        for name, error in new.checks.items():
            before = old.checks.get(name)
            if error is None and name in result.failures:
                error = math.inf  # a waived failure has become NaN or infinite
            if new.fixture == old.fixture and _grew(before, error):
                yield "error grew", f"{name}: from {before:g} to {error:g} of its bound", WRONG
        most_wrong = max(old.wrong * _GROWTH_FACTOR, old.wrong + _FEW_ELEMENTS)
        if new.fixture == old.fixture and old.wrong and new.wrong > most_wrong:
            yield "error grew", f"from {old.wrong:,} wrong element(s) to {new.wrong:,}", WRONG


def _too_slow(result: Result) -> set[str]:
    """The checks that were left out for time, which depends on the machine."""
    return {check.name for check in result.checks if check.code == "too_slow"}


def _grew(before: float | None, now: float | None) -> bool:
    if before is None or now is None:
        return False
    return now > max(before * _GROWTH_FACTOR, before + _GROWTH_MARGIN)
