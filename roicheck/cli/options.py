"""The options that mean the same in every command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from roicheck.core.devices import LIVE_DEVICES
from roicheck.core.request import CHECKS, SUITES, Request
from roicheck.core.tolerance import PRECISIONS
from roicheck.core.variants import VARIANTS
from roicheck.errors import InputError

FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)

Decorator = Callable[[Any], Any]


def _names(context: click.Context, parameter: click.Parameter, value: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in value.split(",") if name.strip())


def _shared(flag: str, *name: str, **settings: Any) -> Decorator:
    default = getattr(Request, name[0] if name else flag[2:].replace("-", "_"))
    return click.option(
        flag, *name, **{"default": default, "show_default": bool(default)} | settings
    )


_OPTIONS = {
    "ops": click.argument("ops", nargs=-1, metavar="[OP]..."),
    "impl": _shared(
        "--impl",
        metavar="IMPL",
        help="numba, reference, a framework, onnxruntime:PROVIDER, openvino:DEVICE, "
        "torch.ops.NAMESPACE, a module, a .py, .c, .cpp, .cu or .so file, a folder of dumps, "
        "or recorded.",
    ),
    "device": _shared(
        "--device",
        type=click.Choice(LIVE_DEVICES),
        help="cudasim runs CUDA on the CPU, and checks memory and races. cuda never falls back.",
    ),
    "fixtures": _shared(
        "--fixtures",
        type=click.Path(path_type=Path),
        multiple=True,
        help="An HDF5 file or a folder of them, in place of the built-in suite. Repeatable.",
    ),
    "suite": _shared(
        "--suite",
        type=click.Choice(SUITES),
        help="large has production sizes; huge, offsets past 2^31.",
    ),
    "cases": _shared(
        "--case", "cases", metavar="GLOB", multiple=True, help="A case's id or name. Repeatable."
    ),
    "dtype": _shared(
        "--dtype", metavar="TYPE", help="Cast to float32, float64, float16 or bfloat16."
    ),
    "layout": _shared(
        "--layout", metavar="NAME", help="NCHW, NHWC, NC4HW4 or C4NHW4 (also 8, 16)."
    ),
    "checks": _shared(
        "--checks",
        metavar="A,B",
        default=",".join(CHECKS),
        show_default=False,
        callback=_names,
        help=f"Of {', '.join(CHECKS)}, and the kinds of input: {', '.join(VARIANTS)}.  "
        "[default: all]",
    ),
    "strict": _shared(
        "--strict",
        is_flag=True,
        help="Accept no refusal of a kind of input, and none left out for time.",
    ),
    "convention": _shared("--convention", metavar="NAME", help="The framework to agree with."),
    "seed": _shared("--seed", type=int, help="For the built-in suites, grad_out and probes."),
    "timeout": _shared("--timeout", type=float, metavar="S", help="Seconds allowed for one call."),
    "compiler": _shared("--compiler", metavar="CMD", help="In place of $CC, $CXX or $NVCC."),
    "cflags": _shared(
        "--cflags", metavar="FLAGS", help="In place of $CFLAGS, $CXXFLAGS or $NVCCFLAGS."
    ),
    "max_bytes": _shared(
        "--max-bytes", type=float, show_default="2e9", help="Refuse a larger case."
    ),
    "max_work": _shared(
        "--max-work", type=float, show_default="2e10", help="Refuse a case that takes more work."
    ),
    "operators": _shared(
        "--operators",
        type=FILE,
        multiple=True,
        help="A Python file that declares operators of your own. Repeatable.",
    ),
    "reference": _shared(
        "--reference", metavar="IMPL", help="Hold the kernel to this one, not to our reference."
    ),
    "precision": _shared(
        "--precision", type=click.Choice(list(PRECISIONS)), help="Allow arithmetic in this type."
    ),
    "atol": _shared("--atol", type=float, help="Add this to every bound."),
    "rtol": _shared("--rtol", type=float, help="Add this share of the value to every bound."),
    "json": click.option("--json", type=FILE, help="Write a JSON report."),
    "junit": click.option("--junit", type=FILE, help="Write a JUnit XML report."),
    "markdown": click.option("--markdown", type=FILE, help="Write a Markdown report."),
    "html": click.option("--html", type=FILE, help="Write a self-contained HTML report."),
    "save": click.option("--save", type=FOLDER, help="Keep each failing case, with its arrays."),
    "verbose": click.option("-v", "--verbose", is_flag=True, help="Show every case and failure."),
    "jobs": click.option(
        "--jobs",
        type=click.IntRange(1),
        help="Verify this many cases at once.  [default: by cores and memory; 1 on a GPU]",
    ),
    "threads": click.option(
        "--threads",
        type=click.IntRange(1),
        help="For each side that is timed.  [default: all cores]",
    ),
    "budget": click.option(
        "--budget",
        type=click.FloatRange(0),
        default=5.0,
        metavar="S",
        show_default=True,
        help="Stop sampling a noisy case after this long.",
    ),
    "force": click.option("--force", is_flag=True, help="Replace files that exist."),
}

LIMITS = ("max_bytes", "max_work")
SELECTION = ("operators", "fixtures", "suite", "cases", "dtype", "convention", "seed", *LIMITS)
IMPLEMENTATION = ("impl", "device", "layout", "timeout", "compiler", "cflags")
JUDGING = ("reference", "precision", "atol", "rtol")
REPORTS = ("json", "junit", "markdown", "html")
_CHECKING = ("checks", "strict", "jobs")
RUN = ("ops", *IMPLEMENTATION, *SELECTION, *JUDGING, *_CHECKING, *REPORTS, "save", "verbose")


def is_given(name: str) -> bool:
    """True if the command line or the settings gave an option, even with its default value."""
    source = click.get_current_context().get_parameter_source(name)
    return source is not click.core.ParameterSource.DEFAULT


def refuse_default_impl(operators: tuple[Path, ...]) -> None:
    """Refuse to test the built-in kernels by default, where the user has declared operators."""
    if operators and not is_given("impl"):
        raise InputError(
            f"there is no built-in kernel for what {operators[0]} declares; "
            "pass --impl, or --impl numba for the built-in operators"
        )


def options(*names: str) -> Decorator:
    def decorate(command: Any) -> Any:
        for name in reversed(names):
            command = _OPTIONS[name](command)
        return command

    return decorate
