"""The verdict on the outputs that came with a new fixture."""

import shlex
from pathlib import Path

from roicheck.checks.verify import verify
from roicheck.core.model import Case
from roicheck.core.request import Request
from roicheck.impls import recorded


def is_wrong(case: Case, path: Path) -> bool:
    """Whether a recorded output breaks the reference's bounds, under the case's convention."""
    impl = recorded.Recorded(Request(fixtures=(path,)))
    results = (verify(impl.request, impl, t, case, diagnose=False) for t in case.op.targets)
    return any(result.failed for result in results)


def command(path: Path, operators: tuple[Path, ...], impl: str = recorded.NAME) -> str:
    """The command that tests an implementation on a file, by default the file's own outputs."""
    declared = [word for file in operators for word in ("--operators", str(file))]
    return shlex.join(["roicheck", "run", *declared, "--fixtures", str(path), "--impl", impl])
