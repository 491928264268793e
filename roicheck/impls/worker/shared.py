"""Workers that outlive one call of a function, for as long as their code is the user's latest."""

import atexit
import os
import sys
import threading
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from roicheck.core.request import Request
from roicheck.impls.dependencies import compiler_inputs
from roicheck.impls.opening import pickled, start
from roicheck.impls.worker.cleanup import temporary_folder
from roicheck.impls.worker.client import Worker
from roicheck.impls.worker.freshness import Stamp, recorded

_KEPT_PER_THREAD = 4


class WatchedWorker:
    """A worker, and the files that its code came from."""

    def __init__(self, request: Request) -> None:
        inputs = compiler_inputs(Path(str(request.impl)), request.compiler, request.cflags)
        self._is_known = inputs is not None
        self._compiled = {path: Stamp.of(path) for path in inputs or ()}
        with ExitStack() as resources:
            self._record = resources.enter_context(temporary_folder()) / "files"
            self.worker = resources.enter_context(start(request, record=self._record))
            self.close = resources.pop_all().close

    def files(self) -> dict[str, Stamp]:
        """Each file that it has read so far, as it was then."""
        return self._compiled | recorded(self._record)

    def is_fresh(self) -> bool:
        """Whether a new worker would run the same code."""
        if not (self._is_known and self._record.exists()):
            return False
        return all(stamp.still_fits(path) for path, stamp in self.files().items())


_workers: dict[int, dict[Hashable, WatchedWorker]] = {}


def worker_for(request: Request, epoch: Hashable = None) -> Worker:
    """A worker of this thread's own. A change to its files or its environment starts a new one."""
    key = _identity(request), _surroundings(), epoch
    own = _workers.setdefault(threading.get_ident(), {})
    if key in own and not own[key].is_fresh():
        own.pop(key).close()
    own[key] = own.pop(key) if key in own else WatchedWorker(request)
    if len(own) > _KEPT_PER_THREAD:
        own.pop(next(iter(own))).close()
    return own[key].worker


def _identity(request: Request) -> Hashable:
    if callable(request.impl):
        return replace(request, impl="", cases=(), seed=0), pickled(request)
    return replace(request, ops=(), cases=(), seed=0)


def _surroundings() -> Hashable:
    """What a new worker would inherit, less the variable that pytest changes for every test."""
    variables = {item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST"}
    return os.getcwd(), tuple(sys.path), frozenset(variables)


@atexit.register
def close_all() -> None:
    for own in _workers.values():
        while own:
            own.popitem()[1].close()
