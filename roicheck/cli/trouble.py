"""Reporting an error that ends a command early, with a status that is no verdict on the kernel."""

import errno
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TextIO

import click

from roicheck.errors import INTERRUPTED, RoicheckError, Unavailable

_PACKAGE = Path(__file__).parent.parent
_READER_GONE = (errno.EPIPE, errno.EIO)  # a closed pipe, a closed terminal


class Interrupted(RoicheckError):
    exit_status = INTERRUPTED


def explained(error: BaseException) -> RoicheckError:
    """Convert any exception to an error to show the user."""
    if isinstance(error, RoicheckError):
        return error
    if isinstance(error, KeyboardInterrupt):
        return Interrupted("interrupted")
    if isinstance(error, MemoryError):
        return Unavailable(f"out of memory: {error}".removesuffix(": "))
    if isinstance(error, OSError):
        return Unavailable(str(error))
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if Path(frame.filename).is_relative_to(_PACKAGE)][-1]
    where = f"{Path(ours.filename).relative_to(_PACKAGE)}:{ours.lineno}"
    return Unavailable(
        f"a bug in roicheck, at {where}: {error!r} (PYTHONDEVMODE=1 shows the traceback)",
        "".join(traceback.format_exception(error)) if sys.flags.dev_mode else "",
    )


def complain(error: RoicheckError) -> None:
    """Print an error on standard error."""
    from roicheck.report.text import visible

    message = "\n".join(map(visible, [str(error), *error.details.splitlines()]))
    click.echo(message if isinstance(error, Interrupted) else f"error: {message}", err=True)


class Outlasting:
    """A standard stream that outlasts its reader, so that `| head` does not end the run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        self._attempt(self._stream.write, text)
        return len(text)

    def flush(self) -> None:
        self._attempt(self._stream.flush)

    def _attempt(self, method: Callable[..., object], *arguments: str) -> None:
        try:
            method(*arguments)
        except OSError as error:
            # Redirect the stream, or Python would fail at exit on what is still buffered.
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            if error.errno not in _READER_GONE:
                raise
