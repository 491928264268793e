"""roicheck fuzz"""

import math
import sys
from pathlib import Path
from typing import Any

import click

from roicheck.cli.options import FOLDER, IMPLEMENTATION, options
from roicheck.core.request import Request


@click.command()
@options("ops")
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), help="Search this long.  [default: 60]"
)
@click.option("--cases", "count", type=click.IntRange(1), help="Or try this many cases in all.")
@click.option(
    "--out", type=FOLDER, default="failures", show_default=True, help="Where failures are saved."
)
@click.option(
    "--jobs", type=click.IntRange(1), default=1, show_default=True, help="Local processes."
)
@click.option("--scheduler", metavar="ADDRESS", help="Use this Dask cluster instead.")
@options(
    *IMPLEMENTATION, "dtype", "convention", "seed", "checks", "json", "junit", "markdown", "html"
)
def fuzz(
    seconds: float | None,
    count: int | None,
    out: Path,
    jobs: int,
    scheduler: str | None,
    **given: Any,
) -> None:
    """Search for failing cases, and shrink each to a size that can be worked by hand.

    \b
    Examples:
      roicheck fuzz psroi_pool_grad --impl torchvision --seconds 30
      roicheck fuzz --impl kernels.c --cases 10000 --jobs 8
      roicheck fuzz --impl kernels.so --seconds 3600 --scheduler tcp://localhost:8786
    """
    from roicheck.cli.output import report_writer
    from roicheck.commands.fuzz import executors
    from roicheck.commands.fuzz.campaign import Campaign
    from roicheck.commands.session import targets
    from roicheck.host import environment, files
    from roicheck.report import Report, shrunk, terminal

    write_reports = report_writer(given)
    request = Request(**given)
    targets(request)
    files.require_writable(out / "failure.h5")
    campaign = Campaign(request, out, seconds or (math.inf if count else 60), count or math.inf)
    try:
        with (
            executors.cluster(scheduler) if scheduler else executors.local(jobs) as (
                executor,
                slots,
            )
        ):
            for failure in campaign.run(executor, slots):
                shrunk.show(failure.case, failure.result)
    finally:
        verdicts, found = (
            campaign.verdicts,
            [failure.result for failure in campaign.failures.values()],
        )
        if verdicts:
            terminal.console().print(
                f"{verdicts['pass']} passed, {verdicts['fail']} failed, {verdicts['skip']} skipped"
                + (
                    f"; {len(found)} shrunk to distinct failures in {out}"
                    if verdicts["fail"]
                    else ""
                ),
                style="bold",
            )
            write_reports(Report(found, environment.describe() | {"fuzzed": dict(verdicts)}))
    sys.exit(1 if verdicts["fail"] else 0 if verdicts["pass"] else 3)
