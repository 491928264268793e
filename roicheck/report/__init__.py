"""Reports. They only render records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from roicheck.core.account import Account
from roicheck.core.results import Result, Score
from roicheck.core.timings import Benchmark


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
