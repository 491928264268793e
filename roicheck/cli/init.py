"""roicheck init"""

from pathlib import Path

import click

from roicheck.cli.options import FILE, options

# The suffixes by which `run` knows each language; the first is the usual one.
_SUFFIXES = {"python": (".py",), "c": (".c", ".cc", ".cpp"), "cuda": (".cu",)}


@click.command()
@click.argument("op")
@click.option(
    "--lang",
    type=click.Choice(tuple(_SUFFIXES)),
    default="python",
    show_default=True,
    help="The language of the kernel.",
)
@click.option("--out", type=FILE, help="The file to write.  [default: OP.py, OP.c or OP.cu]")
@options("operators", "force")
def init(op: str, lang: str, out: Path | None, operators: tuple[Path, ...], force: bool) -> None:
    """Write a starting file for a kernel of your own.

    OP is an operator, or its name with _grad. The file runs as it is, and its cases are skipped
    until you fill it in.

    \b
    Examples:
      roicheck init roi_align
      roicheck init psroi_pool_grad --lang cuda
      roicheck init unpool --lang c --out kernels/unpool.cpp
    """
    from roicheck.commands.starters import starter
    from roicheck.core.request import Request
    from roicheck.errors import InputError
    from roicheck.host import files
    from roicheck.ops import declared, target_named
    from roicheck.runtime.compiling import INCLUDE

    declared.use(operators)
    target, suffixes = target_named(op), _SUFFIXES[lang]
    path = out or Path(op + suffixes[0])
    if path.suffix not in suffixes:
        raise InputError(f"{path}: with --lang {lang}, --out must end in {' or '.join(suffixes)}")
    files.refuse_inputs([path], operators)
    if not force:
        files.refuse_existing(path)
    files.write_text(path, starter(target, lang))
    if lang != "python":
        click.echo(f"The interface is described in {INCLUDE / 'roicheck.h'}")
    run = Request(impl=path, device="cuda" if lang == "cuda" else "cpu", operators=operators)
    click.echo(f"Wrote {path}. Fill in the part marked TODO, then:\n  {run.command()}")
