"""Cleaning up even if this process is killed, when no `finally` of its own would run."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def afterwards(*command: str) -> Iterator[None]:
    """Run a shell command when the block ends, or when this process does.

    A shell waits on a pipe, which closes however we end. A thread in a worker would need the GIL,
    and PR_SET_PDEATHSIG fires when the starting *thread* ends and spares the worker's children.
    """
    shell = subprocess.Popen(
        ["/bin/sh", "-c", 'read _; command -p "$@"', "roicheck-cleanup", *command],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,  # out of reach of the terminal's Ctrl-C and hang-up
    )
    try:
        yield
    finally:
        shell.communicate(b"\n")


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Make a folder that is removed when the block ends, or when this process does."""
    folder = tempfile.mkdtemp(prefix="roicheck-")
    with afterwards("rm", "-rf", "--", folder):
        yield Path(folder)
