"""Opening the implementation that a request names."""

import inspect
import pickle
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from types import ModuleType
from typing import Any

import cloudpickle

from roicheck.core.devices import CPU, DEVICES, EMULATOR, GPU
from roicheck.core.request import Impl, Request
from roicheck.errors import InputError, Unavailable
from roicheck.ops import TARGETS
from roicheck.runtime import compiling, recorded
from roicheck.runtime.cuda_driver import has_gpu
from roicheck.runtime.loading import Source, is_bundled, is_framework, registrar
from roicheck.runtime.plugin import CONSTANTS
from roicheck.runtime.worker.cleanup import temporary_folder
from roicheck.runtime.worker.client import Worker

_FILES = (".py", ".so", *compiling.COMPILERS)


def is_folder(request: Request) -> bool:
    """True if the request names a folder of dumped outputs, and not code that runs here."""
    if not isinstance(request.impl, str | Path) or is_bundled(request.impl):
        return False
    if request.impl == recorded.NAME:
        return False
    path = Path(request.impl)
    is_module = (path / "__init__.py").exists() or Path(f"{path}.py").exists()
    return path.is_dir() and ((path / "manifest.json").exists() or not is_module)


def _is_name(impl: str | Path) -> bool:
    is_module = Path(impl).suffix not in _FILES and all(map(str.isidentifier, str(impl).split(".")))
    return is_module or is_bundled(impl)


def require_present(impl: str | Path) -> None:
    if not _is_name(impl) and not Path(impl).exists():
        raise InputError(f"{impl}: no such file or folder")


def pickled(request: Request) -> bytes:
    """Pickle the request's function as a plug-in, with its module's current constants."""
    function, name = request.impl, request.impl_name
    prefix = "prepare_" if name.startswith("prepare_") else ""
    plugin = {
        key: value
        for key, value in getattr(function, "__globals__", {}).items()
        if key in CONSTANTS
    }
    ops = request.ops or (name.removeprefix(prefix),)
    if plugin.get("AUTOGRAD") and not _takes_gradients(function):
        ops = tuple(TARGETS[op].op.name if op in TARGETS else op for op in ops)
    plugin |= {prefix + op: function for op in ops}
    # By value, so that what a test has patched in the module reaches the worker.
    if inspect.isfunction(function) and (module := inspect.getmodule(function)):
        cloudpickle.register_pickle_by_value(module)
        try:
            return cloudpickle.dumps(plugin)
        except (pickle.PicklingError, TypeError, ValueError):
            pass  # the module holds a library handle, say, so the worker has to import it
        finally:
            cloudpickle.unregister_pickle_by_value(module)
    try:
        return cloudpickle.dumps(plugin)
    except (pickle.PicklingError, TypeError, ValueError) as error:
        raise InputError(f"{name} cannot be sent to the worker process: {error}") from None


def _takes_gradients(function: Any) -> bool:
    return any(name.startswith("grad_") for name in inspect.signature(function).parameters)


def start(
    request: Request, environment: Mapping[str, str] | None = None, record: Path | None = None
) -> Worker:
    """Start a worker for a live implementation. It lists the files that it reads in `record`."""
    if is_folder(request):
        raise InputError(f"{request.impl} is a folder; this needs an implementation that runs here")
    if request.impl == recorded.NAME:
        raise InputError(f"{request.impl} is a record; this needs an implementation that runs here")
    with ExitStack() as resources:
        source = Source(
            request.impl_name,
            _locate(request, resources),
            request.device,
            request.layout,
            record,
            tuple(map(Path.resolve, request.operators)),
        )
        try:
            return Worker(source, request.timeout, environment or {}, resources.pop_all())
        except Unavailable as missing:
            if request.device != GPU.name or is_framework(request.impl) or has_gpu():
                raise
            emulated = replace(request, device=EMULATOR.name).command() or 'device="cudasim"'
            hint = f"Without a GPU, the emulator runs the same kernels on the CPU:\n  {emulated}"
            raise Unavailable(str(missing), hint) from None


def _locate(request: Request, resources: ExitStack) -> str | bytes:
    impl = request.impl
    if isinstance(impl, ModuleType):
        return impl.__name__ if impl.__spec__ and impl.__spec__.parent else str(impl.__file__)
    if callable(impl):
        return pickled(request)
    if where := registrar(str(impl)):
        require_present(where)
        return str(impl)
    if _is_name(impl):
        return str(impl)
    require_present(impl)
    path = Path(impl)
    if path.suffix not in _FILES:
        raise InputError(f"{path}: --impl takes a file that ends in {', '.join(_FILES)}")
    if path.suffix in compiling.COMPILERS:
        folder = resources.enter_context(temporary_folder())
        path = compiling.build(path, folder, request.compiler, request.cflags, request.device)
        if Path(impl).suffix == ".cu" and not DEVICES[request.device].runs_cuda:
            raise InputError(f"{impl} compiles, and needs --device cuda or cudasim to run")
    return str(path.absolute())


def refuse_own_reference(request: Request) -> None:
    """Refuse an implementation that is its own --reference, and so could not fail.

    A reference runs in NCHW, and on the CPU unless it is CUDA C. The same file in another layout
    or on another device runs other code, and is allowed.
    """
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
