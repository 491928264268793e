"""The two clocks: the host's, and a GPU's own."""

from collections.abc import Callable
from functools import cache
from time import perf_counter
from typing import Any, NamedTuple

from roicheck.runtime.cuda_driver import Allocation, Gpu
from roicheck.runtime.gpu_lock import exclusively
from roicheck.runtime.memory import Memory

_CACHE_BYTES = 2**28  # more than any GPU's L2 cache
# A display's watchdog ends a kernel after about two seconds.
_SHORTEST_SPIN, _LONGEST_SPIN = 0.0005, 0.25
_SPIN_BEFORE_A_WAIT = 0.005
_MOST_MISSES = 4

Work = Callable[[], Any]


class Timing(NamedTuple):
    seconds: float
    launch_seconds: float | None = None  # the host's part, where the work is on a GPU
    includes_host: bool = False  # whether a GPU may have been waiting for the host meanwhile


class HostClock:
    def __init__(self, memory: Memory) -> None:
        self._memory = memory

    def time(self, work: Work, then: Callable[[Any], Any] = lambda _: None) -> tuple[Any, Timing]:
        """Time `work`, and return `then` of its result. `then` runs once the clock has stopped."""
        result, seconds = self._memory.wall_time(work)
        return then(result), Timing(seconds)

    def sample(self, attempt: Callable[[], Timing]) -> Timing:
        """Return the first timing that can be trusted. An attempt makes one call of `time`."""
        return attempt()


class DeviceClock:
    """Device time, with a cold cache: from when the work may start until every stream is done.

    The work is queued behind a kernel that spins, and so is the start event. If that event has not
    fired by the time the stop event is queued, the device never had to wait for the host. Otherwise
    the attempt is a miss. The next spin is twice the last launch, or after a miss at least twice
    the last spin, within `_SHORTEST_SPIN` and `_LONGEST_SPIN`. After `_MOST_MISSES` misses in a
    row, the work is taken to wait for the device, and its times include the host's.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._spin, self._misses = gpu, _SHORTEST_SPIN, 0

    @exclusively()
    def time(self, work: Work, then: Callable[[Any], Any] = lambda _: None) -> tuple[Any, Timing]:
        """Time `work`, and return `then` of its result. `then` runs once the stop is queued."""
        gpu = self._gpu
        ballast, start, stop = _equipment(gpu)
        gpu.synchronize()
        gpu.fill(ballast.address, ballast.size)
        # An old driver can neither hold nor join a non-blocking stream, so there the host waits.
        if gpu.orders_all_streams:
            gpu.spin(self._spin)
            gpu.record(start)
            gpu.hold_all_streams(start)
        else:
            gpu.synchronize()
            gpu.record(start)
        began = perf_counter()
        result = work()
        launch = perf_counter() - began
        if gpu.orders_all_streams:
            gpu.join_all_streams()
        else:
            gpu.synchronize()
        gpu.record(stop)
        missed = gpu.has_fired(start)
        result = then(result)
        gpu.synchronize()
        self._adjust_spin(launch, missed)
        return result, Timing(gpu.seconds_between(start, stop), None if missed else launch, missed)

    def sample(self, attempt: Callable[[], Timing]) -> Timing:
        """Repeat an attempt until the spin outlasts its launch, or too many in a row miss."""
        timing = attempt()
        while timing.includes_host and self._misses < _MOST_MISSES:
            timing = attempt()
        return timing

    def _adjust_spin(self, launch: float, missed: bool) -> None:
        self._misses = self._misses + 1 if missed else 0
        if self._misses >= _MOST_MISSES:
            # No spin outlasts work that waits for the device. It still hides the launches before
            # the first wait, so the time is the closest upper bound to be had.
            self._spin = _SPIN_BEFORE_A_WAIT
        else:
            wanted = 2 * max(launch, self._spin if missed else 0)
            self._spin = min(max(wanted, _SHORTEST_SPIN), _LONGEST_SPIN)


@cache
def _equipment(gpu: Gpu) -> tuple[Allocation, int, int]:
    """Memory whose clearing flushes the cache, and the two events."""
    return gpu.allocate(_CACHE_BYTES), gpu.event(), gpu.event()


def clock_for(memory: Memory) -> HostClock | DeviceClock:
    """A clock for one kernel: on a GPU it learns how long that kernel takes to launch."""
    return DeviceClock(memory.gpu) if memory.gpu else HostClock(memory)
