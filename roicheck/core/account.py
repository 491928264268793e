"""The account of what a command was asked for and what it did, which decides its exit status."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from roicheck.core.request import CHECKS, Request
from roicheck.core.results import Result
from roicheck.errors import INTERRUPTED

WRONG, BAD_INPUT, INCOMPLETE, SLOWER = 1, 2, 3, 4
_PRECEDENCE = (INTERRUPTED, BAD_INPUT, WRONG, INCOMPLETE, SLOWER)

Verdict = Literal["pass", "weak", "fail", "waived"]
Unit = Literal["operator", "case", "node", "check", "timing"]

ALL_SKIPPED = "every case was skipped"
NOT_EMULATED = "nothing was emulated: it launched no kernel, so no access was checked"
NEW_FAILURE = "new failure"


class Finding(NamedTuple):
    """Something that the gate found by comparing a result with a baseline, a waiver or a peer."""

    op: str
    case: str
    kind: str
    message: str
    exit_status: int = 0  # 0 for a remark

    def __str__(self) -> str:
        return f"{self.op} {self.case}: {self.message}" if self.op else self.message


class Omission(NamedTuple):
    """Work that was asked for and got no verdict, or only weak passes."""

    op: str  # "" if the omission is not of one operator
    unit: Unit
    number: int
    reason: str
    exit_status: int = 0  # 0 if the run can pass without it

    def __str__(self) -> str:
        amount = f"{self.number} {self.unit}{'s' * (self.number != 1)}"
        subject = self.op if self.unit == "operator" else f"{self.op}, {amount}".removeprefix(", ")
        return f"{subject}: {self.reason}" if subject else self.reason


class Account:
    """The record in which a command enters each verdict and omission, and which gives its status.

    An operator or a check that the request names, and for which no verdict was entered, makes the
    run incomplete.
    """

    def __init__(self, request: Request | None = None, warnings: Iterable[str] = ()) -> None:
        self.request = request or Request()
        self.warnings = list(warnings)
        self.required = set(self.request.ops)  # the operators that must get a verdict
        # False for a model's nodes: some types of those compute nothing, or only fill in zeros.
        self.by_operator = True
        self.findings: list[Finding] = []
        self.verdicts: defaultdict[str, Counter[Verdict]] = defaultdict(Counter)  # by operator
        self._checks: set[str] = set()
        self._is_emulated: dict[str, bool] = {}  # by operator, on any case
        self._omitted: Counter[tuple[str, Unit, str, int]] = Counter()

    def add(self, result: Result) -> None:
        """Enter a result, with the checks that it skipped. Any waiver must be applied first."""
        if result.status == "skip":
            unit: Unit = "case" if self.by_operator else "node"
            self.omit(result.op, unit, "; ".join(result.notes), required=result.is_required)
            return
        ran = {check.name for check in result.checks if check.status != "skip"}
        passed: Verdict = "weak" if result.weak else "pass"
        self.count(
            result.op, "waived" if result.waived else "fail" if result.failed else passed, ran
        )
        if result.is_emulated is not None and not self._is_emulated.get(result.op):
            self._is_emulated[result.op] = result.is_emulated
        for reason, name in result.skipped_checks.items():
            # The huge suite exists only for its one check, so that check is required.
            required = name == "huge" or (self.request.strict and reason in result.excused_checks)
            self.omit(result.op, "check", reason, required=required)

    def count(
        self, op: str, verdict: Verdict, checks: Iterable[str] = CHECKS, number: int = 1
    ) -> None:
        """Enter verdicts that have no Result, and the checks that they rest on."""
        self.verdicts[op][verdict] += number
        self._checks.update(checks)

    def omit(
        self, op: str, unit: Unit, reason: str, number: int = 1, required: bool = False
    ) -> None:
        """Enter work that was not done. The run cannot pass without what is `required`."""
        self._omitted[op, unit, reason, INCOMPLETE * required] += number

    @property
    def omissions(self) -> list[Omission]:
        """The omissions that were entered or are implied. Those that fail the run come first."""
        found = [
            Omission(op, unit, number, reason, status)
            for (op, unit, reason, status), number in self._omitted.items()
        ]
        found += [*self._unjudged_operators(found)] if self.by_operator else []
        found += self._idle_checks()
        bypassing = (op for op, is_emulated in self._is_emulated.items() if not is_emulated)
        found += [Omission(op, "operator", 1, NOT_EMULATED, INCOMPLETE) for op in bypassing]
        if not self.verdicts and not any(omission.exit_status for omission in found):
            reason = ALL_SKIPPED if self._skipped() else "no case was run"
            found.append(Omission("", "operator", 1, reason, INCOMPLETE))
        return sorted(found, key=lambda omission: not omission.exit_status)

    @property
    def exit_status(self) -> int:
        """The command's exit status: 0 only if nothing failed and no required work was omitted."""
        statuses = {finding.exit_status for finding in self.findings}
        statuses |= {omission.exit_status for omission in self.omissions}
        statuses |= {WRONG for counts in self.verdicts.values() if counts["fail"]}
        return next((status for status in _PRECEDENCE if status in statuses), 0)

    def _skipped(self) -> list[str]:
        return [op for op, unit, _, _ in self._omitted if op and unit == "case"]

    def _unjudged_operators(self, stated: list[Omission]) -> Iterator[Omission]:
        skipped = self._skipped()
        explained = {o.op for o in stated if o.unit == "operator" and o.exit_status}
        for op in dict.fromkeys([*self.request.ops, *self.verdicts, *skipped]):
            verdicts = set(self.verdicts.get(op, ()))
            if verdicts == {"weak"}:
                # A weak pass is acceptable on cases that were picked by name, as in a replay.
                picked = bool(self.request.cases) and op not in skipped
                reason = "every pass was weak: a wrong kernel could have passed as well"
                yield Omission(op, "operator", 1, reason, 0 if picked else INCOMPLETE)
            elif not verdicts and op not in explained:
                reason = ALL_SKIPPED if op in skipped else "no case was run"
                yield Omission(op, "operator", 1, reason, INCOMPLETE * (op in self.required))

    def _idle_checks(self) -> Iterator[Omission]:
        named = set(self.request.checks)
        # A request for all checks requires only the checks that apply.
        if self.verdicts and named != set(CHECKS):
            for name in sorted(named - self._checks):
                reason = f"{name} was asked for, and ran on no case"
                yield Omission("", "check", 1, reason, INCOMPLETE)
