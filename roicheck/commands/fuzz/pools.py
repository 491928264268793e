"""Where a campaign's tasks run, and the pool of local processes."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, ProcessPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from roicheck.core.request import Request
from roicheck.errors import Unavailable
from roicheck.impls.worker.shared import worker_for
from roicheck.ops import declared

Task = Callable[..., Any]  # takes the request, its implementation, and arguments of its own


class Pool(Protocol):
    """Runs tasks on one implementation. If it breaks, it raises Unavailable."""

    slots: int  # how many tasks run at once
    warnings: tuple[str, ...]

    def submit(self, task: Task, *arguments: object) -> Future[Any]: ...

    def next_done(self, futures: Collection[Future[Any]]) -> tuple[Future[Any], Any]:
        """Wait for one of them, and return it with its task's answer."""


@dataclass
class _Processes:
    request: Request
    executor: ProcessPoolExecutor
    slots: int
    warnings: tuple[str, ...] = ()

    def submit(self, task: Task, *arguments: object) -> Future[Any]:
        with _as_unavailable():
            return self.executor.submit(_run, task, self.request, *arguments)

    def next_done(self, futures: Collection[Future[Any]]) -> tuple[Future[Any], Any]:
        future = wait(futures, return_when=FIRST_COMPLETED).done.pop()
        with _as_unavailable():
            return future, future.result()


@contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        # The kernel runs one process further down, so this is not its crash.
        raise Unavailable("a fuzzing process was killed, perhaps for want of memory") from None


def _run(task: Task, request: Request, *arguments: object) -> Any:
    declared.use(request.operators)
    return task(request, worker_for(request), *arguments)


def _follow_parent() -> None:
    def leave_with_it() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=leave_with_it, daemon=True).start()


@contextmanager
def local(request: Request, jobs: int) -> Iterator[Pool]:
    """A pool of processes on this machine."""
    executor = ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _follow_parent)
    others = set(multiprocessing.active_children())
    try:
        yield _Processes(request, executor, jobs)
    except BaseException:
        # Waiting for a task could take as long as a hung kernel.
        for process in set(multiprocessing.active_children()) - others:
            process.kill()
        raise
    finally:
        executor.shutdown(cancel_futures=True)
