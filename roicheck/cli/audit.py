"""roicheck audit"""

import sys
from pathlib import Path
from typing import Any

import click

from roicheck.cli.options import FILE, FOLDER, REPORTS, options
from roicheck.errors import InputError


@click.command()
@click.option(
    "--impl",
    metavar="BACK_END",
    help="What runs an ONNX model: onnxruntime:PROVIDER or openvino:DEVICE.  "
    "[default: onnxruntime:CPU]",
)
@click.option(
    "--against",
    type=FILE,
    help="What the ONNX model was made from: a torch.export .pt2 file, or another .onnx file.",
)
@click.option(
    "--inputs",
    multiple=True,
    metavar="[NAME=]FILE[:KEY]",
    help="An ONNX model's inputs, which may also follow it. Repeatable.",
)
@options("timeout", "precision", "atol", "rtol", *REPORTS)
@click.option("--save", type=FOLDER, help="Keep the wrong nodes, as cases that replay alone.")
@click.option("-v", "--verbose", is_flag=True, help="Show every wrong node, and every note.")
@options("force")
@click.argument("words", nargs=-1, required=True, metavar="MODEL INPUTS... | -- SCRIPT [ARGS]...")
def audit(
    impl: str | None,
    against: Path | None,
    inputs: tuple[str, ...],
    save: Path | None,
    verbose: bool,
    words: tuple[str, ...],
    **given: Any,
) -> None:
    """Find the node of an ONNX model or a torch program that is wrong.

    Each node is judged on the inputs that it really got, so no tolerance is needed, and the nodes
    after a wrong one are not blamed.

    \b
    Examples:
      roicheck audit model.onnx inputs.npz --impl openvino:CPU
      roicheck audit model.onnx inputs.npz --against source.pt2
      roicheck audit -- train.py --steps 1
    """
    from roicheck.cli.output import progress, report_writer, reporting
    from roicheck.commands.audit.session import open_audit
    from roicheck.core.request import Request
    from roicheck.host import environment, files
    from roicheck.report import Report
    from roicheck.report.audit import show

    if inputs and not words[0].lower().endswith(".onnx"):
        raise InputError("--inputs is for an ONNX model; a script reads its own")
    words += inputs
    files.refuse_inputs(filter(None, map(given.get, REPORTS)), [*words, against])
    if save and not given["force"] and save.is_dir() and files.under(save):
        raise InputError(f"{save} is not empty; pass --force to write into it")
    write_reports = report_writer(given)
    with open_audit(words, impl, against, save, Request(**given)) as session:
        report = Report([], environment.describe() | session.about, session.account)
        with reporting(report, write_reports, verbose, show):
            steps = progress(session.results(), session.total, "auditing")
            report.results.extend(filter(None, steps))
    sys.exit(report.account.exit_status)
