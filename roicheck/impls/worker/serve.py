"""The worker process: it loads an implementation, then answers calls until its parent goes."""

import faulthandler
import gc
import os
import signal
import socket
import sys
import threading
import time
from importlib import import_module
from typing import Any

from roicheck.errors import RoicheckError
from roicheck.impls.base import Crash, Malformed, Profile, Skip
from roicheck.impls.loading import Source, load
from roicheck.impls.worker import channel

# Waking the parent costs as much as a small call, so quick replies travel together.
_HOLD_SECONDS = 0.003


def _die_with_parent(lifeline: int) -> None:
    # The pipe closes however the parent ends, even by SIGKILL while a kernel hangs here.
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main(socket_fd: int, lifeline: int, preload: list[str]) -> None:
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    connection = socket.socket(fileno=socket_fd)
    connection.setblocking(True)
    connection.set_inheritable(False)
    for module in preload:
        import_module(module)
    server = _Server()
    while True:
        _answer(connection, server)


class _Server:
    """The harness's methods, once `load` has made one."""

    def load(self, source: Source) -> Profile:
        self._harness = load(source)
        gc.freeze()  # or a collection, perhaps inside a timed call, walks every imported module
        return self._harness.profile

    def __getattr__(self, method: str) -> Any:
        return getattr(self._harness, method)


def _answer(connection: socket.socket, server: _Server) -> None:
    """Reply to each set of arguments in a batch, up to the first that raises."""
    method, batch = channel.receive(connection)
    while batch:
        replies: list[Any] = []
        due = time.monotonic() + _HOLD_SECONDS
        try:
            while batch and (not replies or time.monotonic() < due):
                replies.append(getattr(server, method)(*batch.pop(0)))
        except (RoicheckError, Skip, Crash, Malformed) as error:
            replies.append(error)
            batch.clear()
        channel.send(connection, replies)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
