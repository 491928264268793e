"""A pool of processes that share this one's tasks, for `run --jobs` and `fuzz --jobs`."""

import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from itertools import chain, zip_longest
from typing import Any, Generic, TypeVar

from roicheck.runtime.worker import channel
from roicheck.runtime.worker.process import Process

T = TypeVar("T")
Opener = Callable[[], AbstractContextManager[Callable[[Any], T]]]


class Assistant:
    """A process that is sent an opener, and then answers with the function that it opens."""

    def __init__(self) -> None:
        self._process = Process("cpu", {}, main=__name__)

    def ask(self, question: object, timeout: float | None = None) -> Any:
        """Return the answer. Raises the function's error, or EOFError or OSError on a crash."""
        self._process.socket.settimeout(timeout)
        channel.send(self._process.socket, question)
        answer, error = channel.receive(self._process.socket)
        if error:
            raise error
        return answer

    def ending(self) -> str:
        return self._process.ending()

    def kill(self) -> None:
        self._process.kill()


class Pool(Generic[T]):
    """Iterates over `task(number)` for each number of the batches. One process does a whole batch.

    The batches of a section share what they load, so a process keeps to one section while it can.
    Another process starts after each of the `delays`, in seconds. It is sent `opener`, which
    gives it a `task` of its own. This process works too, and the others can only save time: a task
    that one of them cannot finish is done again here, where its error is raised in its turn.
    """

    def __init__(
        self,
        sections: Sequence[Sequence[range]],
        task: Callable[[int], T],
        opener: Opener[T],
        delays: Sequence[float],
    ) -> None:
        self._task, self._opener, self._delays = task, opener, delays
        self._sections = [deque(section) for section in sections]
        self._unclaimed = deque(self._sections)
        self._answers: dict[int, Future[T | None]] = {
            number: Future() for section in sections for batch in section for number in batch
        }
        self._assistants: list[Assistant] = []
        self._closed, self._starting = threading.Event(), threading.Lock()
        self.was_shared = False  # whether another process has started

    def __iter__(self) -> Iterator[T]:
        try:
            for delay in self._delays:
                with suppress(RuntimeError):  # no more threads
                    threading.Thread(target=self._supply, args=(delay,), daemon=True).start()
            own = self._batches()
            for number in list(self._answers):
                while not self._answers[number].done() and (batch := next(own, None)):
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
            for section in self._sections:
                section.clear()
        self._closed.set()
        while self._assistants:
            self._assistants.pop().kill()

    def _batches(self) -> Iterator[range]:
        """One process's batches: those of whole sections, and then those that others have left."""
        for section in chain(_taken(self._unclaimed), self._sections):
            yield from _taken(section)

    def _supply(self, delay: float) -> None:
        """Start a process, and send it tasks until none is left or the process dies."""
        self._closed.wait(delay)
        with suppress(Exception):
            with self._starting:
                if not any(self._sections):
                    return
                self._assistants.append(assistant := Assistant())
                self.was_shared = True
            assistant.ask(self._opener)
            for batch in self._batches():
                answers: list[T] = []
                try:
                    answers = [assistant.ask(number) for number in batch]
                finally:
                    for number, answer in zip_longest(batch, answers):
                        self._answers[number].set_result(answer)


def _taken(shared: deque[T]) -> Iterator[T]:
    """Take from a queue that other threads take from too, until it is empty."""
    with suppress(IndexError):
        while True:
            yield shared.popleft()


def _assist(connection: socket.socket) -> None:
    connection.setblocking(True)
    with channel.receive(connection)() as task:
        channel.send(connection, ("ready", None))
        while True:
            question = channel.receive(connection)
            try:
                channel.send(connection, (task(question), None))
            except Exception as error:
                channel.send(connection, (None, error))


if __name__ == "__main__":
    os.write(int(sys.argv[2]), b"started")
    _assist(socket.socket(fileno=int(sys.argv[1])))
