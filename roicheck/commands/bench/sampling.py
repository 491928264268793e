"""Taking interleaved samples, so that every implementation meets the same noise."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from statistics import median

from roicheck.commands.bench.statistics import median_interval
from roicheck.runtime.timing.clocks import Timing

_BATCH_SECONDS = 0.005  # a quick kernel is called this long for one sample
_MOST_ROUNDS = 300
_STEADY = 0.03


@dataclass
class Sampler:
    """The samples of one kernel's time. Each is the median of a batch of calls.

    The samples are steady once half the 95% interval of their median is within `_STEADY` of it.
    """

    run: Callable[[int], list[Timing]]
    batch: int = 1
    seconds: list[float] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)  # of every call since the warm-up

    def warm_up(self) -> None:
        self.run(1)
        # New values, and the checks around a call, can take far longer than the call.
        started = time.monotonic()
        (timing,) = self.run(1)
        cost = max(timing.seconds, time.monotonic() - started, 1e-7)
        self.batch = int(min(max(_BATCH_SECONDS / cost, 1), 50))

    def sample(self) -> None:
        timings = self.run(self.batch)
        self.seconds.append(max(median(timing.seconds for timing in timings), 1e-9))
        self.timings += timings

    @property
    def is_steady(self) -> bool:
        low, high = median_interval(self.seconds)
        return high - low <= 2 * _STEADY * median(self.seconds)


def interleave(
    samplers: Sequence[Sampler], settled: Callable[[], bool], budget: float, least_rounds: int
) -> None:
    """Sample in rounds until `settled` is true or `budget` seconds are spent."""
    for sampler in samplers:
        sampler.warm_up()
    deadline = time.monotonic() + budget
    for done in range(1, _MOST_ROUNDS + 1):
        # The order alternates, since what one kernel leaves in the cache affects the next.
        for sampler in samplers[:: 1 if done % 2 else -1]:
            sampler.sample()
        if done >= least_rounds and (settled() or time.monotonic() > deadline):
            return


def fair_environment(threads: int) -> dict[str, str]:
    """The same thread limit and the same allocation policy for every implementation."""
    limits = ("NUMBA", "OMP", "MKL", "OPENBLAS")
    return {f"{library}_NUM_THREADS": str(threads) for library in limits} | {
        # Everyone allocates from a heap that keeps its pages, as some frameworks do by themselves,
        # and gets huge pages, as NumPy does by itself.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(2**40),
        "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
        # Intel's OpenMP would spin for 200 ms, into the next one's turn.
        "KMP_BLOCKTIME": "1",
    }
