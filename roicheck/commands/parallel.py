"""Verifying cases in several processes, with the verdict that one process would give."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from roicheck.core.devices import DEVICES
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.host import environment
from roicheck.runtime.pool import Opener, Pool

# A process takes about a second to start, which is the time of this many small cases.
_CASES_PER_PROCESS, _LONG_SECONDS = 100, 2
_SMALL_CASE_BYTES = 1.5e9  # for a process and its worker, if each has imported a framework


@dataclass(frozen=True)
class Verification:
    request: Request
    operators: Sequence[str]  # of each case that is to be verified
    groups: Sequence[str | None]  # of each case
    verify: Callable[[int], Result]  # verifies one case in this process
    opener: Opener[Result]  # opens `verify` in another process
    restart: Callable[[], None]  # restarts the implementation, so that it forgets earlier calls
    doubt: Callable[[str], None]  # says why the run cannot pass, though no case fails

    @property
    def count(self) -> int:
        return len(self.groups)

    def results(self, processes: int | None) -> Iterator[Result]:
        """Yield the results in order. With None, use as many processes as there is room for."""
        if not processes:
            return self._automatic()
        return iter(self._pool(0, [0] * (min(processes, self.count) - 1)))

    def _automatic(self) -> Iterator[Result]:
        """Yield the results from as many processes as there is room for.

        A plug-in may hold a file or a device that two processes cannot share. So the first failure
        is tried again alone, and stands unless one process passes every case up to and including
        that one. If it does, the rest run in that process too. A race in the kernel looks the same,
        so the run is then incomplete.
        """
        pool = self._pool(0, self._delays())
        for index, result in enumerate(pool):  # noqa: B007
            if result.failed and pool.was_shared:
                break
            yield result
        else:
            return
        pool.close()
        self.restart()
        if self.verify(index).failed or not (alone := self._passes_in_turn(index)):
            yield result
            yield from self._pool(index + 1, self._delays())
            return
        self.doubt(
            f"{result.op} {result.case} failed beside other processes and passed alone, so the "
            "cases were run one at a time. Either the processes share a file or a device, and "
            "need --jobs 1, or the kernel has a race"
        )
        yield alone
        yield from map(self.verify, range(index + 1, self.count))

    def _passes_in_turn(self, last: int) -> Result | None:
        self.restart()
        for index in range(last + 1):
            if (result := self.verify(index)).failed:
                return None
        return result

    def _pool(self, first: int, delays: list[float]) -> Pool[Result]:
        """A pool that keeps each group in one process, where it shows what a kernel remembers."""
        groups = self.groups
        starts = [
            at
            for at in range(first, self.count)
            if at == first or not groups[at] or groups[at] != groups[at - 1]
        ]
        batches = [range(*ends) for ends in pairwise([*starts, self.count])]
        sections = [[*own] for _, own in groupby(batches, lambda batch: self.operators[batch[0]])]
        return Pool(sections, self.verify, self.opener, delays)

    def _delays(self) -> list[float]:
        """The delay before each further process. With few cases, they must first prove slow."""
        request = self.request
        # Processes would only take turns on a GPU.
        if DEVICES[request.device].is_gpu or request.suite == "huge":
            return []
        is_small = request.suite == "standard" and not request.fixtures
        needed = _SMALL_CASE_BYTES if is_small else 3 * request.max_bytes
        room = min(environment.cores(), int(environment.free_memory() // needed), self.count)
        work = self.count * DEVICES[request.device].slowdown
        return [_LONG_SECONDS * (work < n * _CASES_PER_PROCESS) for n in range(1, room)]
