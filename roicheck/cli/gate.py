"""roicheck gate"""

import sys
from contextlib import ExitStack
from typing import Any

import click

from roicheck.cli import settings
from roicheck.cli.options import FILE, RUN, is_given, options
from roicheck.core.request import Request
from roicheck.errors import InputError

_DEFAULT_THRESHOLD = 10.0


@click.command()
@click.option(
    "--config",
    type=FILE,
    is_eager=True,
    callback=settings.apply,
    help="The settings file.  [default: the nearest, in this folder or above]",
)
@click.option("--baseline", type=FILE, help="Fail on what is worse than in this file.")
@click.option("--update", is_flag=True, help="Record the baseline instead.")
@click.option("--against", metavar="IMPL", help="Fail if slower than this implementation.")
@click.option("--times", is_flag=True, help="Record times in the baseline, or gate on them.")
@click.option(
    "--threshold",
    metavar="[OP=]PERCENT",
    multiple=True,
    help="The slowdown allowed. Repeatable.  [default: 10]",
)
@click.option(
    "--force", is_flag=True, help="Replace files that exist, and let --update weaken the baseline."
)
@options("threads", "budget", *RUN)
def gate(config: settings.File, threshold: tuple[str, ...], **given: Any) -> None:
    """Stop a change that makes a kernel wrong, less accurate or slower.

    Any option can also stand in roicheck.toml, or under [tool.roicheck] in pyproject.toml.

    \b
    Examples:
      roicheck gate --impl kernels.c --baseline roicheck.json --update
      roicheck gate --impl kernels.c --baseline roicheck.json --junit report.xml
      roicheck gate --impl new.so --against old.so --suite large --threshold roi_align=5
    """
    from roicheck.cli.output import progress, refuse_saved, report_writer, reporting, surroundings
    from roicheck.commands.gate.judge import Gate, Settings
    from roicheck.commands.session import open_session
    from roicheck.host import environment
    from roicheck.ops import declared
    from roicheck.report import Report

    given["config"], force = config.path, given["force"]
    write_reports = report_writer(given)
    del given["config"]
    save, jobs = given.pop("save"), given.pop("jobs")
    verbose, threads = given.pop("verbose"), given.pop("threads") or environment.cores()
    own = ("baseline", "update", "against", "times", "budget")
    chosen = {name: given.pop(name) for name in own}
    request = Request(**given)
    declared.use(request.operators)
    config.require_known()
    judge = Gate(
        request,
        Settings(
            **chosen,
            force=force,
            thresholds=_thresholds(threshold),
            threads=threads,
            waivers=config.waivers,
            names_impl=is_given("impl"),
        ),
    )
    with ExitStack() as verifying:
        session = verifying.enter_context(open_session(request))
        if save and not force:
            refuse_saved(save, session.jobs)
        about = surroundings(session.impl.capabilities)
        read = {"settings": str(config.path) if config.path else None}
        report = Report([], about | read, session.account)
        with reporting(report, write_reports, verbose):
            for result in progress(session.results(save, jobs), len(session), "verifying"):
                judge.waive(result)
                report.results.append(result)
                report.account.add(result)
            verifying.close()  # the session's worker must not disturb the timing
            judge.judge(session, report.results, about)
    sys.exit(report.account.exit_status)


def _thresholds(texts: tuple[str, ...]) -> dict[str, float]:
    from roicheck.core.attributes import Attribute
    from roicheck.ops import target_named

    thresholds = {"": _DEFAULT_THRESHOLD}
    for text in texts:
        op, _, amount = text.rpartition("=")
        percent = Attribute("threshold", float).parse(amount.strip().removesuffix("%"))
        if percent < 0 or (0 < percent < 1 and "%" not in amount):
            raise InputError(f"a threshold is a percentage: write 10 or 0.5%, not {amount}")
        thresholds[op and target_named(op).name] = percent
    return thresholds
