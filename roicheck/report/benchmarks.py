"""The benchmark's report on standard output, which grows as each result arrives."""

from rich.text import Text

from roicheck.core.results import Benchmark, Measurement
from roicheck.report import BenchReport, terminal, text

_WIDTHS = {"median": 8, "95% interval": 17, "launch": 8, "GB/s": 8, "× floor": 7, "speed-up": 8}


def show(benchmark: Benchmark) -> None:
    """Print one benchmark. The columns have fixed widths, so they line up with the next one's."""
    out, everyone = terminal.console(), [benchmark.ours, *benchmark.against]
    name = benchmark.case.removeprefix(benchmark.op.removesuffix("_grad") + "/")
    out.print(text.visible(f"{benchmark.op} {name}"), style="bold")
    columns = [name for name in _WIDTHS if name != "launch" or benchmark.device == "cuda"]
    made = terminal.table([""], columns)
    made.columns[0].min_width = 12
    for column, header in zip(made.columns[1:], columns, strict=True):
        column.min_width = _WIDTHS[header]
    for measured in everyone:
        if measured.status != "skip":
            cells = _cells(benchmark, measured)
            made.add_row("  " + text.visible(measured.impl), *(cells.get(c, "") for c in columns))
    if floor := benchmark.floor_seconds:
        cells = {"median": text.duration(floor), "GB/s": _rate(benchmark, floor)}
        made.add_row("  floor", *(cells.get(c, "") for c in columns), style="dim")
    if made.rows:
        out.print(made)
    for measured in everyone:
        state = " is void" if measured.void else " is skipped" if measured.status == "skip" else ""
        if measured.notes:
            out.print(text.visible(f"{measured.impl}{state}: {'; '.join(measured.notes)}"))
    out.print()


def show_summary(report: BenchReport) -> None:
    out = terminal.console()
    terminal.show_account(out, report.account)
    where = report.environment.get("gpu") or report.environment["processor"]
    out.print(f"{where}, {report.environment['threads']} thread(s)", style="dim")


def _cells(benchmark: Benchmark, measured: Measurement) -> dict[str, str | Text]:
    if measured.void or not (measured.seconds and measured.interval):
        return {"median": terminal.status("void") if measured.void else "-"}
    speedup = None if measured is benchmark.ours else benchmark.speedup(measured)
    floor = benchmark.floor_seconds
    return {
        "median": text.duration(measured.seconds),
        "95% interval": "-".join(map(text.duration, measured.interval)),
        "launch": text.duration(measured.launch_seconds),
        "GB/s": _rate(benchmark, measured.seconds),
        "× floor": text.ratio(measured.seconds / floor if floor else None),
        "speed-up": f"{text.ratio(speedup)}×" if speedup else "",
    }


def _rate(benchmark: Benchmark, seconds: float) -> str:
    rate = benchmark.bytes / seconds / 1e9
    return f"{rate:,.0f}" if rate >= 100 else f"{rate:.3g}"
