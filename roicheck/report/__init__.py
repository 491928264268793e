"""Reports. They only render records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from roicheck.core.account import Account, Finding
from roicheck.core.results import Result
from roicheck.core.timings import Race


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]
    environment: Mapping[str, Any]
    account: Account = field(default_factory=Account)

    @property
    def findings(self) -> Sequence[Finding]:
        return self.account.findings


@dataclass(frozen=True)
class BenchReport:
    races: Sequence[Race]
    environment: Mapping[str, Any]
    account: Account = field(default_factory=Account)
