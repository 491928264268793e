"""The selftest's report on standard output."""

from itertools import groupby

from roicheck.report import ScoreReport, terminal, text


def show(report: ScoreReport) -> None:
    out, scores = terminal.console(), report.scores
    for op, group in groupby(scores, lambda score: score.op):
        made = terminal.table(["fault", "caught by", "checks"])
        for score in group:
            case = text.visible(score.case) if score.case else terminal.status("missed")
            made.add_row(score.fault, case, " ".join(score.checks))
        out.print(op, style="bold")
        out.print(made, "")
    missed = [score for score in scores if not score.case]
    for score in missed:
        out.print(terminal.status("missed"), f"{score.op} {score.fault}: {score.summary}")
    terminal.show_account(out, report.account)
    distinct = len({score.fault for score in scores})
    caught = len(scores) - len(missed)
    out.print(
        f"{caught} of {len(scores)} faulty kernels caught ({distinct} distinct faults)",
        style="bold",
    )
