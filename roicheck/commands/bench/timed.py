"""A kernel that is being timed, for `bench` and the speed gate. Its time may turn out void."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median

from roicheck.checks.verify import prepare, verify
from roicheck.core import dtypes
from roicheck.core.account import WRONG
from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import (
    Call,
    Capabilities,
    Crash,
    Implementation,
    Malformed,
    Outcome,
    Timeout,
)
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.results import Status
from roicheck.errors import RoicheckError, Skip
from roicheck.runtime.timing.clocks import Timing
from roicheck.runtime.timing.staging import TimedCall
from roicheck.runtime.worker.client import Worker

# The reference judges as many timed calls as this much work allows, and at least one.
_JUDGING_WORK, _MOST_JUDGED = 3e7, 16
_FAR_UNDER = 4  # times quicker than the floor
_STATUSES: dict[type, Status] = {
    Malformed: "fail",
    Skip: "skip",
    Timeout: "timeout",
    Crash: "crash",
}


class Void(RoicheckError):
    """A kernel's time means nothing, because it crashed, skipped, was wrong or cheated."""

    exit_status = WRONG

    def __init__(self, kernel: "TimedKernel", status: Status, reason: str) -> None:
        subject = f"{kernel.worker.capabilities.name} {kernel.target.name} {kernel.case.id}"
        super().__init__(f"the time of {subject} is void: {reason}")
        self.worker, self.status, self.reason = kernel.worker, status, reason


class TimedKernel:
    """A kernel being timed. Every method raises Void if it crashes, is wrong or cheats."""

    def __init__(self, request: Request, worker: Worker, target: Target, case: Case) -> None:
        self.request = replace(request, checks=("reference",))
        self.worker, self.target, self.case = worker, target, case
        with self._watching():
            trial = prepare(request, worker, target, case)
            worker.stage(Call(trial.target, trial.case, trial.convention), judged_calls(case))

    def time(self, count: int) -> list[Timing]:
        with self._watching():
            return self.worker.time(count)

    def time_floor(self, count: int) -> list[Timing]:
        size = bytes_moved(self.request, self.target, self.case)
        threads = int(self.worker.environment.get("OMP_NUM_THREADS", 1))
        with self._watching():
            return self.worker.time_floor(size, threads, count)

    def audit(self) -> None:
        """End the timing, and hold the quickest calls to the reference."""
        with self._watching():
            for timed in self.worker.audit():
                self._judge(timed)

    def _judge(self, timed: TimedCall) -> None:
        replay = _Replay(self.worker.capabilities, timed.outputs)
        arguments = self.request, replay, self.target, timed.case
        # The whole check costs more, for its notes, so it only confirms and words a failure.
        if not any(found.failed for found in prepare(*arguments).comparisons.values()):
            return
        if (result := verify(*arguments, diagnose=False)).failed:
            raise Malformed(f"a timed call, on new values, is wrong. {result.diagnosis[0]}")

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except (Malformed, Skip, Crash) as error:
            status = next(word for cls, word in _STATUSES.items() if isinstance(error, cls))
            raise Void(self, status, str(error)) from None


@dataclass
class _Replay(Implementation):
    """An implementation that answers with the outputs of a timed call."""

    capabilities: Capabilities
    outputs: Arrays

    def call(self, call: Call) -> Outcome:
        return Outcome(self.outputs)


def judged_calls(case: Case) -> int:
    return int(min(max(_JUDGING_WORK / max(case.op.reference.cost(case).work, 1), 1), _MOST_JUDGED))


def bytes_moved(request: Request, target: Target, case: Case) -> int:
    """The size in bytes of the inputs that a kernel must read, and of its outputs."""
    signature = case.signature
    target = target.on(case)
    arrays = case.inputs | signature.outputs(case)
    like = signature.input_gradients | signature.output_gradients if target.gradient else {}
    dtype = dtypes.named(request.dtype) if request.dtype else case.dtype
    return sum(
        math.prod(arrays[like.get(name, name)].shape)
        * signature.tensors[name].type_in(dtype).itemsize
        for name in (*target.reads(case), *target.output_names)
    )


def doubts(timings: Sequence[Timing], floor: float | None) -> list[str]:
    """What a reader should know about a time that is not void."""
    seconds, found = median(timing.seconds for timing in timings), []
    if floor and seconds * _FAR_UNDER < floor:
        found.append(
            f"its time is {seconds / floor:.2g} of the floor, far under it: either the case lets "
            "it leave most of its input unread, or its work is not being timed"
        )
    if includes_host(timings):
        found.append(
            "its time includes the host's, and is an upper bound: it waits for the GPU inside "
            "the call, or the driver is older than CUDA 12.5"
        )
    return found


def includes_host(timings: Sequence[Timing]) -> bool:
    """True if at least half of the timings include the host's time, so that the median may."""
    return 2 * sum(timing.includes_host for timing in timings) >= len(timings)
