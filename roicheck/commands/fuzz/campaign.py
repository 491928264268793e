"""A fuzzing campaign: batches of cases spread over a pool."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from roicheck.checks.verify import verify
from roicheck.commands.fuzz.drawing import draw_case
from roicheck.commands.fuzz.failures import Bucket, Failure, bucket_of
from roicheck.commands.fuzz.pools import Pool
from roicheck.core.account import Account
from roicheck.core.implementation import Capabilities, Implementation
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.ops import target_named

# The first round is short, so that every kernel soon has a turn.
_FIRST_BATCH, _BATCH = 5, 25
# One bug can look like many. Past this many buckets for a kernel, more would only bury the first.
_BUCKETS_PER_KERNEL = 4


class Batch(NamedTuple):
    op: str
    numbers: range  # of its cases


class Searched(NamedTuple):
    results: list[Result]
    failure: Failure | None = None
    rest: Batch | None = None


def describe(request: Request, impl: Implementation) -> Capabilities:
    return impl.capabilities


def search(
    request: Request, impl: Implementation, batch: Batch, known: set[Bucket], seconds: float
) -> Searched:
    """Verify a batch. Stop at the first new failure, so that it can be saved at once."""
    deadline = time.monotonic() + seconds
    target = target_named(batch.op)
    results = []
    wanted = sum(bucket[0] == batch.op for bucket in known) < _BUCKETS_PER_KERNEL
    for number in batch.numbers:
        case = draw_case(target.op, request.seed, number)
        result = verify(request, impl, target, case, diagnose=wanted)
        results.append(replace(result, picture=None))
        if result.failed and wanted and bucket_of(result) not in known:
            rest = batch.numbers[len(results) :]
            return Searched(results, Failure(case, result), Batch(batch.op, rest) if rest else None)
        if time.monotonic() > deadline:
            break
    return Searched(results)


def shrink(request: Request, impl: Implementation, failure: Failure) -> Failure:
    return failure.shrunk(request, impl)


@dataclass
class Campaign:
    request: Request
    account: Account
    folder: Path
    seconds: float = math.inf
    cases: float = math.inf
    tally: Counter[str] = field(default_factory=Counter)  # of pass, fail and skip
    failures: dict[Bucket, Failure] = field(default_factory=dict)  # shrunk, and saved
    _drafts: dict[Future[Any], Failure] = field(default_factory=dict)  # saved, and being shrunk

    @property
    def results(self) -> list[Result]:
        """The result of each distinct failure, including those that an early end left unshrunk."""
        return [failure.result for failure in (*self.failures.values(), *self._drafts.values())]

    def summary(self) -> str:
        passed, failed, skipped = (self.tally[verdict] for verdict in ("pass", "fail", "skip"))
        counts = f"{passed} passed, {failed} failed, {skipped} skipped"
        kept = f"; {len(self.results)} kept as distinct failures in {self.folder}"
        return counts + kept if self.results else counts

    def run(self, pool: Pool, ops: Sequence[str]) -> Iterator[Failure]:
        """Yield each distinct failure once it is shrunk. It is saved as soon as it is found."""
        batches, deadline = self._batches(ops), time.monotonic() + self.seconds
        known: set[Bucket] = set()
        running: set[Future[Any]] = set()
        untried = dict.fromkeys(ops)
        while True:
            if (left := deadline - time.monotonic()) > 0:
                for batch in itertools.islice(batches, max(pool.slots - len(running), 0)):
                    running.add(pool.submit(search, batch, set(known), left))
                    untried.pop(batch.op, None)
            if not running:
                break
            future, answer = pool.next_done(running)
            running.remove(future)
            if future in self._drafts:
                yield from self._keep(answer, self._drafts.pop(future))
                continue
            results, failure, rest = answer
            self._enter(results)
            batches = itertools.chain([rest], batches) if rest else batches
            if failure and bucket_of(failure.result) not in known:
                known.add(bucket_of(failure.result))
                draft = failure.saved(self.request, self.folder)
                running.add(shrinking := pool.submit(shrink, failure))
                self._drafts[shrinking] = draft
        for op in untried:
            reason = "the search ended before its turn"
            self.account.omit(op, "operator", reason, required=op in self.request.ops)

    def _enter(self, results: list[Result]) -> None:
        for result in results:
            self.account.add(result)
            self.tally["fail" if result.failed else result.status] += 1

    def _batches(self, ops: Sequence[str]) -> Iterator[Batch]:
        """Yield rounds of one batch for each kernel. A small number of cases is shared evenly."""
        start, left, most = 0, self.cases, _FIRST_BATCH
        while ops:
            size = int(min(most, max(left / len(ops), 1)))
            for op in ops:
                if left <= 0:
                    return
                yield Batch(op, range(start, start + size))
                left -= size
            start, most = start + size, _BATCH

    def _keep(self, failure: Failure, draft: Failure) -> Iterator[Failure]:
        bucket, path = bucket_of(failure.result), draft.path(self.folder)
        if bucket not in self.failures:
            self.failures[bucket] = failure.saved(self.request, self.folder)
            yield self.failures[bucket]
        if all(path != kept.path(self.folder) for kept in self.failures.values()):
            path.unlink(missing_ok=True)
