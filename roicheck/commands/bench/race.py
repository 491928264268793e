"""One benchmark: verify every side, then time them together with the floor."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any

from roicheck.checks.verify import prepare, verify
from roicheck.commands.bench.sampling import Sampler, interleave
from roicheck.commands.bench.statistics import median_interval
from roicheck.core import dtypes
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.timings import Race, Side
from roicheck.impls.base import Call, Crash, Timeout
from roicheck.impls.memory import Timing
from roicheck.impls.worker.client import Worker

_LEAST_ROUNDS = 8


def stage(request: Request, worker: Worker, target: Target, case: Case) -> Call:
    trial = prepare(request, worker, target, case)
    call = Call(target, trial.case, trial.convention)
    worker.stage(call)
    return call


def race(
    request: Request,
    workers: Sequence[Worker],
    target: Target,
    case: Case,
    threads: int,
    budget: float,
) -> Race:
    """The first worker is ours. --convention applies to it alone."""
    checking = replace(request, checks=("reference",))
    requests = [checking] + [replace(checking, convention=None)] * (len(workers) - 1)
    sides = [_verified(*pair, target, case) for pair in zip(requests, workers, strict=True)]
    entrants = [
        entrant
        for entrant in zip(requests, workers, sides, strict=True)
        if sides[0].status != "skip" and entrant[2].status in ("pass", "fail")
    ]
    size, floor = _bytes_moved(request, target, case), None
    while entrants:
        try:
            floor = _time(entrants, target, case, size, threads, budget)
            break
        except _Dropout as dropout:
            entrants = [entrant for entrant in entrants if entrant[2] is not dropout.side]
    dtype = request.dtype or case.dtype.name
    return Race(target.name, case.id, dtype, request.device, size, floor, sides[0], sides[1:])


class _Dropout(Exception):
    """A side crashed while it was being timed. The others start again without it."""

    def __init__(self, side: Side, crash: Crash) -> None:
        self.side = side
        side.status = "timeout" if isinstance(crash, Timeout) else "crash"
        side.notes.append(str(crash))


def _verified(request: Request, worker: Worker, target: Target, case: Case) -> Side:
    result = verify(request, worker, target, case, diagnose=False)
    notes = (
        result.diagnosis[:1] if result.failed else result.notes if result.status == "skip" else []
    )
    return Side(worker.profile.name, result.status, notes=notes)


def _bytes_moved(request: Request, target: Target, case: Case) -> int:
    """Of the inputs that a kernel must read, and its outputs."""
    forward_outputs = case.op.outputs(case)
    arrays = {name: case.inputs.get(name, forward_outputs.get("out")) for name in target.inputs}
    if target.gradient and case.op.is_linear(case):
        del arrays["x"]
    scale = dtypes.named(request.dtype).itemsize / case.dtype.itemsize if request.dtype else 1
    return sum(
        int(array.nbytes * (scale if name in ("x", "grad_out", "out", "grad_x") else 1))
        for name, array in (arrays | target.outputs(case)).items()
        if array is not None
    )


def _time(
    entrants: list[tuple[Request, Worker, Side]],
    target: Target,
    case: Case,
    size: int,
    threads: int,
    budget: float,
) -> float | None:
    """Fill in each side's times, and return the floor's."""

    def guarded(side: Side, method: Any, *arguments: object) -> list[Timing]:
        try:
            return method(*arguments)
        except Crash as crash:
            raise _Dropout(side, crash) from None

    for request, worker, side in entrants:
        guarded(side, stage, request, worker, target, case)
    samplers = [Sampler(partial(guarded, side, worker.time)) for _, worker, side in entrants]
    _, first_worker, first_side = entrants[0]
    floors = [Sampler(partial(guarded, first_side, first_worker.time_copy, size, threads))]
    if first_worker.profile.device == "cuda" and not first_worker.profile.gpu:
        floors = []  # its arrays are on the host
    everyone = samplers + floors
    interleave(everyone, lambda: all(s.is_steady for s in everyone), budget, _LEAST_ROUNDS)
    for (_, _, side), sampler in zip(entrants, samplers, strict=True):
        side.samples, side.seconds = sampler.seconds, median(sampler.seconds)
        side.interval = median_interval(sampler.seconds)
        side.launch_seconds = median(sampler.launches) if sampler.launches else None
    return median(floors[0].seconds) if floors else None
