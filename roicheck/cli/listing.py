"""roicheck list"""

from typing import TYPE_CHECKING, Any

import click

from roicheck.cli.options import LIMITS, options
from roicheck.core.request import Request
from roicheck.errors import Unavailable

if TYPE_CHECKING:
    from rich.table import Table


@click.command("list")
@options("operators", "fixtures", *LIMITS)
def listing(**given: Any) -> None:
    """Show the operators and the devices found, or the cases in fixtures.

    \b
    Examples:
      roicheck list
      roicheck list --fixtures fixtures/roi_align.h5
    """
    from roicheck.ops import declared
    from roicheck.report.terminal import console
    from roicheck.runtime.compiling import INCLUDE

    request = Request(**given)
    declared.use(request.operators)
    if request.fixtures:
        console().print(_cases(request))
    else:
        console().print(_operators(), "", _devices(), "")
        click.echo(f"C header: {INCLUDE / 'roicheck.h'}")


def _operators() -> "Table":
    from roicheck.ops import OPERATORS, TARGETS
    from roicheck.report.terminal import table

    made = table(["operator", "attributes ([…] if derived)", "conventions (default first)"])
    for op in OPERATORS.values():
        attributes = [
            f"[{a.name}]"
            if a.derived
            else a.name
            if a.default is None and not a.optional
            else f"{a.name}={a.default}"
            for a in op.signature.attributes
        ]
        names = [name for name, target in TARGETS.items() if target.op is op]
        made.add_row("\n".join(names), " ".join(attributes), " ".join(op.reference.conventions))
    return made


def _devices() -> "Table":
    from roicheck.host import environment
    from roicheck.report.terminal import table
    from roicheck.runtime.opening import start

    try:
        with start(Request(device="cuda")) as worker:
            gpu = worker.capabilities.gpu
    except Unavailable as missing:
        gpu = f"not available: {missing}"
    made = table(["device", "found"])
    made.add_row("cpu", f"{environment.processor()}, {environment.cores()} cores")
    made.add_row("cuda", gpu)
    made.add_row("cudasim", "an emulated GPU, which checks memory and races and is never timed")
    return made


def _cases(request: Request) -> "Table":
    from roicheck.fixtures.suites import select
    from roicheck.ops import OPERATORS
    from roicheck.report import text
    from roicheck.report.terminal import table

    made = table(["case", "operator", "shapes", "type", "recorded from"])
    for entry in select(request, OPERATORS.values()):
        case = entry.load()
        shapes = text.shapes({name: array.shape for name, array in case.inputs.items()})
        source = text.visible(case.source or "unknown") if case.expected else "-"
        made.add_row(text.visible(case.id), case.op.name, shapes, case.dtype.name, source)
    return made
