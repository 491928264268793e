"""The reports, which only render records."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from roicheck.core.account import Account
from roicheck.core.results import Benchmark, Result, Score

# How each format begins: JSON, JUnit, Markdown and HTML.
_OPENING = re.compile(
    rb'{\s*"version": \d+,\s*"environment": {\s*"roicheck": '
    rb'|<\?xml [^>]*>\s*<testsuites name="roicheck"'
    rb"|## roicheck: (passed|failed|incomplete|nothing ran)\r?\n"
    rb"|<!doctype html>(\s*<(html|head|meta)\b[^>]*>)*\s*<title>roicheck: "
)


def is_report(start: bytes) -> bool:
    """True if a file that begins with these bytes is one of roicheck's reports."""
    return bool(_OPENING.match(start))


@dataclass(frozen=True)
class Report:
    results: list[Result]
    environment: Mapping[str, Any]
    account: Account = field(default_factory=Account)


@dataclass(frozen=True)
class BenchReport:
    benchmarks: Sequence[Benchmark]
    environment: Mapping[str, Any]
    account: Account = field(default_factory=Account)


@dataclass(frozen=True)
class ScoreReport:
    scores: list[Score]
    environment: Mapping[str, Any]
    account: Account
