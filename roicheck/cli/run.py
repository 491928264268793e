"""roicheck run"""

import gc
import sys
from pathlib import Path
from typing import Any

import click

from roicheck.cli import settings
from roicheck.cli.options import FOLDER, RUN, is_given, options, refuse_default_impl
from roicheck.core.request import Request
from roicheck.runtime.worker import process


@click.command()
@options(*RUN, "force")
@click.option("--shrink", type=FOLDER, help="Save each kind of failure, cut to a tiny case.")
def run(
    jobs: int | None, save: Path | None, shrink: Path | None, verbose: bool, **given: Any
) -> None:
    """Verify kernels against the reference, recorded values and finite differences.

    With no OP, every operator that the implementation has.

    \b
    Examples:
      roicheck run psroi_pool_grad --device cuda
      roicheck run --impl my_kernels.py --convention torchvision
      roicheck run roi_align --impl kernel.c --dtype float16 --layout NHWC
      roicheck run --fixtures dumps.h5 --case 'layer3*' --json report.json
    """
    process.start_early(given["device"], given["impl"], given["operators"])
    click.get_current_context().call_on_close(process.discard_early)
    gc.disable()  # since imports leave little garbage

    from roicheck.cli.output import progress, refuse_saved, report_writer, reporting, surroundings
    from roicheck.commands.fuzz.failures import shrink_distinct
    from roicheck.commands.session import open_session
    from roicheck.core.account import WRONG
    from roicheck.report import Report, shrunk

    gc.freeze()  # spares every collection, and the exit, a walk through the imported modules
    gc.enable()
    refuse_default_impl(given["operators"])
    if not is_given("impl"):
        settings.refuse_unread_impl()
    force = given["force"]
    write_reports = report_writer(given)
    with open_session(Request(**given), live=shrink is not None) as session:
        if save and not force:
            refuse_saved(save, session.jobs)
        report = Report([], surroundings(session.impl.capabilities), session.account)
        with reporting(report, write_reports, verbose):
            for result in progress(session.results(save, jobs), len(session), "verifying"):
                report.results.append(result)
                report.account.add(result)
        if shrink and report.account.exit_status == WRONG:
            for failure in shrink_distinct(session, report.results, shrink):
                shrunk.show(failure.case, failure.result)
    sys.exit(report.account.exit_status)
