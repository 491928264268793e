"""A run of the gate, from its settings to its findings."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from roicheck.commands.bench.sampling import fair_environment
from roicheck.commands.gate import waivers
from roicheck.commands.gate.baseline import Baseline, Key
from roicheck.commands.gate.speed import SpeedGate
from roicheck.commands.gate.waivers import Waiver
from roicheck.commands.session import Job, Session
from roicheck.core.account import INCOMPLETE, WRONG, Account, Finding
from roicheck.core.devices import DEVICES, GPU
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError
from roicheck.fixtures.suites import is_selected
from roicheck.host import files
from roicheck.runtime.opening import is_folder, refuse_same, require_present, start

_HARDWARE = ("processor", "cores", "gpu", "device", "threads")


@dataclass(frozen=True)
class Settings:
    baseline: Path | None
    update: bool
    force: bool  # whether --update may drop or weaken a record
    against: str | None
    times: bool
    thresholds: Mapping[str, float]
    threads: int
    budget: float
    waivers: Sequence[Waiver]
    names_impl: bool  # whether the implementation was chosen, rather than fallen back on


class Gate:
    """The gate of one run. It is made first, so that a wrong setting is refused at once."""

    def __init__(self, request: Request, settings: Settings) -> None:
        self.request, self.settings = request, settings
        self.narrowed = bool(request.ops or request.cases)
        if (settings.update or settings.times) and not settings.baseline:
            raise InputError("--update and --times need --baseline FILE")
        if (settings.against or settings.times) and (
            not DEVICES[request.device].is_timed or is_folder(request)
        ):
            raise InputError("neither the emulator nor a folder of dumps can be timed")
        if settings.against is not None and not settings.against.strip():
            raise InputError("--against is empty; name an implementation, or leave it out")
        path = settings.baseline
        self.old = Baseline.read(path) if path and (path.exists() or not settings.update) else None
        if path and settings.update and not settings.force:
            files.refuse_read_only(path)
        theirs = self.old.environment.get("impl") if self.old else None
        if not settings.names_impl and theirs != Request.impl:
            what = f"the baseline is of {theirs}" if self.old else "there is no kernel to gate"
            raise InputError(f"{what}; pass --impl, or --impl numba for the built-in kernels")
        timed = self.old and any(entry.seconds for entry in self.old.entries.values())
        if settings.times and not (timed or settings.update):
            raise InputError("the baseline has no times; record them with --update --times")
        if settings.against:
            require_present(settings.against)
            refuse_same(request, settings.against, "--against")

    def selects(self, key: Key) -> bool:
        op, case = key
        return op in (self.request.ops or (op,)) and is_selected(case, self.request.cases)

    def waive(self, result: Result) -> None:
        """Mark a result as waived if the waivers cover it."""
        waivers.waive(self.settings.waivers, result, self.old, self.settings.update)

    def judge(
        self, session: Session, results: list[Result], environment: Mapping[str, Any]
    ) -> None:
        """Add the findings to the session's account, which already holds the results."""
        settings, account = self.settings, session.account
        environment = {**environment, "impl": self._impl_name(), "threads": settings.threads}
        account.findings += waivers.stale(settings.waivers, results, self.narrowed)
        if self.old and not settings.update:
            account.findings += self._changes(self.old, results, environment, account)
        times = {}
        if settings.against or settings.times:
            times = self._time(session, results, environment)
        if settings.update:
            account.findings.append(self._update(results, times, environment, account))

    def _changes(
        self, old: Baseline, results: list[Result], now: Mapping[str, Any], account: Account
    ) -> list[Finding]:
        then, findings = old.environment, old.changes(results, self.selects)
        if (device := then.get("device")) != now["device"]:
            # A job that has lost its GPU must not go on passing.
            why = f"the baseline is from {device}, and this run is on {now['device']}"
            findings.append(Finding("", "", "device changed", why, WRONG * (device == GPU.name)))
        if Path(str(impl := then.get("impl"))).stem != Path(now["impl"]).stem:
            account.warnings.append(f"the baseline is of {impl}, and this run of {now['impl']}")
        return findings

    def _impl_name(self) -> str:
        """The implementation's name. A file's is its path from the baseline's folder."""
        name, baseline = self.request.impl_name, self.settings.baseline
        return os.path.relpath(name, baseline.parent) if baseline and os.path.isfile(name) else name

    def _time(
        self, session: Session, results: list[Result], environment: Mapping[str, Any]
    ) -> dict[Key, tuple[float, float]]:
        """Gate on the speed of what passed, and return the times to record."""
        settings, account = self.settings, session.account
        passed = [job for job, r in zip(session.jobs, results, strict=True) if r.status == "pass"]
        for result in filter(lambda result: result.failed, results):
            required = self._needs_times(result.op, passed)
            account.omit(result.op, "timing", "a case that fails is not timed", required=required)
        if not passed:
            return {}
        with ExitStack() as stack:
            fair = fair_environment(settings.threads)
            new = stack.enter_context(start(self.request, fair))
            speed = SpeedGate(self.request, new, settings.thresholds, settings.budget)
            if settings.against:
                old = stack.enter_context(start(replace(self.request, impl=settings.against), fair))
                account.findings += (found := speed.against(passed, old))
                untimed = {(f.op, f.case) for f in found if f.kind == "not timed"}
                self._omit(account, passed, untimed, f"{settings.against} does not pass there")
            if settings.times and settings.update:
                return {_key(job): speed.interval(job) for job in passed}
            if settings.times:
                self._stored_times(speed, passed, environment, account)
        return {}

    def _needs_times(self, op: str, timed: list[Job]) -> bool:
        """True if nothing at all is timed, or nothing of an operator that the request names."""
        return not timed or (op in self.request.ops and all(t.name != op for t, _ in timed))

    def _omit(self, account: Account, jobs: list[Job], untimed: set[Key], reason: str) -> None:
        timed = [job for job in jobs if _key(job) not in untimed]
        for op, _ in filter(untimed.__contains__, map(_key, jobs)):
            account.omit(op, "timing", reason, required=self._needs_times(op, timed))

    def _stored_times(
        self, speed: SpeedGate, jobs: list[Job], environment: Mapping[str, Any], account: Account
    ) -> None:
        assert self.old
        if other := _other_hardware(self.old.environment, environment):
            differences = ", ".join(other)
            why = f"the baseline's times are from other hardware (they differ in {differences})"
            account.findings.append(Finding("", "", "not timed", why))
            account.omit("", "timing", "the hardware is not the baseline's", len(jobs))
            return
        stored = {key: entry.seconds for key, entry in self.old.entries.items()}
        untimed = {key for key in map(_key, jobs) if not stored.get(key)}
        self._omit(account, jobs, untimed, "the baseline has no time; use --update --times")
        account.findings += speed.against_stored(jobs, stored)

    def _update(
        self,
        results: list[Result],
        times: Mapping[Key, Sequence[float]],
        environment: Mapping[str, Any],
        account: Account,
    ) -> Finding:
        path = self.settings.baseline
        assert path
        if failures := sum(result.failed and not result.waived for result in results):
            return Finding("", "", "not recorded", f"{failures} failure(s) have no waiver", WRONG)
        if (status := account.exit_status) in (WRONG, INCOMPLETE):
            return Finding("", "", "not recorded", "not all that was asked for has passed", status)
        # Read again, since a run for other operators may have recorded them meanwhile.
        with files.locked(path):
            old = Baseline.read(path) if path.exists() else Baseline(environment, {})
            now = {(result.op, result.case): result for result in results}
            entries = {key: old.updated(now[key], times.get(key, ())) for key in now}
            new, changes = Baseline(environment, entries), []
            if old.entries:
                new, lost = self._merged(old, new)
                changes = [*self._changes(old, results, environment, account), *lost]
                changes += old.gains(results)
            if self.settings.force:
                changes = [change._replace(exit_status=0) for change in changes]
            account.findings += changes
            if losses := sum(bool(change.exit_status) for change in changes):
                why = f"{losses} change(s) would drop or weaken a record; --force accepts them"
                return Finding("", "", "not recorded", why, WRONG)
            new.write(path)
        return Finding("", "", "recorded", f"{len(results)} case(s) in {path}")

    def _merged(self, old: Baseline, new: Baseline) -> tuple[Baseline, list[Finding]]:
        """Merge into `new` the cases that the run did not select, and times that it did not take.

        The findings report any times that cannot be kept.
        """
        entries = {key: e for key, e in old.entries.items() if not self.selects(key)}
        entries |= new.entries
        kept = {
            key: then.seconds
            for key, then in old.entries.items()
            if then.seconds
            and (now := entries.get(key))
            and (now is then or not now.seconds)
            and (now.fixture, now.dtype, now.status) == (then.fixture, then.dtype, "pass")
        }
        environment, lost = dict(new.environment), []
        other = _other_hardware(old.environment, environment)
        # One environment describes all the times.
        if kept and other and (self.settings.times or "device" in other):
            why = f"{len(kept)} time(s) in the baseline are from other hardware"
            lost.append(Finding("", "", "times dropped", why, WRONG))
            kept = {key: [] for key in kept}
        elif kept:
            environment |= {key: old.environment.get(key) for key in other}
        entries |= {key: replace(entries[key], seconds=seconds) for key, seconds in kept.items()}
        return Baseline(environment, entries), lost


def _key(job: Job) -> Key:
    return job[0].name, job[1].id


def _other_hardware(then: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    return [key for key in _HARDWARE if then.get(key) != now.get(key)]
