"""The speed gate. It calls a kernel slower only when fresh processes agree, time after time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from roicheck.checks.verify import verify
from roicheck.commands.bench.race import stage
from roicheck.commands.bench.sampling import Sampler, interleave
from roicheck.commands.bench.statistics import median_interval, ratio_interval
from roicheck.commands.gate import SLOWER, WRONG
from roicheck.commands.session import Job
from roicheck.core.model import Target
from roicheck.core.request import Request
from roicheck.impls.base import Crash
from roicheck.impls.worker.client import Worker
from roicheck.report import Finding

# Where a process's memory lands can shift all of its times by several percent, which no number of
# samples from that process would reveal.
_PROCESSES = 3
_LEAST_ROUNDS = 20


class Slowdown(NamedTuple):
    """New time over old."""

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
    request: Request
    new: Worker
    thresholds: Mapping[str, float]  # percentages, by target or operator; "" for the rest
    budget: float

    def allowed(self, target: Target) -> float:
        key = next(key for key in (target.name, target.op.name, "") if key in self.thresholds)
        return 1 + self.thresholds[key] / 100

    def interval(self, job: Job) -> tuple[float, float]:
        """The new kernel's time alone, for a baseline."""
        stage(self.request, self.new, job[0], job[1].load())
        sampler = Sampler(self.new.time)
        interleave([sampler], lambda: sampler.is_steady, self.budget, _LEAST_ROUNDS)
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
            samplers = [Sampler(worker.time) for worker in (self.new, old)]
            for worker in (self.new, old):
                stage(self.request, worker, target, case)

            def so_far() -> Slowdown:
                return Slowdown(*ratio_interval(samplers[0].seconds, samplers[1].seconds))

            allowed = self.allowed(target)
            interleave(samplers, lambda: so_far().is_clear(allowed), self.budget, _LEAST_ROUNDS)
            return so_far()

        timed, findings = [], []
        for job in jobs:
            result = verify(olds, old, job[0], job[1].load(), diagnose=False)
            if result.status == "pass":
                timed.append(job)
            else:
                why = f"{old.profile.name} is no yardstick here: its verdict is '{result.status}'"
                findings.append(Finding(*_key(job), "not timed", why))
        if not timed:
            findings.append(Finding("", "", "not timed", "no case passes on both sides", 3))
        return findings + self._judge(timed, measure, [self.new, old], old.profile.name)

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
                except Crash as crash:
                    findings.append(Finding(*_key(job), "crashed while timed", str(crash), WRONG))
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
        summary = (
            f"{len(jobs) - len(findings)} of {len(jobs)} case(s) are level with {other} or faster"
        )
        return [*findings, Finding("", "", "speed", summary)]


def _key(job: Job) -> tuple[str, str]:
    return job[0].name, job[1].id
