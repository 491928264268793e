"""The verdict on the outputs that came with a new fixture."""

import shlex
from dataclasses import replace
from pathlib import Path

from roicheck.checks.verify import verify
from roicheck.core import dtypes
from roicheck.core.model import Case
from roicheck.core.request import Request
from roicheck.runtime import recorded


def is_wrong(case: Case, path: Path) -> bool:
    """True if a recorded output breaks the reference's bounds, under the case's convention."""
    specs = {name: spec for t in case.op.targets for name, spec in t.outputs(case).items()}
    # An output that was saved in a narrower type is allowed that rounding.
    rounded = [
        dtypes.limits(a.dtype) for n, a in case.expected.items() if a.dtype != specs[n].dtype
    ]
    request = Request(
        fixtures=(path,),
        atol=max((float(info.smallest_subnormal) for info in rounded), default=0),
        rtol=max((float(info.eps) for info in rounded), default=0),
    )
    widened = {name: dtypes.cast(a, specs[name].dtype) for name, a in case.expected.items()}
    impl = recorded.Recorded(request)
    case = replace(case, expected=widened)
    results = (verify(impl.request, impl, t, case, diagnose=False) for t in case.op.targets)
    return any(result.failed for result in results)


def command(path: Path, operators: tuple[Path, ...], impl: str = recorded.NAME) -> str:
    """The command that tests an implementation on a file, by default the file's own outputs."""
    declared = [word for file in operators for word in ("--operators", str(file))]
    return shlex.join(["roicheck", "run", *declared, "--fixtures", str(path), "--impl", impl])
