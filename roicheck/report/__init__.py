"""Reports. They only render records."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from roicheck.core.results import Result
from roicheck.core.timings import Race


class Finding(NamedTuple):
    """Something that the gate found by comparing a result with a baseline, a waiver or a peer."""

    op: str
    case: str
    kind: str
    message: str
    exit_status: int = 0  # 0 for a remark

    def __str__(self) -> str:
        return f"{self.op} {self.case}: {self.message}" if self.op else self.message


@dataclass(frozen=True)
class Report:
    results: Sequence[Result]
    environment: Mapping[str, Any]
    findings: Sequence[Finding] = field(default=())


@dataclass(frozen=True)
class BenchReport:
    races: Sequence[Race]
    environment: Mapping[str, Any]
