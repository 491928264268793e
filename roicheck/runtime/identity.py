"""Telling whether two names are of one implementation, so that none is judged against itself."""

import sys
from pathlib import Path
from types import ModuleType

from roicheck.core.devices import CPU
from roicheck.core.request import Impl, Request
from roicheck.errors import InputError
from roicheck.runtime.loading import is_bundled


def refuse_own_reference(request: Request) -> None:
    """A reference runs in NCHW, and on the CPU unless it is CUDA C. Elsewhere it is other code."""
    runs_alike = request.device == CPU.name or str(request.reference).endswith(".cu")
    is_laid_out = (request.layout or "NCHW").upper() != "NCHW" and not is_bundled(request.impl)
    if runs_alike and not is_laid_out:
        refuse_same(request, request.reference, "--reference")


def refuse_same(request: Request, other: Impl | None, option: str) -> None:
    if other is not None and _origin(other) == _origin(request.impl):
        raise InputError(
            f"{option} is {request.impl_name} itself, which could not fail; name another"
        )


def _origin(impl: Impl) -> object:
    """The file that a path or a module's name leads to, found without importing anything."""
    if isinstance(impl, ModuleType):
        impl = getattr(impl, "__file__", None) or impl
    if not isinstance(impl, str | Path) or is_bundled(impl):
        return impl
    module = str(impl).replace(".", "/")
    modules = (
        Path(folder, module + end) for folder in ("", *sys.path) for end in (".py", "/__init__.py")
    )
    return next((path.resolve() for path in (Path(impl), *modules) if path.is_file()), impl)
