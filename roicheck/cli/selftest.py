"""roicheck selftest"""

import sys
from typing import Any

import click

from roicheck.cli.options import SELECTION, options
from roicheck.core.request import Request


@click.command()
@options("ops", *SELECTION, "checks", "json")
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
    from roicheck.report import scores as report

    write_reports = report_writer(given, "render_scores")
    request = Request(**given)
    trials = survey(request)
    scores = [score(request, *trial) for trial in progress(trials, len(trials), "planting faults")]
    report.show(scores)
    write_reports(scores)
    sys.exit(3 if not scores else 0 if all(found.case for found in scores) else 1)
