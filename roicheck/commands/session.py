"""A whole run: the implementation, the selected cases, and a result for each pair."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from roicheck.checks.diagnosis.conclusion import concluded
from roicheck.checks.inputs.schedule import refused
from roicheck.checks.verify import skipped, verify
from roicheck.commands.parallel import Verification
from roicheck.core import dtypes, layouts
from roicheck.core.account import BAD_INPUT, Account, Finding
from roicheck.core.implementation import Capabilities, Implementation, digest
from roicheck.core.model import Case, Target
from roicheck.core.request import Request
from roicheck.core.results import Result
from roicheck.errors import InputError, some
from roicheck.fixtures import suites
from roicheck.ops import CONVENTIONS, TARGETS, declared, target_named, unknown_convention
from roicheck.runtime import opening, recorded
from roicheck.runtime.loading import Source, is_bundled
from roicheck.runtime.worker.client import Worker

Job = tuple[Target, suites.Entry]

_MOST_TIMEOUTS = 3


def targets(request: Request) -> list[Target]:
    """The targets that a request names, or all. Any other mistyped name is refused here too."""
    declared.use(request.operators)
    opening.refuse_own_reference(request)
    if request.dtype:
        dtypes.named(request.dtype)
    if request.layout:
        layouts.named(request.layout)
    if request.convention and request.convention not in CONVENTIONS:
        raise unknown_convention(request.convention)
    return [target_named(name) for name in dict.fromkeys(request.ops or TARGETS)]


def plan(request: Request, fresh: bool = False, lazily: bool = False) -> list[Job]:
    """Every pair of a target and a case to run. `fresh` ignores the stored standard suite.

    The cases in a user's files are all read at once, to refuse a wrong one early, unless `lazily`.
    """
    chosen = targets(request)
    entries = suites.select(request, dict.fromkeys(target.op for target in chosen), fresh)
    for entry in entries if request.fixtures and not lazily else ():
        entry.load()
    return [(target, entry) for target in chosen for entry in entries if entry.op is target.op]


def open_account(
    request: Request, capabilities: Capabilities, jobs: list[Job] | None = None
) -> Account:
    """Open an account that lists the operators that cannot run. `jobs` is the plan, if any."""
    account = Account(request, capabilities.warnings)
    if loosened := str(request.tolerance(capabilities.precision)):
        account.warnings.append(f"the bounds were loosened: {loosened}")
    planned = TARGETS if jobs is None else dict.fromkeys(target.name for target, _ in jobs)
    # An operator is required if it is named, and expected if it has a fixture or a user's kernel.
    is_own = not is_bundled(capabilities.name) and capabilities.is_live
    is_narrowed = request.cases and any(op in planned for op in capabilities.targets)
    own = capabilities.targets if is_own and not is_narrowed else ()
    account.required |= {*own}
    covered = {TARGETS[op].op for op in capabilities.targets}
    given = [op for op in planned if request.fixtures and TARGETS[op].op not in covered]
    for op in dict.fromkeys(request.ops or (*own, *given)):
        if op not in capabilities.targets:
            reason = f"{capabilities.name} does not have it"
        elif op not in planned:
            reason = "none of the selected cases is of it"
        else:
            continue
        account.omit(op, "operator", reason, required=bool(request.ops))
    for op in (op for op in request.ops or planned if op in capabilities.untested):
        account.omit(op, "operator", capabilities.untested[op], required=True)
    if jobs and request.suite == "standard" and not (request.fixtures or request.cases):
        for name in (name for name in planned if name in capabilities.targets):
            if refusals := TARGETS[name].op.refused:
                reason = f"{some(list(refusals), 3)}, since {next(iter(refusals.values()))}"
                account.omit(name, "case", reason, len(refusals))
            for reason in TARGETS[name].op.samples.untried():
                account.omit(name, "case", reason)
    return account


def runnable(jobs: list[Job], capabilities: Capabilities) -> list[Job]:
    """The jobs that the implementation has a kernel for."""
    return [job for job in jobs if job[0].name in capabilities.targets]


@dataclass(frozen=True)
class Session:
    request: Request
    impl: Implementation
    jobs: list[Job]
    account: Account

    def __len__(self) -> int:
        return len(self.jobs)

    def results(self, save: Path | None = None, processes: int | None = 1) -> Iterator[Result]:
        """Yield the result of each job, in order.

        If `processes` is None, there are as many as the machine has room for. The diagnoses are
        complete only once the last result has been taken.
        """
        yield from concluded(self._verdicts(save, processes), self.impl)
        if variants := refused(self.request, self.impl.capabilities):
            reason = f"{self.impl.capabilities.name} does not accept {', '.join(variants)} input"
            self.account.omit("", "check", reason, len(variants), required="huge" in variants)

    def _verdicts(self, save: Path | None, processes: int | None) -> Iterator[Result]:
        verifier = _Verifier(self.request, self.impl, self.jobs)

        def here(index: int) -> Result:
            nonlocal save
            try:
                return verifier.verdict(save, index)
            except InputError as error:
                if not save:
                    raise
                # A full disk is no reason to lose the verdicts.
                self.account.findings.append(Finding("", "", "not saved", str(error), BAD_INPUT))
                save = None
                return here(index)

        if not (isinstance(self.impl, Worker) and self.request.is_by_name):
            return map(here, range(len(self)))
        elsewhere = partial(_verifying, self.request, self.impl.source, save)
        groups = [entry.op.samples.role_of(entry.id).group for _, entry in self.jobs]
        doubt = partial(self.account.omit, "", "operator", required=True)
        operators, stop = [entry.op.name for _, entry in self.jobs], self.impl.stop
        verification = Verification(self.request, operators, groups, here, elsewhere, stop, doubt)
        return verification.results(processes)


@dataclass(frozen=True)
class _Verifier:
    """Verifies jobs by their numbers, and gives up on a kernel that keeps timing out."""

    request: Request
    impl: Implementation
    jobs: list[Job]
    timeouts: Counter[str] = field(default_factory=Counter)  # in a row, by kernel

    def verdict(self, save: Path | None, index: int) -> Result:
        target, entry = self.jobs[index]
        result = self._verdict(save, target, case := entry.load())
        arrays = case.inputs | case.expected
        result.fixture_hash = digest(arrays, case.attrs, case.convention, case.atol)
        return result

    def _verdict(self, save: Path | None, target: Target, case: Case) -> Result:
        trial = self.request, self.impl, target, case
        if self.timeouts[target.name] >= _MOST_TIMEOUTS:
            reason = f"not tried, after {_MOST_TIMEOUTS} time-outs in a row"
            return replace(skipped(*trial), notes=[reason], is_required=True)
        result = verify(*trial, save=save, alone=False)
        self.timeouts[target.name] += 1
        if result.status != "timeout":
            del self.timeouts[target.name]
        return result


@contextmanager
def _verifying(
    request: Request, source: Source, save: Path | None
) -> Iterator[Callable[[int], Result]]:
    """Reopen the session in another process, reusing what the first has compiled."""
    jobs = plan(request, lazily=True)
    with Worker(source, request.timeout, {}, ExitStack()) as impl:
        yield partial(_Verifier(request, impl, runnable(jobs, impl.capabilities)).verdict, save)


def _may_be_recorded(target: Target, entry: suites.Entry) -> bool:
    """False for the gradient of a case that has none recorded, as in a dump of inference."""
    return not target.gradient or bool(entry.load().expected.keys() & target.output_names)


@contextmanager
def open_session(request: Request, live: bool = False) -> Iterator[Session]:
    """Open a request's session. `live` refuses dumps and recordings, which cannot run a call."""
    if opening.is_folder(request) and not live:
        from roicheck.runtime.dumps import Dumps

        dumps = Dumps(request)
        jobs = plan(dumps.selection)
        account = open_account(request, dumps.capabilities, jobs)
        yield Session(dumps.request, dumps, runnable(jobs, dumps.capabilities), account)
        return
    # Planned first, so that a wrong fixture is refused before any of the user's code runs.
    jobs = plan(request)
    if request.impl == recorded.NAME and not live:
        record = recorded.Recorded(request)
        jobs = [job for job in jobs if request.ops or _may_be_recorded(*job)]
        account = open_account(request, record.capabilities, jobs)
        yield Session(record.request, record, jobs, account)
        return
    with opening.start(request) as impl:
        account = open_account(request, impl.capabilities, jobs)
        yield Session(request, impl, runnable(jobs, impl.capabilities), account)
