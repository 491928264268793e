"""The command: python -m tools.score [NAME]... [--judge JUDGE]... [--verbose] [--held-out]."""

import inspect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import click
import torch
from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table

from tools.score.judges import JUDGES, Verdict
from tools.score.kernel import Kernel, kernels
from tools.score.labels import grade

# An outcome is one of the first four for a wrong kernel, and one of the last two for a right one.
MISSED, UNDIAGNOSED, DIAGNOSED, MISDIAGNOSED = "missed", "caught", "diagnosed", "misdiagnosed"
ACCEPTED, REFUSED = "accepted", "refused"
_OF_GRADE = {"right": DIAGNOSED, "wrong": MISDIAGNOSED, "none": UNDIAGNOSED}
_SHOWN_FAILURES = 3


class Trial(NamedTuple):
    kernel: Kernel
    judge: str
    verdict: Verdict

    @property
    def outcome(self) -> str:
        if not self.kernel.label:
            return ACCEPTED if self.verdict.status == "pass" else REFUSED
        if self.verdict.status != "fail":
            return MISSED
        return _OF_GRADE[grade(self.kernel.label, self.kernel.problem, self.verdict.failures)]


@click.command()
@click.argument("names", nargs=-1)
@click.option("--judge", "judges", multiple=True, type=click.Choice([*JUDGES]), help="Only this.")
@click.option("--verbose", is_flag=True, help="Show each kernel's verdicts and diagnosis.")
@click.option("--held-out", is_flag=True, help="Score the kernels that are kept aside instead.")
def main(names: tuple[str, ...], judges: tuple[str, ...], verbose: bool, held_out: bool) -> None:
    """Score the judges on the kernels whose family/operator/name holds one of NAMES, or on all."""
    part = "held_out" if held_out else "development"
    chosen = [k for k in kernels(part) if any(n in f"{k.family}/{k.name}" for n in names or [""])]
    if not chosen:
        raise click.UsageError(f"no kernel's name holds {' or '.join(names)}")
    console = Console(markup=False, highlight=False)
    outcomes: dict[str, dict[str, str]] = {judge: {} for judge in judges or JUDGES}
    for kernel in chosen:
        trials = [Trial(kernel, judge, JUDGES[judge](kernel)) for judge in outcomes]
        for trial in trials:
            outcomes[trial.judge][kernel.name] = trial.outcome
        if verbose:
            _show(console, kernel, trials)
    console.print(_table(part, outcomes))
    for judge in (judge for judge in outcomes if judge != "allclose"):
        for outcome in (MISSED, REFUSED, MISDIAGNOSED):
            if listed := [name for name, own in outcomes[judge].items() if own == outcome]:
                console.print(f"{judge} {outcome}", style="bold")
                console.print(Padding.indent(", ".join(listed), 2))


def _table(part: str, outcomes: dict[str, dict[str, str]]) -> Table:
    table = Table("Judge", title=f"The {part.replace('_', '-')} kernels", box=box.SIMPLE_HEAD)
    for heading in ("Wrong kernels caught", "Right kernels refused"):
        table.add_column(heading.replace(" kernels ", " kernels\n"), justify="right")
    for heading in ("Rightly\ndiagnosed", "Wrongly\ndiagnosed"):
        table.add_column(heading, justify="right")
    for judge, own in outcomes.items():
        n = Counter(own.values())
        caught = n[UNDIAGNOSED] + n[DIAGNOSED] + n[MISDIAGNOSED]
        verdicts = _share(caught, caught + n[MISSED]), f"{n[REFUSED]} of {n[REFUSED] + n[ACCEPTED]}"
        diagnoses = _share(n[DIAGNOSED], caught), str(n[MISDIAGNOSED])
        table.add_row(judge, *verdicts, *(diagnoses if judge != "allclose" else ()))
    return table


def _share(count: int, total: int) -> str:
    return f"{count} of {total}" + (f" ({count / total:.0%})" if total else "")


def _show(console: Console, kernel: Kernel, trials: Sequence[Trial]) -> None:
    console.print(f"{kernel.name} ({str(kernel.dtype).removeprefix('torch.')})", style="bold")
    console.print(Padding.indent(inspect.getdoc(kernel.body) or "", 2), style="dim")
    for trial in trials:
        console.print(f"  {trial.judge}: {trial.outcome}")
        for line in dict.fromkeys(_diagnosis(trial.verdict)):
            console.print(Padding.indent(line, 4))


def _diagnosis(verdict: Verdict) -> Iterator[str]:
    """What a judge said: one failure of each kind in full, and every cause and condition."""
    if verdict.reason:
        yield f"undecided: {verdict.reason}"
    kinds = {tuple(result.failures): result for result in reversed(verdict.failures)}
    for result in list(kinds.values())[:_SHOWN_FAILURES]:
        yield from filter(None, [result.case, *result.diagnosis])
    for result in verdict.failures:
        yield from (*result.causes, *result.conditions)


if __name__ == "__main__":
    torch.set_num_threads(1)  # so that sums have the same order on every machine
    main()
