"""What Numba's simulator needs in order to run kernels quickly, and to be strict about barriers.

Its own scheduler starts a Python thread for every CUDA thread and polls them in a busy loop. This
one runs a block's threads in turn, and starts Python threads only for a block that has a barrier.
"""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numba.cuda
import numpy as np
from numba.cuda.simulator.cudadrv.devicearray import FakeWithinKernelCUDAArray
from numba.cuda.simulator.kernel import BlockManager, _get_kernel_context
from numba.cuda.simulator.kernelapi import Dim3, FakeCUDAShared


class SimulatedCuda:
    """Stands in for `numba.cuda`, which the simulator replaces only in a kernel's own module."""

    def __getattr__(self, name: str) -> Any:
        return getattr(_get_kernel_context() or numba.cuda, name)


def as_uint32(value: int) -> int:
    return int(value) & 0xFFFFFFFF


class Block:
    """One run of a thread block. Every thread must reach the same barriers."""

    def __init__(self, body: Callable[[], None], index: Dim3, threads: list[Dim3]) -> None:
        self.body, self.index, self.threads = body, index, threads
        self.waiting_at: list[object] = []
        self.barrier: threading.Barrier | None = None
        self.workers: list[threading.Thread] = []
        self.errors: list[Exception] = []

    def run(self) -> None:
        self._run_threads(self.threads[:1], self._start_the_others_and_wait)
        if self.barrier is None:
            self._run_threads(self.threads[1:], self._diverged)
        for worker in self.workers:
            worker.join()
        if self.errors:
            raise self.errors[0]

    def _run_threads(self, threads: list[Dim3], syncthreads: Callable[[], None]) -> None:
        identity = vars(threading.current_thread())  # where the simulator looks
        identity.update(blockIdx=self.index, syncthreads=syncthreads)
        try:
            with np.errstate(all="ignore"):  # a GPU does not warn of overflow or NaN
                for identity["threadIdx"] in threads:
                    self.body()
            self._meet("the end")
        except threading.BrokenBarrierError:
            pass  # another thread has failed
        except Exception as error:
            self.errors.append(error)
            if self.barrier:
                self.barrier.abort()

    def _start_the_others_and_wait(self) -> None:
        if self.barrier is None:
            self.barrier = threading.Barrier(len(self.threads), self.release)
            for thread in self.threads[1:]:
                worker = threading.Thread(target=self._run_threads, args=([thread], self._wait))
                self.workers.append(worker)
                worker.start()
        self._meet(_caller(3))

    def _wait(self) -> None:
        self._meet(_caller(3))

    def _meet(self, place: object) -> None:
        if self.barrier:
            self.waiting_at.append(place)
            self.barrier.wait()

    def release(self) -> None:
        """Called when all threads wait, before any goes on."""
        if len(set(self.waiting_at)) > 1:
            self._diverged()
        self.waiting_at.clear()

    def _diverged(self) -> None:
        raise RuntimeError(f"the threads of block {self.index} do not reach the same barriers")


def _caller(depth: int) -> object:
    frame = sys._getframe(depth)
    return frame.f_code, frame.f_lasti


def unwrapped(argument: Any) -> Any:
    """The NumPy array within one of the simulator's, whose two wrappers slow every access."""
    return argument._item._ary if isinstance(argument, FakeWithinKernelCUDAArray) else argument


def _run_block(manager: Any, index: tuple[int, int, int], *arguments: object) -> None:
    threads = [Dim3(x, 0, 0) for x in range(manager._block_dim[0])]
    Block(partial(manager._f, *map(unwrapped, arguments)), Dim3(*index), threads).run()


def _shared_array(shared: Any, shape: int, dtype: type) -> np.ndarray:
    """The simulator's own version looks the array up and stores it in two steps, so two threads
    that arrive together can each get one of their own.
    """
    shape = shape or shared._dynshared_size // np.dtype(dtype).itemsize
    return shared._allocations.setdefault(_caller(2), np.empty(shape, dtype))


@contextmanager
def simulating() -> Iterator[None]:
    """Use this scheduler for the launches within. Their blocks must be one-dimensional."""
    with (
        patch.object(BlockManager, "run", _run_block),
        patch.object(FakeCUDAShared, "array", _shared_array),
    ):
        yield
