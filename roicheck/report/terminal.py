"""The report on standard output."""

import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from roicheck.core.account import INCOMPLETE, Account
from roicheck.core.results import Result
from roicheck.report import Report, grouping, remarks, text

STYLES = {"pass": "green", "skip": "yellow", "waived": "yellow"}
_MOST_ROWS = 70
_MOST_SKIPS = 3
_DETAILS_PER_OPERATOR = 3


def console(stderr: bool = False) -> Console:
    return Console(markup=False, highlight=False, emoji=False, stderr=stderr)


def table(left: Sequence[str], right: Sequence[str] = (), last: Sequence[str] = ()) -> Table:
    """A table with columns of text, then numbers, then text. Text folds rather than being cut."""
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    for header in left:
        made.add_column(header, overflow="fold")
    for header in right:
        made.add_column(header, justify="right", no_wrap=True)
    for header in last:
        made.add_column(header, overflow="fold")
    return made


def status(word: str) -> Text:
    return Text(word if word in STYLES else word.upper(), STYLES.get(word, "bold red"))


def show(report: Report, verbose: bool = False) -> None:
    out, results = console(), report.results
    groups, subject = text.by_operator(results), text.subject(report.environment)
    rows = groups if verbose else {op: _without_many_skips(group) for op, group in groups.items()}
    out.print(subject, style="bold", soft_wrap=True)
    if verbose or sum(map(len, rows.values())) <= _MOST_ROWS:
        for op, group in groups.items():
            conventions = ", ".join(sorted({result.convention for result in group}))
            hidden = len(group) - len(rows[op])
            skips = f", {hidden} cases skipped" if hidden else ""
            out.print(f"{op}: convention {conventions}{skips}", style="bold")
            if rows[op]:
                out.print(_cases(rows[op]), "")
    else:
        out.print(_operators(groups), "")
    for group in groups.values():
        _failures(out, group, verbose)
    for note in remarks.notes(results, verbose):
        out.print(text.visible(f"note: {note}"), style="dim", soft_wrap=True)
    show_account(out, report.account, results, verbose)
    incomplete = "; incomplete" if report.account.exit_status == INCOMPLETE else ""
    count = len(report.account.warnings)
    warned = f"; {count} warning{'s' * (count > 1)}" if count else ""
    out.print(text.tally(results) + incomplete + warned, style="bold")


def _without_many_skips(results: list[Result]) -> list[Result]:
    """Drop the skipped results if there are many. The account gives their reasons."""
    judged = [result for result in results if result.status != "skip"]
    return judged if len(results) - len(judged) > _MOST_SKIPS else results


def _cases(results: Iterable[Result]) -> Table:
    numbers = ["ref\nerror", "rec\nerror", "f.d.\nerror", "error/\nbound", "time", "verdict"]
    made = table(["case", "shapes", "type"], numbers)
    made.columns[2].no_wrap = True
    for result in results:
        errors = [
            result.largest("max_error", c) for c in ("reference", "recorded", "finite_difference")
        ]
        made.add_row(
            text.visible(result.case.removeprefix(result.operator + "/")),
            text.shapes(result.shapes),
            result.dtype.replace("float", "f"),
            *map(text.error, errors),
            text.ratio(result.largest("error_over_bound")),
            text.duration(result.seconds),
            status(text.verdict(result)),
        )
    return made


def _operators(groups: dict[str, list[Result]]) -> Table:
    made = table(
        ["operator", "convention"],
        ["passed", "failed", "skipped", "error/\nbound", "time", "verdict"],
    )
    made.columns[0].no_wrap = True
    for op, group in groups.items():
        counts = Counter("fail" if result.failed else result.status for result in group)
        times = [result.seconds for result in group if result.seconds is not None]
        made.add_row(
            op,
            ", ".join(sorted({result.convention for result in group})),
            *(str(counts[name]) for name in ("pass", "fail", "skip")),
            text.ratio(text.largest(group, "error_over_bound")),
            text.duration(sum(times) if times else None),
            status(grouping.verdict_of(group)),
        )
    return made


def _failures(out: Console, results: list[Result], verbose: bool) -> None:
    """Show one failure of each problem in full, and the names of the others."""
    problems = [problem for problem in grouping.problems(results) if not problem.waived]
    for rank, (op, title, _, alike) in enumerate(problems):
        shown = len(alike) if verbose else int(rank < _DETAILS_PER_OPERATOR)
        cases = f"{len(alike)} case{'s' * (len(alike) > 1)}"
        out.print(text.visible(f"{op}, {cases}: {title}"), style="bold")
        for result in alike[:shown]:
            show_failure(out, result)
        if rest := [result.case for result in alike[shown:]]:
            listed = ", ".join(rest[:4]) + (", …" if len(rest) > 4 else "")
            shared = "cause" if alike[0].causes else "symptom, perhaps from other causes,"
            lead = f"the same {shared} in {len(rest)} more: " if shown else "  "
            out.print(text.visible(lead + listed) + "\n")


def show_failure(out: Console, result: Result, inputs: Sequence[str] = ()) -> None:
    out.print(status(result.status), f"{result.op} {text.visible(result.case)} ({result.dtype})")
    for line in [*inputs, *result.diagnosis, *(f"note: {note}" for note in result.notes)]:
        for rank, row in enumerate(text.visible(line, keep="\n").split("\n")):
            indent = "    " if rank else "  "
            wrapped = textwrap.fill(
                row,
                out.width,
                initial_indent=indent,
                subsequent_indent="    ",
                break_on_hyphens=False,  # no-float16 and --dtype must stay whole
            )
            out.print(wrapped, style="bold" if line in result.causes else "", soft_wrap=True)
    # The command is not wrapped, so that it can be pasted.
    out.print(f"  replay: {text.visible(result.replay)}\n", soft_wrap=True)


def show_account(
    out: Console, account: Account, results: Sequence[Result] = (), verbose: bool = False
) -> None:
    """Show the waivers, findings and omissions, with the gravest last, and then the warnings."""
    found = sorted(remarks.of(account, results, verbose), key=lambda remark: remark.blocks)
    for label, message, blocks in found:
        heading = Text(f"{label}:", "bold red" if blocks else "yellow")
        out.print(heading, text.visible(message), soft_wrap=True)
    for warning in account.warnings:
        out.print(text.visible(f"warning: {warning}"), style="bold yellow", soft_wrap=True)
