"""What the launchers share: threads, and bringing arrays to the few types that kernels take."""

import functools
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import numba
import numpy as np

THREADS: int = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
# A share is this fraction of a thread's part of the remaining tasks. Shares therefore shrink, and
# the threads finish together in spite of unequal tasks and busy cores.
SHARE_OF_REMAINDER = 1 / 4
# A share must be worth more than the cost of waking a thread.
ELEMENTS_PER_SHARE = 1 << 19


def run_tasks(kernel: Callable[..., None], *arguments: Any, tasks: int, elements: int) -> None:
    """Call `kernel(first, stop, *arguments)` over range(tasks), in parallel if `elements` is large.

    Numba's own parallel loops would slow compilation, stall small calls on a busy machine and make
    forking unsafe.
    """
    most_shares = min(tasks, elements // ELEMENTS_PER_SHARE)
    if THREADS == 1 or most_shares <= 1:
        kernel(0, tasks, *arguments)
        return
    bounds = [0]
    while remaining := tasks - bounds[-1]:
        size = max(remaining / THREADS * SHARE_OF_REMAINDER, tasks / most_shares)
        bounds.append(bounds[-1] + min(math.ceil(size), remaining))
    # Each thread, including the caller's, takes shares until it gets a None.
    queue: SimpleQueue[tuple[int, int] | None] = SimpleQueue()
    for share in [*pairwise(bounds), *[None] * THREADS]:
        queue.put(share)

    def work() -> None:
        while share := queue.get():
            kernel(*share, *arguments)

    pool = _thread_pool(THREADS - 1, os.getpid())
    futures = [pool.submit(work) for _ in range(min(THREADS, most_shares) - 1)]
    try:
        work()
    finally:
        wait(futures)
    for future in futures:
        future.result()


@functools.cache
def _thread_pool(threads: int, process: int) -> ThreadPoolExecutor:
    """A pool per process, because a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(threads, thread_name_prefix="roicheck")


def read_only(array: np.ndarray) -> np.ndarray:
    """A read-only view. Numba would compile a kernel again for each mix of writable inputs."""
    view = array.view()
    view.setflags(write=False)
    return view


def planes(array: np.ndarray) -> np.ndarray:
    """View (N, C, ...) as (N, C, elements of a plane)."""
    return array.reshape(*array.shape[:2], math.prod(array.shape[2:]))


def widens_16_bit_floats(launcher: Callable[..., None]) -> Callable[..., None]:
    """Compute in float32 and round once, since Numba's CPU target has no 16-bit floats."""

    def is_narrow(value: Any) -> bool:
        return isinstance(value, np.ndarray) and value.itemsize == 2

    def widen(value: Any) -> Any:
        return value.astype(np.float32) if is_narrow(value) else value

    @functools.wraps(launcher)
    def launch(*arrays: np.ndarray, into: Any, **keywords: Any) -> None:
        outputs = into if isinstance(into, tuple) else (into,)
        wide = tuple(np.empty(a.shape, np.float32) if is_narrow(a) else a for a in outputs)
        keywords = {name: widen(value) for name, value in keywords.items()}
        launcher(*map(widen, arrays), into=wide if outputs is into else wide[0], **keywords)
        for output, result in zip(outputs, wide, strict=True):
            if result is not output:
                with np.errstate(over="ignore"):
                    output[...] = result

    return launch
