"""An account and the results' notes as a few lines, which every format shows."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from roicheck.core.account import NEW_FAILURE, Account, Finding, Omission
from roicheck.core.results import Result
from roicheck.errors import some

T = TypeVar("T")

_COUNT = re.compile(r"(?<![\w.-])(\d+(?:,\d{3})*)(?!\w|\.\d)")
_MOST_ALIKE = 3  # up to this many similar findings each get a line
_MOST_OMISSIONS = 8  # lines for omissions that do not fail the run


class Remark(NamedTuple):
    label: str
    message: str
    blocks: bool = False  # whether the remark fails the run


def of(account: Account, results: Sequence[Result] = (), verbose: bool = False) -> list[Remark]:
    """Waivers, findings and omissions, with those that fail the run first."""
    found = [
        *_waivers(results),
        *_findings(account.findings, verbose),
        *_omissions(account.omissions, verbose),
    ]
    return sorted(found, key=lambda remark: not remark.blocks)


def notes(results: Sequence[Result], verbose: bool = False) -> Iterator[str]:
    """The notes of the passing results. Notes that differ only in a count are merged.

    A weak check needs no note if the same output has passed a strong one on another case.
    """
    checks = [(r.op, check) for r in results for check in r.checks if check.status == "pass"]
    strong = {(op, c.name, c.output) for op, c in checks if not (c.vacuous or verbose)}
    covered = {(op, c.remark) for op, c in checks if c.vacuous and (op, c.name, c.output) in strong}
    covered -= {(op, c.remark) for op, c in checks if (op, c.name, c.output) not in strong}
    noted = [
        (note, f"{result.op} {result.case}")
        for result in results
        if result.status == "pass"
        for note in result.notes
        if note not in result.skipped_checks and (result.op, note) not in covered
    ]
    for group in _grouped(noted, lambda pair: pair[0] if verbose else _wording(pair[0])):
        lines, names = zip(*group, strict=True)
        yield f"{_merged(lines)} ({some(names, len(names) if verbose else 1)})"


def _waivers(results: Iterable[Result]) -> Iterator[Remark]:
    waived = [(result.op, why, result.case) for result in results for why in result.waivers]
    for group in _grouped(waived, lambda row: row[:2]):
        op, reason, _ = group[0]
        yield Remark("waived", f"{op} {some([row[2] for row in group], 1)}: {reason}")


def _findings(findings: Iterable[Finding], verbose: bool) -> Iterator[Remark]:
    def likeness(finding: Finding) -> Hashable:
        wording = "" if finding.kind == NEW_FAILURE else _wording(finding.message)
        return finding.op, finding.kind, finding.exit_status, wording

    for group in _grouped(findings, likeness):
        op, _, kind, _, status = group[0]
        if verbose or len(group) <= _MOST_ALIKE:
            yield from (Remark(kind, str(finding), bool(status)) for finding in group)
            continue
        cases = [finding.case for finding in group]
        said = f"{len(cases)} cases: {some(cases, 2)}"
        if kind != NEW_FAILURE:  # whose causes every report shows with the failures
            said = f"{_merged([finding.message for finding in group])} ({said})"
        yield Remark(kind, f"{op}: {said}", bool(status))


def _omissions(omissions: Iterable[Omission], verbose: bool) -> list[Remark]:
    def likeness(omission: Omission) -> Hashable:
        if verbose:
            return omission
        return omission.unit, omission.exit_status, _wording(omission.reason)

    def named(group: list[Omission]) -> str:
        ops = list(dict.fromkeys(omission.op for omission in group))
        # An audit's table has already counted the nodes of each type.
        return some(ops, _MOST_ALIKE if group[0].unit == "node" else len(ops))

    merged = [
        group[0]._replace(
            op=named(group),
            number=sum(omission.number for omission in group),
            reason=_merged([omission.reason for omission in group]),
        )
        for group in _grouped(omissions, likeness)
    ]
    merged.sort(key=lambda o: (not o.exit_status, o.unit != "operator", -o.number))
    shown = len(merged) if verbose else _MOST_OMISSIONS + sum(bool(o.exit_status) for o in merged)
    for group in _grouped(merged[shown:], lambda omission: omission.unit):
        number = sum(omission.number for omission in group)
        reason = f"for {len(group)} other reason(s), which the JSON report lists"
        merged.insert(shown, Omission("", group[0].unit, number, reason))
        shown += 1
    return [Remark("left out", str(o), bool(o.exit_status)) for o in merged[:shown]]


def _grouped(items: Iterable[T], key: Callable[[T], Hashable]) -> Iterable[list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups.values()


def _wording(line: str) -> tuple[str, ...]:
    return tuple(_COUNT.split(line)[::2])


def _merged(lines: Sequence[str]) -> str:
    """Merge lines of one wording, with a range wherever their counts differ."""

    def spanned(parts: tuple[str, ...]) -> str:
        if len(set(parts)) == 1:
            return parts[0]
        least, *_, most = sorted(parts, key=lambda count: int(count.replace(",", "")))
        return f"{least} to {most}"

    return "".join(map(spanned, zip(*map(_COUNT.split, lines), strict=True)))
