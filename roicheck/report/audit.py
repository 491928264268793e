"""An audit on standard output: a line for each type of node, and then the first wrong node."""

from collections import Counter
from dataclasses import replace

from rich.table import Table

from roicheck.core.account import INCOMPLETE
from roicheck.core.results import Result
from roicheck.errors import some
from roicheck.report import Report, grouping, remarks, terminal, text

WHOLE_MODEL = "whole model"  # the `op` of the result for a plain run


def show(report: Report, verbose: bool = False) -> None:
    out, results = terminal.console(), report.results
    out.print(text.visible(report.environment["subject"]), style="bold", soft_wrap=True)
    if results:
        out.print(_types(results), "")
    failures = [result for result in results if result.failed]
    for result in failures if verbose else failures[:1]:
        if result is failures[0] and result.op != WHOLE_MODEL:
            out.print("the first wrong node:", style="bold")
        terminal.show_failure(out, result)
    for op, group in text.by_operator([] if verbose else failures[1:]).items():
        names = some([result.case for result in group], 2)
        cause = "".join(f": {cause}" for cause in group[0].causes[:1])
        out.print(text.visible(f"also wrong: {op} {names}{cause}"), soft_wrap=True)
    # The table counts the weak passes, of which any model has many, as when it fills in zeros.
    for note in remarks.notes(results if verbose else [*map(_without_weakness, results)], verbose):
        out.print(text.visible(f"note: {note}"), style="dim", soft_wrap=True)
    terminal.show_account(out, report.account, results, verbose)
    incomplete = "; incomplete" if report.account.exit_status == INCOMPLETE else ""
    out.print(text.tally(results) + incomplete, style="bold")


def _without_weakness(result: Result) -> Result:
    weak = tuple(check.message for check in result.checks if check.vacuous)
    return replace(result, notes=[note for note in result.notes if not note.endswith(weak)])


def _types(results: list[Result]) -> Table:
    numbers = ["passed", "weak\npasses", "failed", "not\njudged", "error/\nbound", "verdict"]
    made = terminal.table(["node"], numbers)
    for op, group in sorted(text.by_operator(results).items()):
        counts = Counter[str]("fail" if result.failed else result.status for result in group)
        counts["weak"] = sum(result.weak for result in group if result.status == "pass")
        made.add_row(
            text.visible(op),
            *(str(counts[name] or "") for name in ("pass", "weak", "fail", "skip")),
            text.ratio(text.largest(group, "error_over_bound")),
            terminal.status(grouping.verdict_of(group)),
        )
    return made
