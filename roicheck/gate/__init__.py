"""The CI gate: results judged against waivers, a baseline and an older implementation."""

from collections.abc import Sequence

from roicheck import results
from roicheck.report import Finding
from roicheck.results import Result

WRONG, SLOWER = 1, 4


def exit_status(verdicts: Sequence[Result], findings: Sequence[Finding]) -> int:
    statuses = {results.exit_status(verdicts), *(finding.exit_status for finding in findings)}
    return min(statuses - {0}, default=0)
