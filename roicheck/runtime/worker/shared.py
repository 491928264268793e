"""Workers that are reused between API calls, until the user's code changes."""

import atexit
import os
import sys
import threading
from collections.abc import Hashable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from roicheck.core.request import Request
from roicheck.errors import Unavailable
from roicheck.runtime.dependencies import compiler_inputs
from roicheck.runtime.opening import pickled, start
from roicheck.runtime.worker.cleanup import temporary_folder
from roicheck.runtime.worker.client import Worker
from roicheck.runtime.worker.freshness import Stamp, recorded

_KEPT_PER_THREAD = 4


class WatchedWorker:
    """A worker, and the files that its code came from."""

    def __init__(self, request: Request, campaign: str) -> None:
        self.campaign, self.is_closed = campaign, False
        inputs = compiler_inputs(Path(str(request.impl)), request.compiler, request.cflags)
        self._is_known = inputs is not None
        paths = (*(inputs or ()), *map(os.path.abspath, request.operators))
        self._compiled = {path: Stamp.of(path) for path in paths}
        with ExitStack() as resources:
            self._record = resources.enter_context(temporary_folder()) / "files"
            self.worker = resources.enter_context(start(request, record=self._record))
            self._resources = resources.pop_all()

    def close(self) -> None:
        self.is_closed = True
        self._resources.close()

    def files(self) -> dict[str, Stamp]:
        """Each file that the worker has read so far, stamped at the time of reading."""
        try:
            return self._compiled | recorded(self._record)
        except OSError as error:
            raise Unavailable(
                f"the worker could not list the files that it read: {error}"
            ) from None

    def is_fresh(self) -> bool:
        """True if a new worker would run the same code."""
        if not (self._is_known and self._record.exists()):
            return False
        return all(stamp.still_fits(path) for path, stamp in self.files().items())


_workers: dict[int, dict[Hashable, WatchedWorker]] = {}  # by thread


def worker_for(request: Request) -> Worker:
    """This thread's worker for a request. A change of files or environment starts a new one."""
    return watched_worker_for(request).worker


def watched_worker_for(request: Request, campaign: str = "") -> WatchedWorker:
    """This thread's watched worker for a request. Each campaign has workers of its own."""
    key = _identity(request), _surroundings(), campaign
    own = _workers.setdefault(threading.get_ident(), {})
    stale = [k for k, kept in own.items() if kept.is_closed or (k == key and not kept.is_fresh())]
    for old in stale:
        own.pop(old).close()
    own[key] = own.pop(key) if key in own else WatchedWorker(request, campaign)
    if len(own) > _KEPT_PER_THREAD:
        own.pop(next(iter(own))).close()
    return own[key]


def _identity(request: Request) -> Hashable:
    if callable(request.impl):
        return replace(request, impl="a function", cases=(), seed=0), pickled(request)
    return replace(request, ops=(), cases=(), seed=0)


def _surroundings() -> Hashable:
    """What a new worker would inherit, less the variable that pytest changes for every test."""
    variables = {item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST"}
    return os.getcwd(), tuple(sys.path), frozenset(variables)


def _all() -> list[WatchedWorker]:
    return [kept for own in list(_workers.values()) for kept in list(own.values())]


def close_campaign(campaign: str) -> None:
    """End a campaign's workers, in every thread."""
    for kept in _all():
        if kept.campaign == campaign:
            kept.close()


@atexit.register
def _close_all() -> None:
    for kept in _all():
        kept.close()
