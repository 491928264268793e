"""roicheck capture"""

import sys
from pathlib import Path

import click

from roicheck.cli.options import FILE, options
from roicheck.core.request import Request
from roicheck.errors import InputError


@click.command(context_settings={"allow_interspersed_args": False})
@click.option("--out", type=FILE, required=True, help="The fixture to write, an .h5 file.")
@click.option(
    "--max-calls",
    type=click.IntRange(1),
    default=8,
    show_default=True,
    help="The most calls to keep of each operator.",
)
@click.option(
    "--max-bytes",
    type=click.FloatRange(0, min_open=True),
    default=Request.max_bytes,
    help="The most to keep in all.  [default: 2e9]",
)
@click.option(
    "--inputs",
    metavar="[NAME=]FILE[:KEY]",
    multiple=True,
    help="An ONNX model's inputs, which may also follow it. Repeatable.",
)
@options("max_work", "force")
@click.argument("words", nargs=-1, required=True, metavar="-- SCRIPT [ARGS]... | MODEL INPUTS...")
def capture(
    out: Path,
    max_calls: int,
    max_bytes: float,
    max_work: float,
    inputs: tuple[str, ...],
    force: bool,
    words: tuple[str, ...],
) -> None:
    """Run a torch program or an ONNX model, and record its calls as fixtures.

    The exit status is the program's, or 3 if it succeeds and no call is kept, or one is kept
    without its output.

    \b
    Examples:
      roicheck capture --out model.h5 -- train.py --epochs 1
      roicheck capture --out model.h5 -- ~/venv/bin/python -m detector.evaluate
      roicheck capture --out model.h5 -- model.onnx inputs.npz
      roicheck run --fixtures model.h5 --impl my_kernels.py
    """
    from roicheck.commands.capture import onnx_nodes, program, torch_ops
    from roicheck.commands.capture.fixture_writer import FixtureWriter
    from roicheck.commands.capture.hook.trace_buffer import TraceBuffer
    from roicheck.core.account import INCOMPLETE
    from roicheck.core.limits import Limits
    from roicheck.host import files
    from roicheck.ops import OPERATORS
    from roicheck.report.text import visible
    from roicheck.runtime.frameworks import require_installed
    from roicheck.runtime.worker.cleanup import temporary_folder

    if out.suffix.lower() not in files.HDF5_SUFFIXES:
        raise InputError(f"--out names an HDF5 file, so it must end in .h5, not {out}")
    files.require_writable(out)
    if not force:
        files.refuse_existing(out)
    files.refuse_inputs([out], [*inputs, *words])
    is_onnx = words[0].lower().endswith(".onnx")
    if inputs and not is_onnx:
        raise InputError("--inputs is for an ONNX model; a script reads its own")
    table = onnx_nodes.ONNX_NODES if is_onnx else torch_ops.TORCH_OPS
    conventions = onnx_nodes.CONVENTIONS if is_onnx else torch_ops.CONVENTIONS
    limits, status = Limits(max_bytes, max_work), 0
    with temporary_folder() as folder:
        trace = TraceBuffer(folder)
        watched = {name: OPERATORS[row.op].signature.has_gradient for name, row in table.items()}
        trace.create(watched, max_calls, max_bytes)
        if is_onnx:
            require_installed("onnxruntime")
            from roicheck.commands.capture import onnx_model

            onnx_model.run(Path(words[0]), (*inputs, *words[1:]), trace, Limits())
        else:
            status = program.run(program.command_for(words), trace)
        writer = FixtureWriter(trace, table, conventions, limits, out)
        writer.write()
    # Standard output is the program's.
    click.echo("\n".join(map(visible, writer.summary())), err=True)
    sys.exit(status or (0 if writer.kept and not writer.unjudged else INCOMPLETE))
