"""roicheck bench"""

import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import click

from roicheck.cli.options import IMPLEMENTATION, SELECTION, options
from roicheck.core.request import SUITES, Request
from roicheck.errors import InputError


@click.command()
@options("ops")
@click.option("--against", metavar="IMPL", multiple=True, help="Time this one too. Repeatable.")
@click.option("--suite", type=click.Choice(SUITES), default="large", show_default=True)
@options("threads", "budget", *IMPLEMENTATION, *(name for name in SELECTION if name != "suite"))
@options("json", "html")
def bench(against: tuple[str, ...], threads: int | None, budget: float, **given: Any) -> None:
    """Time verified kernels, beside others and beside the floor that memory sets.

    \b
    Examples:
      roicheck bench roi_align --against torchvision --against onnxruntime
      roicheck bench psroi_pool_grad --impl kernel.cu --against numba --device cuda
    """
    from roicheck.cli.output import progress, report_writer, surroundings
    from roicheck.commands.bench.race import race
    from roicheck.commands.bench.sampling import fair_environment
    from roicheck.commands.session import plan
    from roicheck.host import environment
    from roicheck.impls.opening import start
    from roicheck.report import BenchReport, races

    write_reports = report_writer(given, "render_bench")
    request, threads = Request(**given), threads or environment.cores()
    if request.device == "cudasim":
        raise InputError("the simulator is never timed")
    jobs = plan(request)
    peers = [replace(request, impl=peer, layout=None) for peer in dict.fromkeys(against)]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(start(r, fair_environment(threads))) for r in (request, *peers)
        ]
        jobs = [job for job in jobs if job[0].name in (request.ops or workers[0].profile.targets)]
        finished = [
            race(request, workers, target, entry.load(), threads, budget)
            for target, entry in progress(jobs, len(jobs), "timing")
        ]
    versions = {worker.profile.name: worker.profile.version for worker in workers[1:]}
    about = surroundings(workers[0].profile) | {"threads": threads, "against": versions}
    report = BenchReport(finished, about)
    races.show(report)
    write_reports(report)
    ours = [done.ours for done in finished]
    sys.exit(1 if any(side.void for side in ours) else 0 if any(s.seconds for s in ours) else 3)
