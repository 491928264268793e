"""Progress while a command works, and its reports afterwards."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from roicheck.checks.verify import saved_path
from roicheck.cli import trouble
from roicheck.cli.options import REPORTS
from roicheck.core.account import Finding
from roicheck.core.implementation import Capabilities
from roicheck.errors import InputError
from roicheck.host import environment, files
from roicheck.report import (
    BenchReport,
    Report,
    ScoreReport,
    as_json,
    is_report,
    junit,
    markdown,
    terminal,
)

if TYPE_CHECKING:
    from roicheck.commands.session import Job

T = TypeVar("T")
Renderers = dict[type, Callable[[Any], str]]  # by the type of report


def _html() -> Renderers:
    from roicheck.report import html  # slow to import, and needs an extra

    return {Report: html.render, BenchReport: html.render_bench}


_FORMATS: dict[str, Callable[[], Renderers]] = {
    "json": lambda: {
        Report: as_json.render,
        BenchReport: as_json.render_bench,
        ScoreReport: as_json.render_scores,
    },
    "junit": lambda: {Report: junit.render},
    "markdown": lambda: {Report: markdown.render},
    "html": _html,
}


def progress(steps: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    """Yield the steps, with a progress bar on standard error if that is a terminal."""
    console = terminal.console(stderr=True)
    if console.is_terminal:
        from rich.progress import track

        steps = track(steps, doing, total, console=console, transient=True)
    yield from steps


def report_writer(options: dict[str, Any]) -> Callable[[Any], None]:
    """Pop the report options, and return a function that writes those reports.

    A path that could not be written later is refused now.
    """
    formats: dict[Path, Renderers] = {}
    force = options.pop("force", False)
    for name in REPORTS:
        if path := options.pop(name, None):
            if os.path.abspath(path) in map(os.path.abspath, formats):
                raise InputError(f"two reports would be written to {path}")
            files.require_writable(path)
            formats[path] = _FORMATS[name]()
    inputs = [options.get(name) for name in ("impl", "against", "reference", "baseline", "config")]
    inputs += [*options.get("fixtures", ()), *options.get("operators", ())]
    files.refuse_inputs(formats, inputs)
    for path in () if force else formats:
        files.refuse_all_but_reports(path, is_report)

    def write(report: Any) -> None:
        """Write every report, even if one of them fails."""
        errors = []
        for path, renderers in formats.items():
            try:
                files.write_text(path, renderers[type(report)](report))
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0]

    return write


def refuse_saved(folder: Path, jobs: Iterable["Job"]) -> None:
    """Refuse a run that could replace a case which --save has kept before."""
    for target, entry in jobs:
        files.refuse_existing(saved_path(folder, target.name, entry.id))


@contextmanager
def reporting(report: Report, write: Callable[[Report], None], verbose: bool) -> Iterator[None]:
    """Show and write the report that the block fills. If it is cut short, keep what it had."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as cause:
        if not report.results:
            raise
        error = trouble.explained(cause)
        report.account.findings.append(Finding("", "", "stopped", str(error), error.exit_status))
        trouble.complain(error)
    try:
        terminal.show(report, verbose)
    finally:
        sys.stdout.flush()  # a report may go there too
        write(report)


def surroundings(capabilities: Capabilities) -> dict[str, Any]:
    """The environment of a report: what was tested, and on what."""
    about = {
        "impl": capabilities.name,
        "impl_version": capabilities.version,
        "device": capabilities.device,
        "gpu": capabilities.gpu,
    }
    return environment.describe() | {key: value for key, value in about.items() if value}
