"""Opening the implementation that a request names."""

import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from types import ModuleType

import cloudpickle

from roicheck.errors import InputError
from roicheck.impls import compiling
from roicheck.impls.loading import BUNDLED, Source
from roicheck.impls.worker import Worker
from roicheck.request import Request

_FILES = (".py", ".so", *compiling.COMPILERS)


def is_folder(request: Request) -> bool:
    """Whether it names a folder of dumped outputs, rather than something that runs here."""
    if not isinstance(request.impl, str | Path) or request.impl in BUNDLED:
        return False
    path = Path(request.impl)
    return path.is_dir() and not (path / "__init__.py").exists()


def start(request: Request, environment: Mapping[str, str] | None = None) -> Worker:
    """A worker for a live implementation."""
    if is_folder(request):
        raise InputError(f"{request.impl} is a folder; this needs an implementation that runs here")
    with ExitStack() as resources:
        source = Source(
            request.impl_name, _locate(request, resources), request.device, request.layout
        )
        return Worker(source, request.timeout, environment or {}, resources.pop_all())


def _locate(request: Request, resources: ExitStack) -> str | bytes:
    impl = request.impl
    if isinstance(impl, ModuleType):
        return impl.__name__ if impl.__spec__ and impl.__spec__.parent else str(impl.__file__)
    if callable(impl):
        return cloudpickle.dumps(dict.fromkeys(request.ops or (request.impl_name,), impl))
    path = Path(impl)
    if path.suffix not in _FILES and all(part.isidentifier() for part in str(impl).split(".")):
        return str(impl)
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if path.suffix not in _FILES:
        raise InputError(f"{path}: --impl takes a file that ends in {', '.join(_FILES)}")
    if path.suffix in compiling.COMPILERS:
        folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="roicheck-")))
        path = compiling.build(path, folder, request.compiler, request.cflags)
        if Path(impl).suffix == ".cu" and request.device != "cuda":
            raise InputError(f"{impl} compiles, and needs --device cuda to run")
    return str(path.absolute())
