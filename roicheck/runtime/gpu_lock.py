"""A lock on the GPU: benchmarks that name the same lock file take turns on it."""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

LOCK_VARIABLE = "ROICHECK_GPU_LOCK"

_thread = threading.local()


@contextmanager
def exclusively() -> Iterator[None]:
    """Hold the lock for a launch or a transfer, unless this thread has it already."""
    path = os.environ.get(LOCK_VARIABLE)
    if not path or getattr(_thread, "has_lock", False):
        yield
        return
    with open(path, "a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        _thread.has_lock = True
        try:
            yield
        finally:
            _thread.has_lock = False
