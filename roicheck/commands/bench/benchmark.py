"""One benchmark: time some implementations in turns with the floor, and verify what was timed."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from statistics import median

from roicheck.checks.verify import verify
from roicheck.commands.bench.sampling import Sampler, fair_environment, interleave
from roicheck.commands.bench.statistics import median_interval
from roicheck.commands.bench.timed import TimedKernel, Void, bytes_moved, doubts, judged_calls
from roicheck.core.account import Account
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.results import Benchmark, Measurement
from roicheck.runtime.opening import start
from roicheck.runtime.worker.client import Worker

_LEAST_ROUNDS = 8


@contextmanager
def started(requests: Sequence[Request], threads: int) -> Iterator[list[Worker]]:
    """Start a worker for each request, all at once, since a framework takes seconds to load."""
    with ExitStack() as stack, ThreadPoolExecutor(len(requests)) as pool:
        environment = fair_environment(threads)
        yield list(pool.map(lambda each: stack.enter_context(start(each, environment)), requests))


def benchmark(
    request: Request, workers: Sequence[Worker], target: Target, case: Case, budget: float
) -> Benchmark:
    """Time one case on each worker. --convention and --reference apply only to the first."""
    checking = replace(request, checks=("reference",))
    for_peers = replace(checking, convention=None, reference=None)
    measured = {worker: Measurement(worker.capabilities.name, "skip") for worker in workers}
    kernels: list[TimedKernel] = []
    for worker, measurement in measured.items():
        own = checking if worker is workers[0] else for_peers
        try:
            if _is_worth_timing(own, worker, target, case, measurement):
                kernels.append(TimedKernel(own, worker, target, case))
        except Void as void:
            _enter_void(measurement, void)
        if worker is workers[0] and not kernels and measurement.status == "skip":
            break
    floor = _time(kernels, measured, budget)
    ours, *against = measured.values()
    dtype = request.dtype or case.dtype.name
    size = bytes_moved(request, target, case)
    return Benchmark(target.name, case.id, dtype, request.device, size, floor, ours, against)


def enter(account: Account, benchmarks: Sequence[Benchmark]) -> None:
    """Enter the first worker's verdicts in the account, and any peer that was never timed."""
    for done in benchmarks:
        if done.ours.status == "skip":
            account.omit(done.op, "case", "; ".join(done.ours.notes))
        else:
            account.count(done.op, "fail" if done.ours.void else "pass")
    timed = [done.against for done in benchmarks if done.ours.status != "skip"]
    for peer in zip(*timed, strict=True):
        if all(measurement.status == "skip" for measurement in peer):
            why = f"{peer[0].impl} skipped every case: {'; '.join(peer[0].notes)}"
            account.omit("", "timing", why, len(peer), required=True)


def _is_worth_timing(
    request: Request, worker: Worker, target: Target, case: Case, measurement: Measurement
) -> bool:
    """Verify a case before it is timed, and note in `measurement` why it does not pass.

    The reference is slow on a large case, so there it judges only the quickest timed call.
    """
    if judged_calls(case) == 1:
        return True
    result = verify(request, worker, target, case, diagnose=False)
    if result.status != "pass":
        measurement.status = result.status
        measurement.notes += result.diagnosis[:1] if result.failed else result.notes
    return result.status == "pass"


def _time(
    kernels: list[TimedKernel], measured: dict[Worker, Measurement], budget: float
) -> float | None:
    """Fill in the measurements, and return the floor. If a kernel drops out, the rest restart."""
    if not kernels:
        return None
    samplers = [Sampler(kernel.time) for kernel in kernels] + [Sampler(kernels[0].time_floor)]
    try:
        interleave(samplers, lambda: all(s.is_steady for s in samplers), budget, _LEAST_ROUNDS)
    except Void as void:
        _enter_void(measured[void.worker], void)
        if next(iter(measured)) is void.worker and void.status == "skip":
            return None
        return _time([k for k in kernels if k.worker is not void.worker], measured, budget)
    floor = median(samplers.pop().seconds)
    for kernel, sampler in zip(kernels, samplers, strict=True):
        try:
            kernel.audit()
            _enter_times(measured[kernel.worker], sampler, floor)
        except Void as void:
            _enter_void(measured[kernel.worker], void)
    return floor


def _enter_times(measurement: Measurement, sampler: Sampler, floor: float) -> None:
    launches = [t.launch_seconds for t in sampler.timings if t.launch_seconds is not None]
    measurement.status, measurement.samples = "pass", sampler.seconds
    measurement.seconds = median(sampler.seconds)
    measurement.interval = median_interval(sampler.seconds)
    measurement.launch_seconds = median(launches) if launches else None
    measurement.notes += doubts(sampler.timings, floor)


def _enter_void(measurement: Measurement, void: Void) -> None:
    measurement.status = void.status
    measurement.notes.append(void.reason)
