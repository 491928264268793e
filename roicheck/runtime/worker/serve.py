"""The worker process: it loads an implementation, then answers calls until its parent goes."""

import faulthandler
import gc
import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any

from roicheck.core.implementation import Capabilities, Crash, Malformed
from roicheck.errors import RoicheckError, Skip, Unavailable
from roicheck.runtime.loading import Source, load, prepare
from roicheck.runtime.worker import channel
from roicheck.runtime.worker.freshness import Recorder, distrust_old_bytecode
from roicheck.runtime.worker.numba_cache import distrust_old_kernels

# Waking the parent costs as much as a small call, so quick replies travel together.
_HOLD_SECONDS = 0.003


def main(socket_fd: int, started_fd: int, device: str, preload: list[str]) -> None:
    faulthandler.enable(all_threads=False)
    connection = socket.socket(fileno=socket_fd)
    connection.setblocking(True)
    connection.set_inheritable(False)
    server = _Server(connection)
    gc.disable()  # until the implementation is loaded, since imports leave little garbage
    distrust_old_kernels()
    # Loading does all this again, and can then report what is missing.
    with suppress(RoicheckError):
        prepare(device, server.forewarn)
        for module in preload:
            import_module(module)
    distrust_old_bytecode()
    # From here on, a death may be the kernel's doing.
    with socket.socket(fileno=started_fd) as started:
        started.send(b"!")
    while True:
        try:
            server.answer(*channel.receive(connection))
        except MemoryError:
            # This arose outside the kernel, whose own errors arrive as Crash.
            server.reply([Unavailable("the worker process ran out of memory")])


class _Server:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._pid = connection, os.getpid()
        self._recorder: Recorder | None = None

    def answer(self, method: Callable[..., Any], batch: list[tuple[Any, ...]]) -> None:
        """Reply to each set of arguments, up to the first that raises.

        The method is `load`, or a method of Harness.
        """
        while batch:
            replies: list[Any] = []
            due = time.monotonic() + _HOLD_SECONDS
            try:
                while batch and (not replies or time.monotonic() < due):
                    replies.append(self._call(method, *batch.pop(0)))
            except (RoicheckError, Skip, Crash, Malformed) as error:
                replies.append(error)
                batch.clear()
            self.reply(replies)

    def reply(self, replies: list[Any]) -> None:
        if self._recorder:
            self._recorder.save()
        channel.send(self._connection, replies)

    def forewarn(self, error: Exception) -> None:
        """Send the current call's error ahead, in case this process dies before it replies."""
        channel.send(self._connection, error)

    def _call(self, method: Any, *arguments: Any) -> Any:
        try:
            if method is load:
                return self._load(*arguments)
            return getattr(self._harness, method.__name__)(*arguments)
        finally:
            # A child that the kernel forked has come back here, and must not answer too.
            if os.getpid() != self._pid:
                os._exit(0)

    def _load(self, source: Source) -> Capabilities:
        self._recorder = Recorder(source.record) if source.record else None
        prepare(source.device, self.forewarn)
        self._harness = load(source)
        gc.freeze()  # or a collection, perhaps inside a timed call, walks every imported module
        gc.enable()
        return self._harness.capabilities


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], sys.argv[4:])
