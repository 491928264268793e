"""Where a campaign's tasks run: in processes on this machine, or on a cluster."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import partial
from queue import LifoQueue
from typing import Any, Protocol

from roicheck.core.request import Request
from roicheck.errors import Unavailable
from roicheck.ops import declared
from roicheck.runtime.pool import Assistant
from roicheck.runtime.worker.shared import worker_for

Task = Callable[..., Any]  # takes the request, its implementation, and arguments of its own


class Pool(Protocol):
    """Runs tasks on one implementation. If it breaks, it raises Unavailable."""

    slots: int  # how many tasks run at once
    warnings: tuple[str, ...]

    def submit(self, task: Task, *arguments: object) -> Future[Any]: ...

    def next_done(self, futures: Collection[Future[Any]]) -> tuple[Future[Any], Any]:
        """Wait for one of the futures, and return it with its task's answer."""


class _Local:
    warnings: tuple[str, ...] = ()

    def __init__(self, request: Request, slots: int, resources: ExitStack) -> None:
        self.slots = slots
        # The assistants are killed before the threads are joined, since a kernel may hang.
        self._threads = resources.enter_context(ThreadPoolExecutor(slots))
        self._idle: LifoQueue[Assistant] = LifoQueue()
        for _ in range(slots):
            assistant = Assistant()
            resources.callback(assistant.kill)
            self._threads.submit(self._open, assistant, request)

    def submit(self, task: Task, *arguments: object) -> Future[Any]:
        return self._threads.submit(self._ask, task, *arguments)

    def next_done(self, futures: Collection[Future[Any]]) -> tuple[Future[Any], Any]:
        future = wait(futures, return_when=FIRST_COMPLETED).done.pop()
        return future, future.result()

    def _open(self, assistant: Assistant, request: Request) -> None:
        try:
            assistant.ask(partial(_opened, request))
        finally:
            self._idle.put(assistant)

    def _ask(self, *question: object) -> Any:
        assistant = self._idle.get()
        try:
            return assistant.ask(question)
        except (EOFError, ConnectionError):
            # The kernel runs one process further down, so this is not its crash.
            raise Unavailable("a fuzzing process was killed, perhaps for want of memory") from None
        finally:
            self._idle.put(assistant)


@contextmanager
def _opened(request: Request) -> Iterator[Callable[[Any], Any]]:
    def run(question: Any) -> Any:
        task, *arguments = question
        declared.use(request.operators)
        return task(request, worker_for(request), *arguments)

    yield run


@contextmanager
def local(request: Request, jobs: int) -> Iterator[Pool]:
    """A pool of processes on this machine."""
    with ExitStack() as resources:
        yield _Local(request, jobs, resources)
