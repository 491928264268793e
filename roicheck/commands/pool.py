"""Sharing numbered tasks with other processes, and getting the answers in order.

This process works too, and the others join in as they become ready. They can only save time: a
task that one of them cannot finish is done again here, where its error is raised in its turn.
"""

import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from itertools import zip_longest
from typing import Any, Generic, TypeVar

from roicheck.errors import Unavailable
from roicheck.impls.worker import channel
from roicheck.impls.worker.process import Process

T = TypeVar("T")
Opener = Callable[[], AbstractContextManager[Callable[[int], T]]]


class Pool(Generic[T]):
    """Iterates over `task(number)` for each number of the batches. One process does a whole batch.

    Another process starts after each of the `delays`, in seconds. It is sent `opener`, which
    gives it a `task` of its own.
    """

    def __init__(
        self,
        batches: Sequence[range],
        task: Callable[[int], T],
        opener: Opener[T],
        delays: Sequence[float],
    ) -> None:
        self._task, self._opener, self._delays = task, opener, delays
        self._waiting = deque(batches)
        self._answers: dict[int, Future[T | None]] = {
            number: Future() for batch in batches for number in batch
        }
        self._processes: list[Process] = []
        self._closed, self._starting = threading.Event(), threading.Lock()
        self.was_shared = False  # whether another process has started

    def __iter__(self) -> Iterator[T]:
        try:
            for delay in self._delays:
                with suppress(RuntimeError):  # no more threads
                    threading.Thread(target=self._supply, args=(delay,), daemon=True).start()
            for number in list(self._answers):
                while not self._answers[number].done() and (batch := self._take()):
                    for taken in batch:
                        self._answers[taken].set_result(self._task(taken))
                answer = self._answers[number].result()
                del self._answers[number]
                yield self._task(number) if answer is None else answer
        finally:
            self.close()

    def close(self) -> None:
        """End the other processes."""
        with self._starting:
            self._waiting.clear()
        self._closed.set()
        while self._processes:
            self._processes.pop().kill()

    def _take(self) -> range | None:
        with suppress(IndexError):
            return self._waiting.popleft()
        return None

    def _supply(self, delay: float) -> None:
        """Start a process, and hand it tasks until they or it come to an end."""
        self._closed.wait(delay)
        with suppress(OSError, EOFError, MemoryError, Unavailable):
            with self._starting:
                if not self._waiting:
                    return
                self._processes.append(process := Process("cpu", {}, main=__name__))
                self.was_shared = True
            _ask(process, self._opener)
            while batch := self._take():
                answers: list[T] = []
                try:
                    answers = [_ask(process, number) for number in batch]
                finally:
                    for number, answer in zip_longest(batch, answers):
                        self._answers[number].set_result(answer)


def _ask(process: Process, question: object) -> Any:
    channel.send(process.socket, question)
    return channel.receive(process.socket)


def _assist(connection: socket.socket) -> None:
    connection.setblocking(True)
    with channel.receive(connection)() as task:
        channel.send(connection, "ready")
        while True:
            channel.send(connection, task(channel.receive(connection)))


if __name__ == "__main__":
    _assist(socket.socket(fileno=int(sys.argv[1])))
