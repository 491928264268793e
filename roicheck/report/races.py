"""The benchmark's report on standard output."""

from rich.text import Text

from roicheck.core.timings import Race, Side
from roicheck.report import BenchReport, terminal, text


def show(report: BenchReport) -> None:
    out = terminal.console()
    on_gpu = any(race.device == "cuda" for race in report.races)
    numbers = ["median", "95% interval", *(["launch"] * on_gpu), "GB/s", "× floor", "speed-up"]
    made = terminal.table(["kernel"], numbers)
    for race in report.races:
        name = text.visible(race.case.removeprefix(race.op.removesuffix("_grad") + "/"))
        made.add_row(Text(f"{race.op} {name}", "bold"))
        for side in (race.ours, *race.against):
            if side.status != "skip":
                made.add_row("  " + text.visible(side.impl), *_cells(race, side, on_gpu))
        if race.floor_seconds:
            rate = f"{race.bytes / race.floor_seconds / 1e9:.3g}"
            cells = [text.duration(race.floor_seconds), "", *([""] * on_gpu), rate]
            made.add_row("  floor", *cells, style="dim")
    out.print(made)
    for race in report.races:
        for side in (race.ours, *race.against):
            if side.void or (side is race.ours and side.notes):
                why = f"{'void' if side.void else 'skipped'}: {'; '.join(side.notes)}"
                out.print(text.visible(f"{side.impl} {race.op} {race.case} is {why}"))
    where = report.environment.get("gpu") or report.environment["processor"]
    out.print(f"{where}, {report.environment['threads']} thread(s)", style="dim")


def _cells(race: Race, side: Side, on_gpu: bool) -> list[str | Text]:
    if side.void or not (side.seconds and side.interval):
        return [terminal.status("void") if side.void else "-"]
    speedup = None if side is race.ours else race.speedup(side)
    return [
        text.duration(side.seconds),
        "-".join(map(text.duration, side.interval)),
        *([text.duration(side.launch_seconds)] * on_gpu),
        f"{race.bytes / side.seconds / 1e9:.3g}",
        text.ratio(side.seconds / race.floor_seconds if race.floor_seconds else None),
        f"{text.ratio(speedup)}×" if speedup else "",
    ]
