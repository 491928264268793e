"""The life of a worker process. It imports little, so that one can be started very early."""

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress

_PRINTED_BYTES = 2000


class Process:
    def __init__(self, device: str, environment: Mapping[str, str], *preload: str) -> None:
        self.socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._output = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        ours = {
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in [*sys.path, ""]),
            "PYTHONUNBUFFERED": "1",
            "NUMBA_ENABLE_CUDASIM": str(int(device == "cudasim")),
        }
        with theirs:
            handles = (theirs.fileno(), lifeline)
            self._popen = subprocess.Popen(
                [
                    sys.executable,
                    "-P",
                    "-m",
                    "roicheck.impls.worker.serve",
                    *map(str, handles),
                    *preload,
                ],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env={**os.environ, **environment, **ours},
                pass_fds=handles,
                start_new_session=True,  # one group, so that its own children can be killed too
            )
        os.close(lifeline)

    def printed(self) -> str:
        """The end of what it has printed since this was last asked."""
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _PRINTED_BYTES, 0))
        text = self._output.read().decode(errors="replace")
        self._output.truncate(0)
        self._output.seek(0)
        # Python's report of a fatal signal goes on to list our own frames and every module.
        lines = text.partition("\nExtension modules:")[0].splitlines()
        ours = (os.path.dirname(os.path.dirname(__file__)), "<frozen")
        return "\n".join(line for line in lines if not any(word in line for word in ours)).strip()

    def ending(self) -> str:
        """How it ended, once it has hung up."""
        try:
            status = self._popen.wait(2)
        except subprocess.TimeoutExpired:
            return "the process closed its connection"
        if status >= 0:
            return f"the process exited with status {status}"
        name = next((known.name for known in signal.Signals if known == -status), -status)
        return f"the process was killed by {name} ({signal.strsignal(-status)})"

    def kill(self) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._popen.pid, signal.SIGKILL)
        self._popen.wait()
        self.socket.close()
        self._output.close()
        os.close(self._lifeline)


_early: dict[str, Process] = {}


def start_early(device: str, impl: object) -> None:
    """Have a process do its imports while this one does its own, which halves the start-up."""
    preload = ["roicheck.cpu.jit"] if (device, impl) == ("cpu", "numba") else []
    _early[device] = Process(device, {}, *preload)


def start(device: str, environment: Mapping[str, str]) -> Process:
    return (
        _early.pop(device) if device in _early and not environment else Process(device, environment)
    )


def discard_early() -> None:
    while _early:
        _early.popitem()[1].kill()
