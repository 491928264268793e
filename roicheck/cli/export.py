"""roicheck export"""

import shlex
import sys
from pathlib import Path
from typing import Any

import click

from roicheck.cli.options import FOLDER, SELECTION, options
from roicheck.core.request import Request

_SUFFIXES = {"raw": ".bin", "npy": ".npy"}


@click.command()
@options("ops")
@click.option("--out", type=FOLDER, required=True, help="The folder to write to.")
@click.option("--format", type=click.Choice(list(_SUFFIXES)), default="raw", show_default=True)
@options("layout", *SELECTION, "checks", "force")
def export(out: Path, format: str, force: bool, **given: Any) -> None:
    """Write the inputs for a device that has no Python.

    The device makes the calls in manifest.json and dumps their outputs. For C
    kernels, offline_driver.c in the folder does that. `roicheck run --impl
    FOLDER` then judges them.

    \b
    Examples:
      roicheck export roi_align roi_align_grad --out trip --layout NC4HW4
      roicheck export psroi_pool --out trip --format npy --dtype float16
    """
    from roicheck.cli.output import progress
    from roicheck.commands.export import DRIVER, HEADER
    from roicheck.commands.export import export as write
    from roicheck.commands.session import open_account, plan
    from roicheck.host import files
    from roicheck.report import terminal
    from roicheck.runtime import offline

    request = Request(**given)
    jobs = plan(request)
    files.refuse_inputs((out / "cases").glob("*.h5"), request.fixtures)
    for name in () if force else (offline.MANIFEST, "cases", "calls.txt", DRIVER, HEADER):
        files.refuse_existing(out / name)
    calls, left_out = write(request, progress(jobs, len(jobs), "exporting"), out, _SUFFIXES[format])
    account = open_account(request, offline.capabilities("export", None), jobs)
    for target, entry in jobs:
        if why := left_out.get(entry.id):
            account.omit(target.name, "case", f"{entry.id}: {why}")
        else:
            account.count(target.name, "pass")
    terminal.show_account(terminal.console(), account)
    if format == "raw":
        driver = shlex.quote(str(out / DRIVER))
        click.echo(f"wrote {calls} calls to {out}, and a driver that makes them. Build it:")
        click.echo(f"  cc -O2 -I {shlex.quote(str(out))} {driver} my_kernels.c -lm -o driver")
        click.echo("Run it in that folder on the device, bring outputs/ back, then:")
    else:
        click.echo(f"wrote {calls} calls to {out}. Make them, bring outputs/ back, then:")
    click.echo(f"  roicheck run --impl {shlex.quote(str(out))}")
    sys.exit(account.exit_status)
