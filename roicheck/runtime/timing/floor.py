"""The floor: the quickest plain copy that we know. It uses no array library of the kernel's."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from roicheck.runtime.cuda_driver import Gpu
from roicheck.runtime.memory import Memory
from roicheck.runtime.timing.clocks import Timing, Work, clock_for

_PARALLEL_BYTES = 2**21


class Floor:
    """A copy that reads and writes `size` bytes in all."""

    def __init__(self, memory: Memory, size: int, threads: int) -> None:
        self.size = size
        self._clock = clock_for(memory)
        half = max(size // 2, 1)
        self._copy = _device_copy(memory.gpu, half) if memory.gpu else _host_copy(half, threads)

    def time(self) -> Timing:
        return self._clock.sample(lambda: self._clock.time(self._copy)[1])


def _device_copy(gpu: Gpu, size: int) -> Work:
    target, source = gpu.allocate(size), gpu.allocate(size)
    gpu.fill(source.address, size, 0x3F)  # zeros can move faster than real data
    return partial(gpu.copy, target, source)


def _host_copy(size: int, threads: int) -> Work:
    source, target = np.ones((2, size), np.uint8)
    if size < _PARALLEL_BYTES:
        return partial(np.copyto, target, source)
    pool = ThreadPoolExecutor(threads)
    parts = [np.array_split(array, threads) for array in (target, source)]
    return lambda: list(pool.map(np.copyto, *parts))
