"""Numba's disk cache, made safe for the built-in kernels on either device.

Numba checks a cached kernel against the kernel's own file only, and refuses to compile one that it
has nowhere to keep.
"""

import ast
import functools
import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]


def cached(jit: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """`jit(cache=True)(function)`, keyed on every module of ours that the function can call into.

    Where the cache cannot be written, the function is compiled in each process instead.
    """
    name = function.__qualname__
    # Numba names the cache's files after the function's `__qualname__` at this moment.
    function.__qualname__ = f"{name}-{_digest(Path(function.__code__.co_filename))}"
    try:
        dispatcher = jit(cache=True)(function)
    except RuntimeError:  # no writable folder
        return jit()(function)
    finally:
        function.__qualname__ = name
    if cache := getattr(dispatcher, "_cache", None):  # there is none with NUMBA_DISABLE_JIT
        forgive_damage(cache)
    return dispatcher


def forgive_damage(cache: Any) -> None:
    """Make a function's cache treat a truncated file as missing, and ignore a full disk."""
    files = cache._cache_file
    files._load_index = _unless_damaged(files._load_index, dict)
    files._load_data = _unless_damaged(files._load_data)
    cache.save_overload = _unless_damaged(cache.save_overload)


def _unless_damaged(method: Callable[..., Any], instead: Callable[[], Any] = lambda: None) -> Any:
    def attempt(*arguments: Any) -> Any:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            return method(*arguments)
        return instead()

    return attempt


@functools.cache
def _digest(source: Path) -> str:
    """A hash of a file and of all that it imports from this package, however indirectly."""
    found: set[Path] = set()
    pending = {source}
    while pending:
        found |= pending
        pending = {imported for path in pending for imported in _imports(path)} - found
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(found))).hexdigest()[:16]


@functools.cache
def _imports(source: Path) -> set[Path]:
    """The files of this package that a file imports. Its imports are all absolute."""
    paths: set[Path | None] = set()
    body = ast.parse(source.read_bytes()).body
    module_level = [node for node in body if not isinstance(node, ast.FunctionDef)]
    for node in chain.from_iterable(map(ast.walk, module_level)):
        if isinstance(node, ast.Import):
            paths |= {_file_of(alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom) and node.module:
            module = _file_of(node.module)
            paths |= {_file_of(f"{node.module}.{alias.name}") or module for alias in node.names}
    return {path for path in paths if path}


def _file_of(module: str) -> Path | None:
    package, *parts = module.split(".")
    stem = _PACKAGE.joinpath(*parts)
    candidates = (stem / "__init__.py", stem.with_suffix(".py")) if package == "roicheck" else ()
    return next(filter(Path.is_file, candidates), None)
