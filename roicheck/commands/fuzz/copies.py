"""Making sure that a cluster's copy of an implementation is the one that the user has."""

import os
import re
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import roicheck
from roicheck.errors import Unavailable
from roicheck.runtime.dependencies import C_SUFFIXES
from roicheck.runtime.loading import is_bundled, registrar
from roicheck.runtime.opening import require_present
from roicheck.runtime.worker.freshness import INSTALLED, digest_of

_SOURCES = (".py", *C_SUFFIXES)
_BUILT = re.compile(r"\.(so(\.\d+)*|a|o|ptx|cubin|fatbin)$")
# Each machine rightly has its own version of the files in these folders.
_SYSTEM = (
    *INSTALLED,
    *(
        f"{folder}/"
        for folder in ("/usr", "/lib", "/lib64", "/opt", sys.prefix, *roicheck.__path__)
    ),
)


class Copy(NamedTuple):
    """The user's code as one machine has it."""

    main: Path | None  # the file that --impl names
    folder: Path  # the working directory
    digests: dict[Path, bytes | None]

    @staticmethod
    def of(impl: str, files: Iterable[str]) -> "Copy":
        """Hash the user's code among the files that a worker has read."""
        main = _main_file(impl)
        found = [path for path in map(Path, files) if _is_users_code(path, main)]
        found = [path for path in (main, *found) if path and path.is_file()]
        return Copy(main, Path.cwd(), {path: digest_of(path) for path in found})

    def require_same(self, impl: str) -> None:
        """Raise Unavailable if this copy differs from the files on this machine."""
        main = _main_file(impl)
        if not (self.main and main):
            return
        for there, digest in self.digests.items():
            if there.is_relative_to(self.main.parent):
                here = main.parent / there.relative_to(self.main.parent)
                needed = there.suffix in _SOURCES  # the rest may have been built there
            else:
                # The file was found by an absolute path, or one relative to the working directory.
                relative = Path(os.path.relpath(there, self.folder))
                here, needed = relative if relative.exists() else there, False
            if (needed or here.exists()) and digest_of(here) != digest:
                raise Unavailable(
                    f"the cluster's {there} differs from {here} on this machine; copy yours there"
                )


def _is_users_code(path: Path, main: Path | None) -> bool:
    if not main or not (path.suffix in _SOURCES or _BUILT.search(path.name)):
        return False
    if path.is_relative_to(main.parent):
        elsewhere = () if main.name == "__init__.py" else INSTALLED
        parts = path.relative_to(main.parent).parts
    else:
        elsewhere, parts = _SYSTEM, path.parts
    is_cached = any(part.startswith(".") for part in parts)  # as in ~/.cache and ~/.triton
    return not (is_cached or str(path).startswith(elsewhere))


def unchecked(impl: str) -> tuple[str, ...]:
    """Warn if only the cluster has the implementation. A relative path must exist here."""
    impl = registrar(impl) or impl
    if is_bundled(impl) or _main_file(impl):
        return ()
    if not Path(impl).is_absolute():
        require_present(impl)
    return (f"{impl} is not on this machine, so the cluster's copy was compared with nothing",)


def _main_file(impl: str) -> Path | None:
    """The file that `impl` names, or for a module the main file of its outermost package."""
    if is_bundled(impl):
        return None
    impl = registrar(impl) or impl
    if Path(impl).suffix and Path(impl).is_file():
        return Path(os.path.abspath(impl))
    name = impl.partition(".")[0]
    if not name.isidentifier() or impl.endswith((*_SOURCES, ".so")):
        return None
    spec = find_spec(name) or PathFinder.find_spec(name, [os.getcwd()])
    if spec and spec.submodule_search_locations:
        return Path(next(iter(spec.submodule_search_locations)), "__init__.py").absolute()
    return Path(spec.origin).absolute() if spec and spec.origin else None
