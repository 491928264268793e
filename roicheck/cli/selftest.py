"""roicheck selftest"""

import sys
from typing import Any

import click

from roicheck.cli.options import SELECTION, options
from roicheck.core.request import Request


@click.command()
@options("ops", *SELECTION, "checks", "json", "force")
def selftest(**given: Any) -> None:
    """Show which case catches each known fault, or what your fixtures would miss.

    Exits with 1 if a fault is missed.

    \b
    Examples:
      roicheck selftest roi_align_grad
      roicheck selftest --fixtures my_cases.h5
    """
    from roicheck.cli.output import progress, report_writer
    from roicheck.commands.selftest import score, survey
    from roicheck.core.account import Account
    from roicheck.host import environment
    from roicheck.report import ScoreReport, scores

    write_reports = report_writer(given)
    request = Request(**given)
    trials = survey(request)
    report = ScoreReport([], environment.describe(), Account(request))
    for op in dict.fromkeys(target.name for target, _, cases in trials if not cases):
        report.account.omit(op, "operator", "none of the selected cases is of it", required=True)
    for trial in progress(trials, len(trials), "planting faults"):
        report.scores.append(found := score(request, *trial))
        report.account.count(found.op, "pass" if found.case else "fail")
    write_reports(report)
    scores.show(report)
    sys.exit(report.account.exit_status)
