"""An implementation in a process of its own, so that nothing it does can end the run."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from roicheck.errors import RoicheckError
from roicheck.impls import channel
from roicheck.impls.base import Call, Crash, Implementation, Outcome, Timeout
from roicheck.impls.loading import Source
from roicheck.impls.memory import Timing

_PRINTED_BYTES = 2000
_LOADING_SECONDS = 120  # at least: importing a framework is slow, and no kernel's fault


class LoadCrash(RoicheckError):
    exit_status = 1


class Worker(Implementation):
    """The process is reused between calls, and started anew after it dies."""

    def __init__(
        self,
        source: Source,
        timeout: float,
        environment: Mapping[str, str] | None = None,
        resources: contextlib.ExitStack | None = None,
    ) -> None:
        self.source, self.timeout, self.environment = source, timeout, environment or {}
        self._resources = resources or contextlib.ExitStack()
        self._output = self._resources.enter_context(tempfile.TemporaryFile("w+b", buffering=0))  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self._start()
        except Crash as crash:
            printed = self.printed()
            self.close()
            raise LoadCrash(f"{source.name} failed to load: {crash}", printed) from None
        except BaseException:
            self.close()
            raise

    def call(self, call: Call) -> Outcome:
        return self._ask("call", _lean(call))

    def stage(self, call: Call) -> None:
        self._ask("stage", _lean(call))

    def time(self, count: int) -> list[Timing]:
        return self._ask("time", count)

    def time_copy(self, size: int, threads: int, count: int) -> list[Timing]:
        return self._ask("time_copy", size, threads, count)

    def printed(self) -> str:
        self._output.seek(max(self._output.seek(0, os.SEEK_END) - _PRINTED_BYTES, 0))
        text = self._output.read().decode(errors="replace")
        self._output.truncate(0)
        self._output.seek(0)
        # Python's report of a fatal signal goes on to list our own frames and every module.
        lines = text.partition("\nExtension modules:")[0].splitlines()
        return "\n".join(
            line
            for line in lines
            if os.path.dirname(__file__) not in line and "<frozen" not in line
        ).strip()

    def restart(self) -> None:
        """Forget whatever the implementation has kept from earlier calls."""
        self._stop()

    def close(self) -> None:
        self._stop()
        self._resources.close()

    def _start(self) -> None:
        self._socket, theirs = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        environment = {
            **os.environ,
            **self.environment,
            "PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in [*sys.path, ""]),
            "PYTHONUNBUFFERED": "1",
            "NUMBA_ENABLE_CUDASIM": str(int(self.source.device == "cudasim")),
        }
        with theirs:
            handles = (theirs.fileno(), lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "roicheck.impls.serve", *map(str, handles)],
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                env=environment,
                pass_fds=handles,
                start_new_session=True,  # one group, so that its own children can be killed too
            )
        os.close(lifeline)
        self.profile = self._exchange("load", (self.source,), max(self.timeout, _LOADING_SECONDS))

    def _ask(self, method: str, *arguments: object) -> Any:
        if self._process is None:
            self._start()
        try:
            return self._exchange(method, arguments, self.timeout)
        except Crash:
            # After an error, a CUDA context fails every later call too.
            if self.source.device != "cpu":
                self._stop()
            raise

    def _exchange(self, method: str, arguments: object, timeout: float) -> Any:
        self._socket.settimeout(timeout)
        try:
            channel.send(self._socket, (method, arguments))
            reply = channel.receive(self._socket)
        except TimeoutError:
            self._stop()
            raise Timeout(f"no answer within {timeout:g} s (--timeout)") from None
        except (EOFError, ConnectionError):
            raise Crash(_ending(self._stop(grace=2))) from None
        except BaseException:
            self._stop()
            raise
        if isinstance(reply, Exception):
            raise reply
        return reply

    def _stop(self, grace: float = 0) -> int:
        process, self._process = self._process, None
        if process is None:
            return 0
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(grace)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        self._socket.close()
        os.close(self._lifeline)
        return process.wait()


def _lean(call: Call) -> Call:
    return replace(call, case=replace(call.case, inputs=call.inputs, expected={}))


def _ending(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    name = next((known.name for known in signal.Signals if known == -status), f"signal {-status}")
    return f"the process was killed by {name} ({signal.strsignal(-status)})"
