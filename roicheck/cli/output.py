"""Progress while a command works, and its report files afterwards."""

from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

from roicheck.cli.options import REPORTS
from roicheck.errors import InputError
from roicheck.host import environment, files
from roicheck.impls.base import Profile
from roicheck.report import terminal

T = TypeVar("T")


def progress(steps: Iterable[T], total: int | None, doing: str) -> Iterator[T]:
    """A bar on standard error, if that is a terminal."""
    console = terminal.console(stderr=True)
    if console.is_terminal:
        from rich.progress import track

        steps = track(steps, doing, total, console=console, transient=True)
    yield from steps


def report_writer(options: dict[str, Any], function: str = "render") -> Callable[[Any], None]:
    """Takes the report options out, and fails now if a report could not be written later."""
    renderers: dict[Path, Callable[[Any], str]] = {}
    for name in REPORTS:
        if path := options.pop(name, None):
            if path in renderers:
                raise InputError(f"two reports would be written to {path}")
            files.require_writable(path)
            module = import_module(f"roicheck.report.{'as_json' if name == 'json' else name}")
            renderers[path] = getattr(module, function)

    inputs = [options.get("impl"), options.get("baseline"), *options.get("fixtures", ())]
    files.refuse_inputs(renderers, inputs)

    def write(report: Any) -> None:
        for path, render in renderers.items():
            files.write_text(path, render(report))

    return write


def surroundings(profile: Profile) -> dict[str, Any]:
    about = {"impl_version": profile.version, "gpu": profile.gpu}
    return environment.describe() | {key: value for key, value in about.items() if value}
