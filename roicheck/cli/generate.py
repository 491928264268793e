"""roicheck generate"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roicheck.cli.options import IMPLEMENTATION, SELECTION, is_given, options
from roicheck.core.request import Request
from roicheck.errors import InputError, Skip, Unavailable

if TYPE_CHECKING:
    from roicheck.core.model import Operator
    from roicheck.fixtures.suites import Entry


@click.command()
@options("ops")
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="The folder to write to. With --inputs it may be an .h5 file, or left out.",
)
@click.option(
    "--inputs",
    metavar="[NAME=]FILE[:KEY]",
    multiple=True,
    help="Write one case, of the tensors in .npz, .npy, .safetensors or .pt files. Repeatable.",
)
@click.option("--channels", type=click.IntRange(1), help="Those of x, if --layout packs them.")
@click.option(
    "--from", "impl", default="reference", metavar="IMPL", help="Record this one's outputs."
)
@click.option("--shape", metavar="N,C,H,W", help="Write one random case, with x of this shape.")
@click.option("--boxes", type=click.IntRange(0), help="Its number of boxes.  [default: 8]")
@click.option("--attr", "attrs", metavar="NAME=VALUE", multiple=True, help="Its attributes.")
@click.option("--name", help="Its name, which its file also gets.  [default: custom]")
@options(*IMPLEMENTATION[1:], *SELECTION, "force")
def generate(
    out: Path | None,
    inputs: tuple[str, ...],
    channels: int | None,
    force: bool,
    shape: str | None,
    boxes: int | None,
    attrs: tuple[str, ...],
    name: str | None,
    **given: Any,
) -> None:
    """Write fixtures: a suite, one case of your own size, or one of your own tensors.

    \b
    Examples:
      roicheck generate roi_align --inputs dump.npz --attr pooled_height=7 --attr pooled_width=7
      roicheck generate unpool --inputs x=pooled.npy indices=argmax.npy --attr ksize=2
      roicheck generate --out fixtures --force
      roicheck generate roi_align --from torchvision --out golden
      roicheck generate roi_align --out mine --shape 2,8,20,30 --boxes 5 \\
          --attr pooled_height=7 --attr pooled_width=7 --attr aligned=true
    """
    from roicheck.commands.generate import recordings
    from roicheck.commands.session import plan
    from roicheck.core import layouts
    from roicheck.core.account import Account
    from roicheck.fixtures.write import write_cases
    from roicheck.host import files
    from roicheck.impls.opening import start
    from roicheck.ops import TARGETS
    from roicheck.report.text import visible

    request = Request(**given)
    if inputs:
        if shape or boxes is not None or request.fixtures or request.cases:
            raise InputError("--inputs gives the case, so leave out --shape, --boxes, --fixtures")
        # What follows the first file of --inputs arrives among the operators.
        request, inputs = replace(request, ops=request.ops[:1]), (*inputs, *request.ops[1:])
        _from_tensors(request, inputs, attrs, name, channels, out or Path(), force)
        return
    if out is None:
        raise click.UsageError("Missing option '--out'.")
    if shape or attrs or name or boxes is not None:
        entries = [_invented(request, name, shape, 8 if boxes is None else boxes, attrs)]
    else:
        entries = list({entry.id: entry for _, entry in plan(request, fresh=True)}.values())
    suffix = ".h5" if request.suite == "standard" else f".{request.suite}.h5"
    account = Account(request)
    with start(request) as impl:
        by_file: dict[Path, list[Entry]] = {}
        for entry in entries:
            if request.ops or any(TARGETS[name].op is entry.op for name in impl.profile.targets):
                by_file.setdefault(out / (entry.id.partition("/")[0] + suffix), []).append(entry)
        files.refuse_inputs(by_file, request.fixtures)
        for path in () if force else by_file:
            files.refuse_existing(path)
        for path, group in by_file.items():
            cases, skipped = recordings(request, impl, group)
            for line in skipped:
                click.echo(visible(f"skipped {line}"))
            if cases:
                write_cases(path, cases, layouts.named(request.layout or "NCHW"))
                click.echo(visible(f"wrote {len(cases)} case(s) to {path}"))
            for case in cases:
                for target in case.op.targets:
                    if case.expected.keys() & target.output_names:
                        account.count(target.name, "pass")
    for omission in account.omissions:
        click.echo(visible(f"not written: {omission}"))
    sys.exit(account.exit_status)


def _one_case(
    request: Request, name: str | None, attrs: tuple[str, ...]
) -> tuple["Operator", str, dict[str, str]]:
    """Its operator, its id and its attributes."""
    from roicheck.commands.session import targets
    from roicheck.host import files

    if len(request.ops) != 1:
        raise InputError(
            "--inputs, --shape, --boxes and --attr describe one case, so name one operator"
        )
    if malformed := [pair for pair in attrs if "=" not in pair]:
        raise InputError(f"--attr takes NAME=VALUE, not {malformed[0]!r}")
    op = targets(request)[0].op
    id = f"{op.name}.{files.slug(name)}/{files.slug(name)}" if name else f"{op.name}/custom"
    return op, id, dict(pair.split("=", 1) for pair in attrs)


def _invented(
    request: Request, name: str | None, shape: str | None, boxes: int, attrs: tuple[str, ...]
) -> "Entry":
    from roicheck.commands.generate import invent
    from roicheck.core.attributes import Attribute
    from roicheck.fixtures.suites import Entry

    op, id, values = _one_case(request, name, attrs)
    sizes = Attribute("--shape", tuple, least=1).parse(shape or "")
    case = invent(op, id, sizes, boxes, values, request)
    return Entry(case.id, op, lambda: case)


def _from_tensors(
    request: Request,
    inputs: tuple[str, ...],
    attrs: tuple[str, ...],
    name: str | None,
    channels: int | None,
    out: Path,
    force: bool,
) -> None:
    from roicheck.commands import records
    from roicheck.commands.generate import from_tensors, record
    from roicheck.core import layouts
    from roicheck.fixtures.write import write_cases
    from roicheck.host import files
    from roicheck.impls.opening import start
    from roicheck.report.text import visible

    op, id, values = _one_case(request, name, attrs)
    path = out if out.suffix in (".h5", ".hdf5") else out / f"{id.partition('/')[0]}.h5"
    if not force:
        files.refuse_existing(path)
    case, lines = from_tensors(op, id, inputs, values, request, channels)
    keeps_outputs = bool(case.expected) and not is_given("impl")
    if keeps_outputs and case.cast:
        raise InputError(
            f"in {request.dtype} the inputs are not those that gave the dumped outputs; "
            "leave out --dtype, or record others with --from reference"
        )
    if not keeps_outputs:
        with start(request) as impl:
            try:
                case = record(request, impl, case)
            except Skip as reason:
                raise Unavailable(f"{request.impl_name} skips the case: {reason}") from None
    write_cases(path, [case], layouts.named(request.layout or "NCHW"))
    lines += [f"wrote 1 case(s) to {path}, with {', '.join(case.expected)} from {case.source}"]
    if keeps_outputs and records.is_wrong(case, path):
        lines += ["the dumped outputs are wrong, or an attribute above is. To see how:"]
        lines += [f"  {records.command(path, request.operators)}"]
    lines += ["to test a kernel on it:", f"  {records.command(path, request.operators, 'KERNEL')}"]
    click.echo("\n".join(map(visible, lines)))
