"""The CI gate: results judged against waivers, a baseline and an older implementation."""

from collections.abc import Sequence

from roicheck.core import results
from roicheck.core.results import Result
from roicheck.report import Finding

WRONG, SLOWER = 1, 4


def exit_status(verdicts: Sequence[Result], findings: Sequence[Finding]) -> int:
    statuses = {results.exit_status(verdicts), *(finding.exit_status for finding in findings)}
    return min(statuses - {0}, default=0)
