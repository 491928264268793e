"""The report on standard output."""

import textwrap
from collections.abc import Container, Iterable, Iterator, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from roicheck.core.account import INCOMPLETE, Account
from roicheck.core.results import Result
from roicheck.ops import CONVENTIONS
from roicheck.report import Report, grouping, remarks, text

STYLES = {"pass": "green", "skip": "yellow", "waived": "yellow"}
_HEADINGS = {
    "reference": "against\nreference",
    "recorded": "against\nrecord",
    "finite_difference": "finite\ndiffs",
}
_LEGEND = "Each check shows its worst error over its bound, so more than 1 fails."
_LINES_FOR_FAILURES = 28  # which leaves room for the table on a screen of 40
_BRIEF_LINES = 4  # what a problem takes besides its explanation
_MOST_SOUND_ROWS = 6
_WIDEST = 1000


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
    """Show what was tested, each problem, a table of errors and times, and what was left out."""
    out, results = console(), report.results
    groups = text.by_operator(results)
    _say(out, text.subject(report.environment) + _conventions(results), style="bold")
    for op, group in groups.items() if verbose else ():
        _say(out, f"{op}{_conventions(group)}", style="bold")
        _show_table(out, _cases(group))
        out.print()
    _failures(out, results, verbose)
    if results:
        _show_table(out, _operators(results))
    if _checks_of(results):
        _say(out, _LEGEND, style="dim")
    if others := sorted({name for r in results for name in r.failures} - {*_HEADINGS}):
        _say(out, f"Failures that no column shows: {', '.join(others)}.", style="dim")
    for note in remarks.notes(results, verbose):
        _say(out, text.visible(f"note: {note}"), style="dim")
    show_account(out, report.account, results, verbose)
    incomplete = "; incomplete" if report.account.exit_status == INCOMPLETE else ""
    count = len(report.account.warnings)
    warned = f"; {count} warning{'s' * (count > 1)}" if count else ""
    out.print(text.tally(results) + incomplete + warned, style="bold")


def _say(out: Console, *parts: str | Text, style: str = "") -> None:
    """Print a line, which a terminal gets in whole words and a log gets unbroken."""
    out.print(*parts, style=style, soft_wrap=not out.is_terminal)


def _conventions(results: Iterable[Result]) -> str:
    names = sorted({result.convention for result in results} - {"", "declared"})
    word = f"convention{'s' * (len(names) > 1)}" if {*names} <= {*CONVENTIONS} else "against"
    return text.visible(f", {word} {', '.join(names)}") * bool(names)


def _show_table(out: Console, made: Table) -> None:
    """Print a table at its own width, since a name that is folded cannot be read or pasted."""
    made.width = out.measure(made, options=out.options.update(width=_WIDEST)).maximum
    out.print(made, crop=False)


def _errors(results: Sequence[Result], checks: Iterable[str]) -> Iterator[str]:
    return (text.ratio(text.largest(results, "error_over_bound", check)) for check in checks)


def _checks_of(results: Sequence[Result]) -> dict[str, str]:
    """The headings of those checks that have measured an error."""
    return {
        check: heading
        for check, heading in _HEADINGS.items()
        if text.largest(results, "error_over_bound", check) is not None
    }


def _cases(results: Sequence[Result]) -> Table:
    checks = _checks_of(results)
    made = table(
        ["case", "shapes", "type"], ["largest\nerror", *checks.values(), "time", "verdict"]
    )
    for result in results:
        made.add_row(
            text.visible(result.case.removeprefix(result.operator + "/")),
            text.shapes(result.shapes),
            _short(result.dtype),
            text.error(result.largest("max_error", "reference")),
            *_errors([result], checks),
            text.duration(result.seconds),
            status(text.verdict(result)),
        )
    return made


