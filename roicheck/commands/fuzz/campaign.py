"""A fuzzing campaign: batches of cases spread over an executor."""

import itertools
import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from roicheck.checks.verify import verify
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.commands.fuzz.failures import Failure, Kind, kind_of
from roicheck.core.recipes import generator
from roicheck.core.request import Request
from roicheck.errors import Unavailable
from roicheck.impls.worker.shared import worker_for
from roicheck.ops import target_named

_BATCH = 25
# One bug can look like many. Past this many kinds for a kernel, more would only bury the first.
_KINDS_PER_KERNEL = 4


class Batch(NamedTuple):
    op: str
    seed: int
    size: int
    start: int = 0  # where to go on, after a failure has been handed in


class Searched(NamedTuple):
    verdicts: Counter[str]
    failure: Failure | None = None
    rest: Batch | None = None


def search(
    request: Request, epoch: str, batch: Batch, known: set[Kind], seconds: float
) -> Searched:
    """Verify a batch. It returns at the first new failure, so that that is saved at once."""
    deadline, verdicts = time.monotonic() + seconds, Counter[str]()
    impl, target = worker_for(request, epoch), target_named(batch.op)
    wanted = sum(kind[0] == batch.op for kind in known) < _KINDS_PER_KERNEL
    cases = draw_cases(target.op, batch.seed, batch.size)
    for done, case in enumerate(cases[batch.start :], batch.start + 1):
        result = verify(request, impl, target, case, diagnose=wanted)
        verdicts["fail" if result.failed else result.status] += 1
        if result.failed and wanted and kind_of(result) not in known:
            rest = batch._replace(start=done) if done < len(cases) else None
            return Searched(verdicts, Failure(case, result), rest)
        if time.monotonic() > deadline:
            break
    return Searched(verdicts)


def shrink(request: Request, epoch: str, failure: Failure) -> Failure:
    return failure.shrunk(request, worker_for(request, epoch))


def targets_of(request: Request, epoch: str) -> tuple[str, ...]:
    return worker_for(request, epoch).profile.targets


@dataclass
class Campaign:
    request: Request
    folder: Path
    seconds: float = math.inf
    cases: float = math.inf
    verdicts: Counter[str] = field(default_factory=Counter)
    failures: dict[Kind, Failure] = field(default_factory=dict)  # shrunk, and saved
    # A cluster's workers outlive a campaign, but the kernels that they loaded for it must not.
    epoch: str = field(default_factory=secrets.token_hex)

    def run(self, executor: Executor, slots: int) -> Iterator[Failure]:
        """Yields each distinct failure once it is shrunk. It is saved as soon as it is found."""
        available = executor.submit(targets_of, self.request, self.epoch).result()
        if lacking := [op for op in self.request.ops if op not in available]:
            raise Unavailable(f"{self.request.impl_name} has no {', '.join(lacking)}")
        batches = self._batches(self.request.ops or available)
        deadline = time.monotonic() + self.seconds
        known: set[Kind] = set()
        running: dict[Future[Any], Path | None] = {}  # for a shrinking task, the file it replaces

        def start(task: Callable[..., Any], *arguments: object, draft: Path | None = None) -> None:
            running[executor.submit(task, self.request, self.epoch, *arguments)] = draft

        while True:
            if (left := deadline - time.monotonic()) > 0:
                for batch in itertools.islice(batches, max(slots - len(running), 0)):
                    start(search, batch, set(known), left)
            if not running:
                return
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                if draft := running.pop(future):
                    yield from self._keep(future.result(), draft)
                    continue
                verdicts, failure, rest = future.result()
                self.verdicts += verdicts
                batches = itertools.chain([rest], batches) if rest else batches
                if failure and kind_of(failure.result) not in known:
                    known.add(kind_of(failure.result))
                    failure.saved(self.request, self.folder)
                    start(shrink, failure, draft=failure.path(self.folder))

    def _batches(self, ops: Sequence[str]) -> Iterator[Batch]:
        rng, left = generator(self.request.seed, "fuzz"), self.cases
        # With few cases to spend, every kernel still gets some.
        size = int(min(_BATCH, max(self.cases / max(len(ops), 1), 1)))
        for op in itertools.cycle(ops):
            if left <= 0:
                return
            yield Batch(op, int(rng.integers(2**62)), int(min(size, left)))
            left -= size

    def _keep(self, failure: Failure, draft: Path) -> Iterator[Failure]:
        kind = kind_of(failure.result)
        if kind not in self.failures:
            self.failures[kind] = failure.saved(self.request, self.folder)
            yield self.failures[kind]
        if all(draft != kept.path(self.folder) for kept in self.failures.values()):
            draft.unlink(missing_ok=True)
