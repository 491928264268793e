"""roicheck bench"""

import sys
from dataclasses import replace
from typing import Any

import click

from roicheck.cli.options import IMPLEMENTATION, JUDGING, SELECTION, options, refuse_default_impl
from roicheck.core.devices import DEVICES
from roicheck.core.request import SUITES, Request
from roicheck.errors import InputError


@click.command()
@options("ops")
@click.option("--against", metavar="IMPL", multiple=True, help="Time this one too. Repeatable.")
@click.option("--suite", type=click.Choice(SUITES[:2]), default="large", show_default=True)
@options("threads", "budget", *IMPLEMENTATION, *(name for name in SELECTION if name != "suite"))
@options(*JUDGING, "json", "html", "force")
def bench(against: tuple[str, ...], threads: int | None, budget: float, **given: Any) -> None:
    """Time verified kernels, beside others and beside the floor that memory sets.

    \b
    Examples:
      roicheck bench roi_align --against torchvision --against onnxruntime
      roicheck bench psroi_pool_grad --impl kernel.cu --against numba --device cuda
    """
    from roicheck.cli import trouble
    from roicheck.cli.output import progress, report_writer, surroundings
    from roicheck.commands.bench.benchmark import benchmark, enter, started
    from roicheck.commands.session import open_account, plan, runnable
    from roicheck.core.account import Finding
    from roicheck.host import environment
    from roicheck.report import BenchReport, benchmarks

    refuse_default_impl(given["operators"])
    write_reports = report_writer(given)
    request, threads = Request(**given), threads or environment.cores()
    if not DEVICES[request.device].is_timed:
        raise InputError("the emulator is never timed")
    jobs, finished = plan(request), []
    peers = [replace(request, impl=peer, layout=None) for peer in dict.fromkeys(against)]
    with started([request, *peers], threads) as workers:
        account = open_account(request, workers[0].capabilities, jobs)
        try:
            for target, entry in runnable(jobs, workers[0].capabilities):
                # Each case gets its own bar, since results are printed in between.
                for _ in progress([entry], None, f"timing {target.name}"):
                    finished.append(benchmark(request, workers, target, entry.load(), budget))
                benchmarks.show(finished[-1])
        except (Exception, KeyboardInterrupt) as cause:
            if not finished:
                raise
            error = trouble.explained(cause)
            account.findings.append(Finding("", "", "stopped", str(error), error.exit_status))
            trouble.complain(error)
    enter(account, finished)
    versions = {worker.capabilities.name: worker.capabilities.version for worker in workers[1:]}
    about = surroundings(workers[0].capabilities) | {"threads": threads, "against": versions}
    report = BenchReport(finished, about, account)
    write_reports(report)
    benchmarks.show_summary(report)
    sys.exit(account.exit_status)
