"""roicheck generate"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from roicheck.cli.options import FOLDER, IMPLEMENTATION, SELECTION, options
from roicheck.core.request import Request
from roicheck.errors import InputError

if TYPE_CHECKING:
    from roicheck.fixtures.suites import Entry


@click.command()
@options("ops")
@click.option("--out", type=FOLDER, required=True, help="The folder to write to.")
@click.option(
    "--from", "impl", default="reference", metavar="IMPL", help="Record this one's outputs."
)
@click.option("--shape", metavar="N,C,H,W", help="Write one random case, with x of this shape.")
@click.option("--boxes", type=click.IntRange(0), help="Its number of boxes.  [default: 8]")
@click.option("--attr", "attrs", metavar="NAME=VALUE", multiple=True, help="Its attributes.")
@click.option("--name", help="Its name, which its file also gets.  [default: custom]")
@options(*IMPLEMENTATION[1:], *SELECTION, "force")
def generate(
    out: Path,
    force: bool,
    shape: str | None,
    boxes: int | None,
    attrs: tuple[str, ...],
    name: str | None,
    **given: Any,
) -> None:
    """Write fixtures: a suite, or one case of your own size.

    \b
    Examples:
      roicheck generate --out fixtures --force
      roicheck generate roi_align --from torchvision --out golden
      roicheck generate roi_align --out mine --shape 2,8,20,30 --boxes 5 \\
          --attr pooled_height=7 --attr pooled_width=7 --attr aligned=true
    """
    from roicheck.commands.generate import recordings
    from roicheck.commands.session import plan
    from roicheck.core import layouts
    from roicheck.fixtures.write import write_cases
    from roicheck.host import files
    from roicheck.impls.opening import start
    from roicheck.ops import TARGETS
    from roicheck.report.text import visible

    request = Request(**given)
    if shape or attrs or name or boxes is not None:
        entries = [_invented(request, name, shape, 8 if boxes is None else boxes, attrs)]
    else:
        entries = list({entry.id: entry for _, entry in plan(request, fresh=True)}.values())
    suffix = ".large.h5" if request.suite == "large" else ".h5"
    written = 0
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
            written += len(cases)
    sys.exit(0 if written else 3)


def _invented(
    request: Request, name: str | None, shape: str | None, boxes: int, attrs: tuple[str, ...]
) -> "Entry":
    from roicheck.commands.generate import invent
    from roicheck.core.attributes import Attribute
    from roicheck.fixtures.suites import Entry
    from roicheck.host import files
    from roicheck.ops import operator_named

    if len(request.ops) != 1:
        raise InputError("--shape, --boxes and --attr describe one case, so name one operator")
    if malformed := [pair for pair in attrs if "=" not in pair]:
        raise InputError(f"--attr takes NAME=VALUE, not {malformed[0]!r}")
    op = operator_named(request.ops[0])
    sizes = Attribute("--shape", tuple, least=1).parse(shape or "")
    values = dict(pair.split("=", 1) for pair in attrs)
    id = f"{op.name}.{files.slug(name)}/{files.slug(name)}" if name else f"{op.name}/custom"
    case = invent(op, id, sizes, boxes, values, request)
    return Entry(case.id, op, lambda: case)
