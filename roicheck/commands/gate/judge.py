"""A run of the gate, from its settings to its findings."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roicheck.commands.bench.sampling import fair_environment
from roicheck.commands.gate import WRONG, waivers
from roicheck.commands.gate.baseline import Baseline, Entry, Key
from roicheck.commands.gate.speed import SpeedGate
from roicheck.commands.gate.waivers import Waiver
from roicheck.commands.session import Job, Session
from roicheck.core.account import Finding
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError
from roicheck.fixtures.suites import is_selected
from roicheck.impls.loading import BUNDLED
from roicheck.impls.opening import is_folder, require_present, start

_HARDWARE = ("processor", "cores", "gpu", "device", "threads")


@dataclass(frozen=True)
class Settings:
    baseline: Path | None
    update: bool
    against: str | None
    times: bool
    thresholds: Mapping[str, float]
    threads: int
    budget: float
    waivers: Sequence[Waiver]


class Gate:
    """Made before the run, so that a wrong setting or baseline is refused at once."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self.request, self.settings = request, settings
        self.narrowed = bool(request.ops or request.cases)
        if (settings.update or settings.times) and not settings.baseline:
            raise InputError("--update and --times need --baseline FILE")
        if (settings.against or settings.times) and (
            request.device == "cudasim" or is_folder(request)
        ):
            raise InputError("neither the simulator nor a folder of dumps can be timed")
        path = settings.baseline
        self.old = Baseline.read(path) if path and (path.exists() or not settings.update) else None
        if self.old and not settings.update:
            self._require_fitting(self.old)
        if settings.against:
            require_present(settings.against)

    def _require_fitting(self, old: Baseline) -> None:
        theirs = old.environment.get("impl")
        if self.request.impl == Request.impl and theirs not in BUNDLED:
            raise InputError(f"the baseline is of {theirs}, but no --impl is given")
        if self.settings.times and not any(entry.seconds for entry in old.entries.values()):
            raise InputError("the baseline has no times; record them with --update --times")

    def selects(self, key: Key) -> bool:
        op, case = key
        return op in (self.request.ops or (op,)) and is_selected(case, self.request.cases)

    def judge(
        self, session: Session, results: list[Result], environment: Mapping[str, Any]
    ) -> list[Finding]:
        settings = self.settings
        environment = {
            **environment,
            "impl": self.request.impl_name,
            "device": session.impl.profile.device,
            "threads": settings.threads,
        }
        findings = waivers.apply(settings.waivers, results, self.narrowed)
        if self.old and not settings.update:
            findings += self.old.changes(results, self.selects)
            then, now = self.old.environment.get("device"), environment["device"]
            if then != now:
                # A job that has lost its GPU must not go on passing.
                why = f"the baseline is from {then}, and this run is on {now}"
                findings.append(Finding("", "", "device changed", why, WRONG * (then == "cuda")))
        passed = [
            job
            for job, result in zip(session.jobs, results, strict=True)
            if result.status == "pass"
        ]
        times: dict[Key, tuple[float, float]] = {}
        if passed and (settings.against or settings.times):
            with ExitStack() as stack:
                fair = fair_environment(settings.threads)
                new = stack.enter_context(start(self.request, fair))
                speed = SpeedGate(self.request, new, settings.thresholds, settings.budget)
                if settings.against:
                    old = stack.enter_context(
                        start(replace(self.request, impl=settings.against), fair)
                    )
                    findings += speed.against(passed, old)
                if settings.times and settings.update:
                    times = {(job[0].name, job[1].id): speed.interval(job) for job in passed}
                elif settings.times:
                    findings += self._stored_times(speed, passed, environment)
        if settings.update:
            findings.append(self._update(results, times, environment))
        return findings

    def _stored_times(
        self, speed: SpeedGate, jobs: list[Job], environment: Mapping[str, Any]
    ) -> list[Finding]:
        assert self.old
        stored = {key: entry.seconds for key, entry in self.old.entries.items()}
        if other := [k for k in _HARDWARE if self.old.environment.get(k) != environment.get(k)]:
            why = (
                f"the baseline's times are from other hardware (they differ in {', '.join(other)})"
            )
            return [Finding("", "", "not timed", why)]
        return speed.against_stored(jobs, stored)

    def _update(
        self,
        results: list[Result],
        times: Mapping[Key, Sequence[float]],
        environment: Mapping[str, Any],
    ) -> Finding:
        path = self.settings.baseline
        assert path
        if failures := sum(result.failed and not result.waived for result in results):
            return Finding("", "", "not recorded", f"{failures} failure(s) have no waiver", WRONG)
        if all(result.status == "skip" for result in results):
            return Finding("", "", "not recorded", "no check ran", 3)
        # A run of a few cases leaves the others as they were.
        old = self.old.entries if self.old else {}
        entries = {key: entry for key, entry in old.items() if not self.selects(key)}
        entries |= {(r.op, r.case): Entry.of(r, times.get((r.op, r.case), ())) for r in results}
        Baseline(environment, entries).write(path)
        return Finding("", "", "recorded", f"{len(results)} case(s) in {path}")
