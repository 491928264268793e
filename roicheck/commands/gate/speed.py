"""The speed gate. It calls a kernel slower only when fresh processes agree, time after time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from roicheck.checks.verify import verify
from roicheck.commands.bench.sampling import Sampler, interleave
from roicheck.commands.bench.statistics import median_interval, ratio_interval
from roicheck.commands.bench.timed import TimedKernel, Void, doubts
from roicheck.commands.session import Job
from roicheck.core.account import INCOMPLETE, SLOWER, WRONG, Finding
from roicheck.core.model import Target
from roicheck.core.request import Request
from roicheck.runtime.worker.client import Worker

# Where a process's memory lands can shift all of its times by several percent, which no number of
# samples from that process would reveal.
_PROCESSES = 3
_LEAST_ROUNDS = 20
_FLOOR_CALLS = 3
_VOIDS = {"fail": ("void time", WRONG), "skip": ("not timed", INCOMPLETE)}


class Slowdown(NamedTuple):
    """The new time divided by the old, with a confidence interval."""

    low: float
    estimate: float
    high: float

    def verdict(self, allowed: float) -> str:
        if self.high <= allowed:
            return "level"
        return "slower" if self.estimate > allowed and self.low > 1 else "inconclusive"

    def is_clear(self, allowed: float) -> bool:
        return not self.low <= allowed < self.high


@dataclass(frozen=True)
class SpeedGate:
    """Compares a kernel's times with a baseline's, or with an older implementation's.

    A case is measured in up to `_PROCESSES` fresh processes. It passes as soon as one finds the
    whole interval of its slowdown within the threshold. It fails only if every one finds it slower,
    and is otherwise inconclusive.
    """

    request: Request
    new: Worker
    thresholds: Mapping[str, float]  # percentages, by target or operator; "" for the rest
    budget: float
    _doubts: dict[Job, list[str]] = field(default_factory=dict)

    def allowed(self, target: Target) -> float:
        key = next(key for key in (target.name, target.op.name, "") if key in self.thresholds)
        return 1 + self.thresholds[key] / 100

    def interval(self, job: Job) -> tuple[float, float]:
        """An interval for the new kernel's median time, for a baseline. May raise Void."""
        kernel = TimedKernel(self.request, self.new, job[0], job[1].load())
        sampler = Sampler(kernel.time)
        interleave([sampler], lambda: sampler.is_steady, self.budget, _LEAST_ROUNDS)
        self._audit(job, kernel, sampler)
        return median_interval(sampler.seconds, 0.999)

    def against_stored(
        self, jobs: Sequence[Job], stored: Mapping[tuple[str, str], Sequence[float]]
    ) -> list[Finding]:
        def measure(job: Job) -> Slowdown:
            (low, high), (old_low, old_high) = self.interval(job), stored[_key(job)]
            return Slowdown(low / old_high, (low + high) / (old_low + old_high), high / old_low)

        timed = [job for job in jobs if stored.get(_key(job))]
        return self._judge(timed, measure, [self.new], "the baseline")

    def against(self, jobs: Sequence[Job], old: Worker) -> list[Finding]:
        olds = replace(self.request, checks=("reference",))

        def measure(job: Job) -> Slowdown:
            target, case = job[0], job[1].load()
            kernels = [TimedKernel(self.request, each, target, case) for each in (self.new, old)]
            samplers = [Sampler(kernel.time) for kernel in kernels]

            def so_far() -> Slowdown:
                return Slowdown(*ratio_interval(samplers[0].seconds, samplers[1].seconds))

            allowed = self.allowed(target)
            interleave(samplers, lambda: so_far().is_clear(allowed), self.budget, _LEAST_ROUNDS)
            self._audit(job, kernels[0], samplers[0])
            kernels[1].audit()
            return so_far()

        timed, findings = [], []
        for job in jobs:
            result = verify(olds, old, job[0], job[1].load(), diagnose=False)
            if result.status == "pass":
                timed.append(job)
            else:
                name = old.capabilities.name
                why = f"{name} is no yardstick here: its verdict is '{result.status}'"
                findings.append(Finding(*_key(job), "not timed", why))
        if not timed:
            why = "no case passes on both sides"
            findings.append(Finding("", "", "not timed", why, INCOMPLETE))
        return findings + self._judge(timed, measure, [self.new, old], old.capabilities.name)

    def _judge(
        self,
        jobs: Sequence[Job],
        measure: Callable[[Job], Slowdown],
        workers: list[Worker],
        other: str,
    ) -> list[Finding]:
        history: dict[Job, list[Slowdown]] = {job: [] for job in jobs}
        findings = []
        for _ in range(_PROCESSES):
            for job, slowdowns in list(history.items()):
                try:
                    slowdowns.append(measure(job))
                except Void as void:
                    findings.append(self._void(job, void))
                    del history[job]
                    continue
                if slowdowns[-1].verdict(self.allowed(job[0])) == "level":
                    del history[job]
            for worker in workers:
                worker.stop()
        for job, slowdowns in history.items():
            allowed = self.allowed(job[0])
            slower = all(slowdown.verdict(allowed) == "slower" for slowdown in slowdowns)
            low, estimate, high = sorted(slowdowns, key=lambda s: s.estimate)[_PROCESSES // 2]
            message = (
                f"{estimate - 1:+.0%} against {other} ({low - 1:+.0%} to {high - 1:+.0%}); "
                f"{allowed - 1:.0%} is allowed"
            )
            kind = "slower" if slower else "inconclusive"
            findings.append(Finding(*_key(job), kind, message, SLOWER if slower else 0))
        level = len(jobs) - len(findings)
        summary = f"{level} of {len(jobs)} case(s) are level with {other} or faster"
        findings += [
            Finding(*_key(job), "doubtful time", doubt)
            for job in jobs
            for doubt in self._doubts.get(job, ())
        ]
        return [*findings, Finding("", "", "speed", summary)]

    def _audit(self, job: Job, kernel: TimedKernel, sampler: Sampler) -> None:
        floor = min(timing.seconds for timing in kernel.time_floor(_FLOOR_CALLS))
        kernel.audit()
        self._doubts[job] = doubts(sampler.timings, floor)

    def _void(self, job: Job, void: Void) -> Finding:
        if void.worker is not self.new:
            why = f"{void.worker.capabilities.name} is no yardstick here: {void.reason}"
            return Finding(*_key(job), "not timed", why, INCOMPLETE)
        kind, status = _VOIDS.get(void.status, ("crashed while timed", WRONG))
        return Finding(*_key(job), kind, void.reason, status)


def _key(job: Job) -> tuple[str, str]:
    return job[0].name, job[1].id
