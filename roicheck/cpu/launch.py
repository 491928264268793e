"""What the launchers share: threads, and bringing arrays to the few types that kernels take."""

import functools
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numba
import numpy as np

# Starting a thread costs about as much as processing this many elements.
ELEMENTS_PER_THREAD = 1 << 19
# Several shares per thread even out unequal tasks and busy cores.
SHARES_PER_THREAD = 8


def run_tasks(kernel: Callable[..., None], *arguments: Any, tasks: int, elements: int) -> None:
    """Call `kernel(first, stop, *arguments)` over range(tasks), in parallel if `elements` is large.

    Numba's own thread pool would slow compilation, stall small calls on a busy machine and make
    forking unsafe. These threads last for one call.
    """
    threads = min(numba.config.NUMBA_NUM_THREADS, tasks, elements // ELEMENTS_PER_THREAD)
    if threads <= 1:
        kernel(0, tasks, *arguments)
        return

    count = min(tasks, threads * SHARES_PER_THREAD)
    shares = pairwise([tasks * share // count for share in range(count + 1)])
    pending = iter(list(shares))

    def work() -> None:
        for first, stop in pending:
            kernel(first, stop, *arguments)

    with ThreadPoolExecutor(threads - 1) as pool:
        others = [pool.submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            other.result()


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

    def widen(value: Any) -> Any:
        is_narrow = isinstance(value, np.ndarray) and value.itemsize == 2
        return value.astype(np.float32) if is_narrow else value

    @functools.wraps(launcher)
    def launch(*arrays: np.ndarray, into: np.ndarray, **keywords: Any) -> None:
        if into.itemsize != 2:
            launcher(*arrays, into=into, **keywords)
            return
        wide = np.empty(into.shape, np.float32)
        launcher(*map(widen, arrays), into=wide, **{k: widen(v) for k, v in keywords.items()})
        with np.errstate(over="ignore"):
            into[...] = wide

    return launch
