"""Starting and ending a worker process. This module imports little, so one can start early."""

import ast
import os
import re
import select
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from roicheck.core.devices import DEVICES
from roicheck.errors import Unavailable
from roicheck.host import imports
from roicheck.runtime.worker.cleanup import afterwards

_SERVE = "roicheck.runtime.worker.serve"
_PRINTED_BYTES = 2000
_PIPE_BYTES = 2**20  # no pipe holds more


class Process:
    """A worker and whatever it starts. None of them outlives this process."""

    def __init__(
        self, device: str, environment: Mapping[str, str], *preload: str, main: str = _SERVE
    ) -> None:
        ours = {
            "PYTHONPATH": imports.for_worker(),
            "PYTHONUNBUFFERED": "1",
            "NUMBA_ENABLE_CUDASIM": "0",
        }
        if DEVICES[device].runs_cuda:
            ours["TRITON_INTERPRET"] = "0"
        # JAX would take three quarters of the GPU in each worker.
        usual = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self._earlier_oom_kills = _oom_kills()
        variables = {**usual, **os.environ, **environment, **ours}
        try:
            with ExitStack() as resources:
                self._start(variables, main, (device, *preload), resources)
                self._resources = resources.pop_all()
        except (OSError, RuntimeError) as error:  # no more processes, threads, files or memory
            raise Unavailable(f"the worker process could not start: {error}") from None

    def _start(
        self,
        environment: Mapping[str, str],
        main: str,
        arguments: tuple[str, ...],
        resources: ExitStack,
    ) -> None:
        with ExitStack() as theirs:
            self.socket, connection = socket.socketpair()
            self._started, started = socket.socketpair()
            resources.enter_context(self.socket)
            resources.enter_context(self._started)
            handles = [theirs.enter_context(end).fileno() for end in (connection, started)]
            serve = [sys.executable, "-P", "-m", main]
            self._popen = subprocess.Popen(
                [*serve, *map(str, handles), *arguments],
                bufsize=0,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=environment,
                pass_fds=handles,
                start_new_session=True,  # one group, so that its own children can be killed too
            )
        resources.enter_context(afterwards("kill", "-s", "KILL", "--", f"-{self._popen.pid}"))
        self._output = _Tail(self._popen)
        threading.Thread(target=self._hang_up_when_it_ends, daemon=True).start()

    def _hang_up_when_it_ends(self) -> None:
        # A child of the worker may hold the socket open, and a crash would pass for a timeout.
        self._popen.wait()
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def printed(self) -> str:
        """The tail of what the process has printed since the last call."""
        # Python's report of a fatal signal goes on to list our own frames and every module.
        lines = self._output.take().partition("\nExtension modules:")[0].splitlines()
        ours = (os.path.dirname(os.path.dirname(__file__)), "<frozen")
        return "\n".join(line for line in lines if not any(word in line for word in ours)).strip()

    def ending(self) -> str:
        """Say how the process ended, once it has hung up. Raises Unavailable for a host's fault."""
        try:
            status = self._popen.wait(2)
        except subprocess.TimeoutExpired:
            return "the process closed its connection"
        if status == -signal.SIGKILL and _oom_kills() > self._earlier_oom_kills:
            raise Unavailable("the system ran out of memory, and killed the worker process")
        if not self._started.recv(1, socket.MSG_PEEK):
            said = self.printed().rpartition("\n")[2]
            raise Unavailable(f"the worker process could not start: {said or _in_words(status)}")
        return _in_words(status)

    def kill(self) -> None:
        """Kill the process and its children, and wait until it has gone."""
        self._resources.close()
        self._popen.kill()
        self._popen.wait()


class _Tail:
    """The last bytes that a process has printed. The rest is dropped as it comes."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdout
        self._pipe, self._kept, self._lock = process.stdout, b"", threading.Lock()
        os.set_blocking(self._pipe.fileno(), False)
        threading.Thread(target=self._follow, daemon=True).start()

    def take(self) -> str:
        with self._lock:
            if not self._pipe.closed:
                self._read()
            kept, self._kept = self._kept, b""
        return kept.decode(errors="replace")

    def _follow(self) -> None:
        readable = select.poll()
        readable.register(self._pipe, select.POLLIN)
        while not self._pipe.closed and readable.poll():
            with self._lock:
                if self._read() == b"":
                    self._pipe.close()

    def _read(self) -> bytes | None:
        """Read a chunk: empty at the end of the output, or None if there is nothing yet."""
        chunk = self._pipe.read(_PIPE_BYTES)
        self._kept = (self._kept + (chunk or b""))[-_PRINTED_BYTES:]
        return chunk


def _in_words(status: int) -> str:
    if status >= 0:
        return f"the process exited with status {status}"
    if status == -signal.SIGKILL:
        return (
            "the process was killed by SIGKILL, which may be no fault of the kernel's: "
            "it is what a system that is short of memory sends"
        )
    name = next((known.name for known in signal.Signals if known == -status), -status)
    return f"the process was killed by {name} ({signal.strsignal(-status)})"


def _oom_kills() -> int:
    """How many processes Linux has killed for want of memory."""
    with suppress(OSError, KeyError):
        return int(dict(map(str.split, Path("/proc/vmstat").read_text().splitlines()))["oom_kill"])
    return 0


_early: dict[str, Process] = {}


def start_early(device: str, impl: object, operators: Iterable[Path]) -> None:
    """Have a process do its imports while this one does its own, which halves the start-up."""
    preload = ["torch"] * any(map(_starts_with_torch, operators))
    _early[device] = Process(device, {}, *_needed_by(impl, device), *preload)


def _needed_by(impl: object, device: str) -> list[str]:
    """The slow modules that an implementation is sure to import."""
    if impl != "numba":
        return []
    if DEVICES[device].runs_cuda:
        return ["roicheck.runtime.worker.quick_numba_cuda"]
    return ["roicheck.cpu.jit"]


def _starts_with_torch(file: Path) -> bool:
    """True if a file imports torch before it runs any code that could configure torch."""
    with suppress(OSError, SyntaxError, ValueError):  # loading the file will report it
        module = ast.parse(file.read_bytes())
        for statement in module.body[ast.get_docstring(module) is not None :]:
            if not isinstance(statement, ast.Import | ast.ImportFrom):
                break
            if re.match(r"(import|from) torch\b", ast.unparse(statement)):
                return True
    return False


def start(device: str, impl: object, environment: Mapping[str, str]) -> Process:
    if device in _early and not environment:
        return _early.pop(device)
    return Process(device, environment, *_needed_by(impl, device))


def discard_early() -> None:
    while _early:
        _early.popitem()[1].kill()
