"""The command line. Commands import their machinery when they run, so that --help is quick."""

import signal
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click

from roicheck import __version__
from roicheck.cli import (
    audit,
    bench,
    capture,
    export,
    fuzz,
    gate,
    generate,
    init,
    listing,
    run,
    selftest,
    trouble,
)
from roicheck.host import environment


class _Commands(click.Group):
    def invoke(self, context: click.Context) -> Any:
        with (
            redirect_stdout(trouble.Outlasting(sys.stdout)),
            redirect_stderr(trouble.Outlasting(sys.stderr)),
        ):
            try:
                return super().invoke(context)
            except (click.ClickException, click.exceptions.Exit):
                raise
            except (Exception, KeyboardInterrupt) as cause:
                error = trouble.explained(cause)
                trouble.complain(error)
                context.exit(error.exit_status)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    commands=[
        *(run.run, listing.listing, generate.generate, selftest.selftest),
        *(
            audit.audit,
            capture.capture,
            init.init,
            export.export,
            bench.bench,
            gate.gate,
            fuzz.fuzz,
        ),
    ],
)
@click.version_option(__version__, prog_name="roicheck")
def main() -> None:
    """Verify and time the kernels of detection and video operators.

    \b
    Examples:
      roicheck run psroi_pool_grad --device cuda
      roicheck init roi_align --lang c
      roicheck run --impl my_kernels.py --html report.html
      roicheck audit model.onnx inputs.npz --impl openvino:CPU
      roicheck capture --out model.h5 -- train.py
      roicheck bench roi_align --against torchvision

    \b
    Exit status: 0 passed, 1 wrong or crashed, 2 bad command line or file,
    3 could not check all that was asked, 4 correct but too slow.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    environment.give_torch_huge_pages()
    environment.shorten_spinning()