def _operators(results: Sequence[Result]) -> Table:
    """A row for each operator and type. In a long table with failures, the passes share a row."""
    checks = _checks_of(results)
    made = table(
        ["operator", "type"], ["cases\npassed", *checks.values(), "kernel\ntime", "verdict"]
    )
    rows: dict[tuple[str, str], list[Result]] = {}
    for op, own in text.by_operator(results).items():
        for result in own:
            rows.setdefault((text.visible(op), _short(result.dtype)), []).append(result)
    failing = {key[0] for key, group in rows.items() if grouping.verdict_of(group) == "fail"}
    sound = [key for key in rows if key[0] not in failing]
    if failing and len(sound) > _MOST_SOUND_ROWS:
        others = f"{len({op for op, _ in sound})} others"
        rows[others, "all"] = [result for key in sound for result in rows.pop(key)]
    for (op, dtype), group in rows.items():
        times = [result.seconds for result in group if result.seconds is not None]
        judged = [result.status for result in group if result.status != "skip"]
        made.add_row(
            op,
            dtype,
            f"{judged.count('pass')}/{len(judged)}",
            *_errors(group, checks),
            text.duration(sum(times) if times else None),
            status(grouping.verdict_of(group)),
        )
    return made


def _short(dtype: str) -> str:
    return dtype.replace("float", "f")


def _failures(out: Console, results: list[Result], verbose: bool) -> None:
    """Show each problem once, in full while the screen has room, and after that in brief."""
    problems = [problem for problem in grouping.problems(results) if not problem.waived]
    room = _LINES_FOR_FAILURES - _BRIEF_LINES * len(problems)
    said: dict[str, set[str]] = {}
    for rank, (op, title, _, (first, *alike)) in enumerate(problems):
        if verbose:
            for result in (first, *alike):
                show_failure(out, result)
            continue
        # The account lists skipped checks, and an operator's failures share their conditions.
        old = {f"note: {line}" for line in first.skipped_checks} | said.setdefault(op, set())
        new = [line for line in _explanation(first) if line not in old]
        lines = _wrapped(new, first.causes, out.width)
        if rank and len(lines) > room:
            is_repeat = not first.causes and first.symptom and old >= {*first.conditions}
            lines = _wrapped([first.symptom if is_repeat else title], first.causes, out.width)
        room -= len(lines)
        said[op] |= {*first.conditions}
        shared = "cause" if first.causes else "symptom, perhaps from other causes,"
        more = f"the same {shared} in {len(alike)} more case{'s' * (len(alike) > 1)}"
        _show(out, first, lines + _wrapped([more] if alike else [], (), out.width))


def show_failure(out: Console, result: Result, inputs: Sequence[str] = ()) -> None:
    _show(out, result, _wrapped([*inputs, *_explanation(result)], result.causes, out.width))


def _explanation(result: Result) -> list[str]:
    return [*result.diagnosis, *(f"note: {note}" for note in result.notes)]


def _wrapped(lines: Iterable[str], bold: Container[str], width: int) -> list[Text]:
    """Indent and wrap the lines. No word is split, so that no-float16 and --dtype stay whole."""
    return [
        Text(piece, "bold" if line in bold else "")
        for line in lines
        for rank, row in enumerate(text.visible(line, keep="\n").split("\n"))
        for piece in textwrap.wrap(
            row,
            width,
            initial_indent="    " if rank else "  ",
            subsequent_indent="    ",
            break_long_words=False,
            break_on_hyphens=False,
        )
    ]


def _show(out: Console, result: Result, lines: Iterable[Text]) -> None:
    name = text.visible(f"{result.op} {result.case}" + f" ({result.dtype})" * bool(result.dtype))
    out.print(status(result.status), name, soft_wrap=True)
    for line in lines:
        out.print(line, soft_wrap=True)
    # The command is not wrapped, so that it can be pasted.
    out.print(f"  replay: {text.visible(result.replay)}\n", soft_wrap=True)


def show_account(
    out: Console, account: Account, results: Sequence[Result] = (), verbose: bool = False
) -> None:
    """Show the waivers, findings and omissions, with the gravest last, and then the warnings."""
    found = sorted(remarks.of(account, results, verbose), key=lambda remark: remark.blocks)
    for label, message, blocks in found:
        heading = Text(f"{label}:", "bold red" if blocks else "yellow")
        _say(out, heading, text.visible(message))
    for warning in account.warnings:
        _say(out, text.visible(f"warning: {warning}"), style="bold yellow")
