"""roicheck generate"""

import re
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
    help="The folder or the .h5 file to write to. With --inputs it may be left out.",
)
@click.option(
    "--inputs",
    metavar="[NAME=]FILE[:KEY]",
    multiple=True,
    help="Write one case, of the tensors in .npz, .npy, .safetensors, .pt, .h5 or .pb files. "
    "Repeatable.",
)
@click.option(
    "--ignore",
    metavar="GLOB",
    multiple=True,
    help="An array or a file of --inputs that plays no part. Repeatable.",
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
    ignore: tuple[str, ...],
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
    from roicheck.ops import TARGETS
    from roicheck.report.text import visible
    from roicheck.runtime.opening import start

    request = Request(**given)
    if inputs:
        if shape or boxes is not None or request.fixtures or request.cases:
            raise InputError("--inputs gives the case, so leave out --shape, --boxes, --fixtures")
        # What follows the first file of --inputs arrives among the operators.
        request, inputs = replace(request, ops=request.ops[:1]), (*inputs, *request.ops[1:])
        _from_tensors(request, inputs, ignore, attrs, name, channels, out or Path(), force)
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
        targets = impl.capabilities.targets
        by_file: dict[Path, list[Entry]] = {}
        for entry in entries:
            if request.ops or any(TARGETS[name].op is entry.op for name in targets):
                by_file.setdefault(_file(out, entry.id, suffix), []).append(entry)
        files.refuse_inputs(by_file, request.fixtures)
        for path in () if force else by_file:
            files.refuse_existing(path)
        for path, group in by_file.items():
            cases, skipped = recordings(request, impl, group)
            for line in skipped:
                click.echo(visible(f"skipped {line}"))
            if len({case.id.partition("/")[0] for case in cases}) > 1:
                # Operators share the names of their cases, so each gets a group of its own.
                cases = [replace(case, id=f"{path.stem}/{case.id}") for case in cases]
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


def _file(out: Path, case_id: str, suffix: str = ".h5") -> Path:
    """The file that --out names, or the one for this case in the folder that it names."""
    from roicheck.host.files import HDF5_SUFFIXES

    is_file = out.suffix.lower() in HDF5_SUFFIXES and not out.is_dir()
    return out if is_file else out / (case_id.partition("/")[0] + suffix)


def _one_case(
    request: Request, name: str | None, attrs: tuple[str, ...]
) -> tuple["Operator", str, dict[str, str]]:
    """The operator, the id and the attributes of the one case that the options describe."""
    from roicheck.commands.session import targets
    from roicheck.host import files

    if len(request.ops) != 1:
        raise InputError(
            "--inputs, --shape, --boxes and --attr describe one case, so name one operator"
        )
    if malformed := [pair for pair in attrs if "=" not in pair]:
        raise InputError(f"--attr takes NAME=VALUE, not {malformed[0]!r}")
    op = targets(request)[0].op
    if name and not re.fullmatch(r"\w([\w.-]{,58}\w)?", name):
        name = files.slug(name)
    id = f"{op.name}.{name}/{name}" if name else f"{op.name}/custom"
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
    ignore: tuple[str, ...],
    attrs: tuple[str, ...],
    name: str | None,
    channels: int | None,
    out: Path,
    force: bool,
) -> None:
    from roicheck.commands import dump, records
    from roicheck.commands.generate import record
    from roicheck.core import layouts
    from roicheck.fixtures.write import write_cases
    from roicheck.host import files
    from roicheck.report.text import visible
    from roicheck.runtime.opening import start

    op, id, values = _one_case(request, name, attrs)
    path = _file(out, id)
    if not force:
        files.refuse_existing(path)
    found = dump.read(op, id, inputs, ignore, values, request, channels)
    files.refuse_inputs([path], found.files)
    case, sources = found.case, [file.name for file in found.files]
    unnamed = None if is_given("impl") else found.unnamed_output()
    if case.expected and not is_given("impl"):
        if unnamed:
            raise InputError(unnamed)
        if case.cast:
            raise InputError(
                f"in {request.dtype} the inputs are not those that gave the dumped outputs; "
                "leave out --dtype, or record others with --from reference"
            )
        # A kernel that is right must not fail for differing from a dump that is wrong.
        case = replace(case, trusted=not found.is_wrong(path), source=", ".join(sources))
    else:
        with start(request) as impl:
            try:
                case = record(request, impl, case)
            except Skip as reason:
                raise Unavailable(f"{request.impl_name} skips the case: {reason}") from None
        case = replace(case, source=f"{case.source}, on the inputs in {', '.join(sources)}")
    write_cases(path, [case], layouts.named(request.layout or "NCHW"))
    lines = [*found.lines, *filter(None, [unnamed])]
    lines += [f"wrote 1 case(s) to {path}, with {', '.join(case.expected)} from {case.source}"]
    if not case.trusted:
        lines += ["the dumped outputs are wrong, or an attribute above is. To see how:"]
        lines += [f"  {records.command(path, request.operators)}"]
    lines += ["to test a kernel on it:", f"  {records.command(path, request.operators, 'KERNEL')}"]
    click.echo("\n".join(map(visible, lines)))
