"""The worker process: it loads an implementation, then answers calls until its parent goes."""

import faulthandler
import os
import signal
import socket
import sys
import threading
from importlib import import_module

from roicheck.errors import RoicheckError
from roicheck.impls import channel
from roicheck.impls.base import Crash, Malformed, Skip
from roicheck.impls.loading import load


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
    harness = None
    while True:
        method, batch = channel.receive(connection)
        try:
            while batch:
                if method == "load":
                    harness = load(*batch.pop(0))
                    channel.send(connection, harness.profile)
                else:
                    channel.send(connection, getattr(harness, method)(*batch.pop(0)))
        except (RoicheckError, Skip, Crash, Malformed) as error:
            channel.send(connection, error)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:])
