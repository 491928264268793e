"""Loading what `--impl` names into a harness. This runs in the worker, as the user's code must."""

import importlib
import importlib.util
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import cloudpickle

from roicheck.core.devices import EMULATOR
from roicheck.errors import InputError, RoicheckError, Unavailable, unknown
from roicheck.ops import declared
from roicheck.runtime import bundled
from roicheck.runtime.harness import Harness, users_traceback

FRAMEWORKS = ("torchvision", "paddle", "mnn", "onnxruntime", "openvino")
BUNDLED = ("numba", "numba:deterministic", "reference", *FRAMEWORKS)
TORCH_OPS = "torch.ops."


def is_bundled(impl: object) -> bool:
    """True for a built-in implementation or a framework, such as onnxruntime:CUDA."""
    return impl in BUNDLED or is_framework(impl)


def is_framework(impl: object) -> bool:
    return isinstance(impl, str) and impl.partition(":")[0] in FRAMEWORKS


def registrar(impl: str) -> str | None:
    """The module or file that registers the ops of torch.ops.NAMESPACE[:WHERE], or else None."""
    if not impl.startswith(TORCH_OPS):
        return None
    namespace, _, where = impl.removeprefix(TORCH_OPS).partition(":")
    return os.path.expanduser(where) or namespace.partition("@")[0]


@dataclass(frozen=True)
class Source:
    name: str  # as reports show it
    location: str | bytes  # a bundled name, a path, a module's name, or pickled functions by name
    device: str = "cpu"
    layout: str | None = None
    record: Path | None = None  # where the worker lists the files that it reads
    operators: tuple[Path, ...] = ()


def prepare(device: str, forewarn: Callable[[Exception], None]) -> None:
    """Set up a worker for its device, before it imports anything that uses CUDA."""
    if device == EMULATOR.name:
        from roicheck.runtime import emulated

        emulated.start(forewarn)


def load(source: Source) -> Harness:
    # A bundled implementation always takes NCHW, whatever --layout says.
    layout = None if is_bundled(source.location) else source.layout
    declared.use(source.operators)
    try:
        if source.device == EMULATOR.name:
            from roicheck.runtime.emulated import load_emulated

            return load_emulated(partial(_plugin, source), source.name, layout)
        return Harness(_plugin(source), source.name, source.device, layout)
    except RoicheckError:
        raise
    except ModuleNotFoundError as error:
        raise Unavailable(f"{source.name} needs a package that is missing: {error}") from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{source.name} failed to load:", users_traceback(error)) from None


def _plugin(source: Source) -> object:
    where = source.location
    if isinstance(where, bytes):
        return SimpleNamespace(**cloudpickle.loads(where))
    if where in ("numba", "numba:deterministic"):
        return bundled.builtin(source.device, deterministic=where != "numba")
    if where == "reference":
        return bundled.reference(source.device)
    if is_bundled(where):
        from roicheck.runtime.frameworks import adapter

        return adapter(where, source.device)
    if where.startswith(TORCH_OPS):
        return _torch_ops(where)
    if where.endswith(".so"):
        from roicheck.runtime.native import library

        if source.device == EMULATOR.name:
            from roicheck.runtime.emulated import as_emulated

            return as_emulated(Path(where), partial(library, Path(where), source.layout))
        return library(Path(where), source.layout)
    if (module := _imported(where)) is None:
        raise unknown("implementation", where, BUNDLED)
    return module


def _imported(where: str) -> object | None:
    """Import a .py file or a module. Return None if there is no module of that name."""
    if where.endswith(".py"):
        return _from_file(Path(where))
    try:
        return importlib.import_module(where)
    except ModuleNotFoundError as error:
        if f"{where}.".startswith(f"{error.name}."):
            return None
        raise


def _torch_ops(impl: str) -> object:
    import torch

    from roicheck.runtime import torch_ops

    name, where = impl.partition(":")[0], str(registrar(impl))
    namespace, _, overload = name.removeprefix(TORCH_OPS).partition("@")
    if not namespace.isidentifier():
        raise InputError(
            f"--impl takes a whole namespace, as in {TORCH_OPS}torchvision, not {name}"
        )
    module = None
    if where.endswith(".so"):
        torch.ops.load_library(where)
    elif (module := _imported(where)) is None and impl != name:
        raise InputError(f"there is no module {where}")
    if not torch_ops.registered(namespace):
        raise InputError(
            f"no op is registered in {name}; name the module, .py file or .so file that "
            f"registers them, as in --impl {name}:my_ops.so"
        )
    return torch_ops.plugin(namespace, overload, getattr(module, "ACCEPTS", ()))


def _from_file(path: Path) -> object:
    sys.path.insert(0, str(path.parent))
    # The module gets the file's name if that is free, so that caches and pickles work.
    name = path.stem if path.stem not in sys.modules else f"plugin_{path.stem}"
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except ImportError as error:
        if "no known parent package" not in str(error):
            raise
        raise InputError(f"{path} has a relative import, so {_as_module(path)}") from None
    return module


def _as_module(path: Path) -> str:
    """Advice on how to load a file as part of its package."""
    root = next(folder for folder in path.parents[1:] if not (folder / "__init__.py").exists())
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    return f"name it as a module: --impl {name}, from {root} or with that folder on PYTHONPATH"
