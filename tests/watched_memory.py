"""Finds, in Numba's simulator, what a GPU would punish and the simulator lets pass.

Within `watching()` a kernel raises on an index outside its array (a negative one too), on reading
shared memory that its block has not written, and on a race: two threads use one element with no
barrier between them, and one of them changes it, unless both use atomics.
"""

import math
import threading
from collections import defaultdict
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
from numba.cuda.simulator.kernelapi import FakeCUDAAtomic

from roicheck.cuda import simulator

ATOMICS = "add", "max", "or_"


class Hazard(Exception):
    pass


class Watched:
    """A contiguous array, or a view of one, that logs each access by address."""

    barriers_passed = 0

    def __init__(self, array, log, shared=False):
        self.array, self.log, self.shared = array, log, shared
        self.shape, self.size, self.dtype = array.shape, array.size, array.dtype
        self.address = array.ctypes.data

    def __len__(self):
        return len(self.array)

    @property
    def flat(self):
        return Watched(self.array.reshape(-1), self.log, self.shared)

    def __getitem__(self, index):
        value = self.array[self._checked(index)]
        if isinstance(value, np.ndarray):
            return Watched(value, self.log, self.shared)
        self._note(index, "read")
        return value

    def __setitem__(self, index, value):
        self.array[self._checked(index)] = value
        self._note(index, self.array[index].tobytes())

    def _checked(self, index):
        indices = index if isinstance(index, tuple) else (index,)
        if not all(0 <= i < size for i, size in zip(indices, self.shape, strict=False)):
            raise Hazard(f"index {index} is outside {self.shape}")
        return index

    def _note(self, index, action):
        """`action` is "read", or the bytes written: threads may write the same value together."""
        thread = threading.current_thread()
        action = "atomic" if getattr(thread, "in_atomic", False) else action
        block, lane = thread.blockIdx.x, thread.threadIdx.x
        indices = index if isinstance(index, tuple) else (index,)
        address = self.address + sum(
            map(math.prod, zip(map(int, indices), self.array.strides, strict=True))
        )
        earlier = self.log[address, block if self.shared else None]
        if self.shared and not earlier and action in ("read", "atomic"):
            raise Hazard(f"element {index} of shared memory is used before it is written")
        for other_action, users in earlier.items():
            for other_block, barriers, other_lane in users if other_action != action else ():
                if other_block != block or (
                    barriers == self.barriers_passed and other_lane != lane
                ):
                    raise Hazard(f"threads race for element {index} of an array of {self.shape}")
        earlier.setdefault(action, set()).add((block, self.barriers_passed, lane))


def _marked(atomic):
    def marked(*arguments):
        threading.current_thread().in_atomic = True
        try:
            return atomic(*arguments)
        finally:
            threading.current_thread().in_atomic = False

    return marked


@contextmanager
def watching():
    log, lock = defaultdict(dict), threading.Lock()
    unwrapped, run_block, release = (
        simulator.unwrapped,
        simulator._run_block,
        simulator.Block.release,
    )
    note = Watched._note

    def watch_argument(argument):
        array = unwrapped(argument)
        return Watched(array, log) if isinstance(array, np.ndarray) else array

    def watch_shared(shared, shape, dtype):
        shape = shape or shared._dynshared_size // np.dtype(dtype).itemsize
        array = Watched(np.zeros(shape, dtype), log, shared=True)
        return shared._allocations.setdefault(simulator._caller(2), array)

    def start_block(manager, index, *arguments):
        if index == (0, 0, 0):  # a new launch
            log.clear()
        run_block(manager, index, *arguments)

    def count_barrier(block):
        release(block)
        Watched.barriers_passed += 1

    def note_in_turn(*arguments):
        with lock:
            note(*arguments)

    replacements = [
        (simulator, "unwrapped", watch_argument),
        (simulator, "_shared_array", watch_shared),
        (simulator, "_run_block", start_block),
        (simulator.Block, "release", count_barrier),
        (Watched, "_note", note_in_turn),
        *((FakeCUDAAtomic, name, _marked(getattr(FakeCUDAAtomic, name))) for name in ATOMICS),
    ]
    with ExitStack() as stack:
        for replacement in replacements:
            stack.enter_context(patch.object(*replacement))
        yield
