"""Summarising many results as a verdict and a few problems."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roicheck.core.account import INCOMPLETE
from roicheck.core.results import Result
from roicheck.report import Report, text


class Problem(NamedTuple):
    """The failures of one operator that look alike, the clearest first."""

    op: str
    title: str
    waived: bool
    results: list[Result]


def verdict_of(results: Sequence[Result]) -> str:
    if any(result.failed and not result.waived for result in results):
        return "fail"
    verdicts = set(map(text.verdict, results))
    return next((verdict for verdict in ("waived", "pass") if verdict in verdicts), "skip")


def overall(report: Report) -> str:
    """The verdict that goes with the exit status."""
    status, verdicts = report.account.exit_status, report.account.verdicts.values()
    if status == INCOMPLETE:
        return "incomplete" if verdicts else "skip"
    return "fail" if status else "waived" if any(v["waived"] for v in verdicts) else "pass"


def problems(results: Iterable[Result]) -> list[Problem]:
    """Group the failures into problems: first those with a cause, and then the commonest."""
    failed = [result for result in results if result.failed]
    counts = Counter((result.op, cause) for result in failed for cause in result.causes)
    groups: dict[tuple[str, str, bool, str], list[Result]] = {}
    for result in sorted(failed, key=lambda r: (not r.weights, len(r.causes), _size(r))):
        # Several causes can fit one case; the likeliest is the one that fits most others.
        cause = max(result.causes, key=lambda cause: counts[result.op, cause], default=None)
        key = result.op, cause or result.headline, result.waived, "" if cause else result.suspect
        groups.setdefault(key, []).append(result)
    found = [Problem(op, title, waived, group) for (op, title, waived, _), group in groups.items()]
    return sorted(found, key=lambda p: (p.waived, not p.results[0].causes, -len(p.results)))


def _size(result: Result) -> int:
    return sum(map(math.prod, result.shapes.values()))
