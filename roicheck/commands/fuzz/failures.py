"""A failing case: telling it from others, shrinking it, and keeping it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from roicheck.checks.diagnosis.conclusion import points_to
from roicheck.checks.verify import prepare, verify
from roicheck.commands.fuzz.shrinking import shrink
from roicheck.commands.session import Session
from roicheck.core.implementation import Implementation, digest
from roicheck.core.model import Case
from roicheck.core.request import ALL_CHECKS, Request
from roicheck.core.results import Result
from roicheck.fixtures.suites import Entry
from roicheck.fixtures.write import write_cases
from roicheck.host import files
from roicheck.ops import target_named

_SHRINKING_SECONDS = 60

Bucket = tuple[str, ...]


def bucket_of(result: Result) -> Bucket:
    """The key that tells failures apart: the kernel, the first failed check and the cause."""
    return result.op, result.failures[0], *result.causes[:1]


@dataclass(frozen=True)
class Failure:
    case: Case
    result: Result

    def shrunk(self, request: Request, impl: Implementation) -> "Failure":
        target = target_named(self.result.op)
        _, check, *cause = bucket_of(self.result)
        quick = replace(request, checks=(check,)) if check in ALL_CHECKS else request
        if any(each.code == "wrong_on_others" for each in self.result.checks):
            quick = replace(request, checks=(check, "repeat"))  # which draws the other values

        def still_fails(case: Case) -> bool:
            result = verify(quick, impl, target, case, diagnose=bool(cause), alone=False)
            return check in result.failures and all(points_to(result, line) for line in cause)

        case = prepare(request, impl, target, self.case).case.as_fixture()
        worst = next((c for c in self.result.checks if c.status == "fail" and c.worst_index), None)
        if worst and worst.worst_index:
            narrowed, _ = case.op.hints.narrow(case, worst.output, worst.worst_index)
            case = narrowed if still_fails(narrowed) else case
        case = shrink(case, still_fails, _SHRINKING_SECONDS)
        result = verify(request, impl, target, case)
        # A failure that comes and goes is kept as it was found.
        return Failure(case, result) if result.failed else self

    def path(self, folder: Path) -> Path:
        name = f"{self.result.op}-{digest(self.case.inputs, self.case.attrs)[:8]}"
        return folder / f"{name}.h5"

    def saved(self, request: Request, folder: Path) -> "Failure":
        """Write the failure as a fixture, and point its replay command there."""
        path = self.path(folder)
        case = replace(self.case, id=f"{path.stem}/{files.slug(self.result.failures[0])}")
        write_cases(path, [case])
        replay = replace(
            request, ops=(self.result.op,), fixtures=(path,), suite="standard", cases=()
        )
        return Failure(case, replace(self.result, case=case.id, replay=replay.command()))


def shrink_distinct(session: Session, results: Sequence[Result], folder: Path) -> Iterator[Failure]:
    buckets: dict[Bucket, tuple[Entry, Result]] = {}
    for (_, entry), result in zip(session.jobs, results, strict=True):
        if result.failed:
            buckets.setdefault(bucket_of(result), (entry, result))
    seen = set()
    for entry, result in buckets.values():
        request, case = session.request, entry.load()
        failure = Failure(case, result).shrunk(request, session.impl)
        if bucket_of(failure.result) not in seen:
            seen.add(bucket_of(failure.result))
            yield failure.saved(request, folder)
