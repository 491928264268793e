"""What Numba's simulator needs in order to run kernels quickly and reliably."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
from numba.cuda.simulator.kernelapi import FakeCUDAShared


def _shared_array(shared: Any, shape: int, dtype: type) -> np.ndarray:
    """The simulator's own version looks the array up and stores it in two steps, so two threads
    that arrive together can each get one of their own.
    """
    caller = sys._getframe(1)
    return shared._allocations.setdefault((caller.f_code, caller.f_lasti), np.empty(shape, dtype))


@contextmanager
def simulating() -> Iterator[None]:
    """The simulator polls its threads in a busy loop, so each wait at a barrier or for an atomic's
    lock costs one of Python's time slices. Short slices also interleave the threads more finely.
    """
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with patch.object(FakeCUDAShared, "array", _shared_array):
            yield
    finally:
        sys.setswitchinterval(usual)
