"""Workers that outlive one call of a function, for test suites and for fuzzing."""

import atexit
import threading
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path

from roicheck.core.request import Request
from roicheck.impls.opening import pickled, start
from roicheck.impls.worker.client import Worker

_KEPT_PER_THREAD = 4
_workers: dict[int, dict[Hashable, Worker]] = {}


def worker_for(request: Request, epoch: Hashable = None) -> Worker:
    """A worker of this thread's own. A new epoch, or a changed kernel, starts a new one."""
    if callable(request.impl):
        key: Hashable = (replace(request, impl="", cases=(), seed=0), pickled(request), epoch)
    else:
        file = Path(str(getattr(request.impl, "__file__", request.impl))).absolute()
        changed = file.stat().st_mtime_ns if file.is_file() else None
        key = (replace(request, ops=(), cases=(), seed=0), file, changed, epoch)
    own = _workers.setdefault(threading.get_ident(), {})
    own[key] = own.pop(key) if key in own else start(request)
    if len(own) > _KEPT_PER_THREAD:
        own.pop(next(iter(own))).close()
    return own[key]


@atexit.register
def close_all() -> None:
    for own in _workers.values():
        while own:
            own.popitem()[1].close()
