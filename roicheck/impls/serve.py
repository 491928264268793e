"""The worker process: it loads an implementation, then answers calls until its parent goes."""

import faulthandler
import os
import signal
import socket
import sys
import threading

from roicheck.errors import RoicheckError
from roicheck.impls import channel
from roicheck.impls.base import Crash, Malformed, Skip
from roicheck.impls.loading import load


def _die_with_parent(lifeline: int) -> None:
    # The pipe closes however the parent ends, even by SIGKILL while a kernel hangs here.
    os.read(lifeline, 1)
    os.killpg(0, signal.SIGKILL)


def main(socket_fd: int, lifeline: int) -> None:
    faulthandler.enable(all_threads=False)
    threading.Thread(target=_die_with_parent, args=(lifeline,), daemon=True).start()
    connection = socket.socket(fileno=socket_fd)
    connection.setblocking(True)
    connection.set_inheritable(False)
    harness = None
    while True:
        method, arguments = channel.receive(connection)
        try:
            if method == "load":
                harness = load(*arguments)
                reply: object = harness.profile
            else:
                reply = getattr(harness, method)(*arguments)
        except (RoicheckError, Skip, Crash, Malformed) as error:
            reply = error
        channel.send(connection, reply)
        del arguments, reply


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
