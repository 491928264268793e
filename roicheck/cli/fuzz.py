"""roicheck fuzz"""

import math
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roicheck.cli.options import (
    FOLDER,
    IMPLEMENTATION,
    JUDGING,
    REPORTS,
    options,
    refuse_default_impl,
)
from roicheck.core.request import Request
from roicheck.errors import Unavailable

if TYPE_CHECKING:
    from roicheck.commands.fuzz.pools import Pool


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
@options(*IMPLEMENTATION, "operators", "dtype", "convention", "seed", *JUDGING, "checks", *REPORTS)
@options("force")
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
    from roicheck.cli.output import report_writer, surroundings
    from roicheck.commands.fuzz.campaign import Campaign, describe
    from roicheck.commands.session import open_account, targets
    from roicheck.host import files
    from roicheck.report import Report, shrunk, terminal

    refuse_default_impl(given["operators"])
    write_reports = report_writer(given)
    request = Request(**given)
    named = [target.name for target in targets(request)]
    files.require_writable(out / "failure.h5")
    limits = seconds or (math.inf if count else 60), count or math.inf
    with _pool(request, jobs, scheduler) as pool:
        _, capabilities = pool.next_done([pool.submit(describe)])
        account = open_account(request, capabilities)
        account.warnings += pool.warnings
        campaign = Campaign(request, account, out, *limits)
        try:
            for failure in campaign.run(pool, [op for op in named if op in capabilities.targets]):
                shrunk.show(failure.case, failure.result)
        except Unavailable as trouble:
            account.omit("", "operator", str(trouble), required=True)
        except BaseException:
            account.omit("", "operator", "the search was cut short", required=True)
            raise
        finally:
            about = surroundings(capabilities) | {"fuzzed": dict(campaign.tally)}
            write_reports(Report(campaign.results, about, account))
            terminal.show_account(terminal.console(), account)
            terminal.console().print(campaign.summary(), style="bold")
    sys.exit(account.exit_status)


def _pool(request: Request, jobs: int, scheduler: str | None) -> "AbstractContextManager[Pool]":
    if scheduler:
        from roicheck.commands.fuzz.cluster import cluster

        return cluster(request, scheduler)
    from roicheck.commands.fuzz.pools import local

    return local(request, jobs)
