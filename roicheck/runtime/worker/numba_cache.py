"""Invalidating Numba's cache when a helper is edited. Numba checks only a function's own file."""

import sys
from pathlib import Path
from typing import Any

import roicheck
from roicheck.host.imports import after_import
from roicheck.kernel_math.kernel_cache import forgive_damage
from roicheck.runtime.worker.freshness import INSTALLED, digest_of

_NOT_THE_USERS = (*INSTALLED, f"{Path(roicheck.__file__).parent}/")


def distrust_old_kernels() -> None:
    """Tie each cached function of the user's to all of their modules that are loaded."""
    # numba-cuda has its own copy of the caching module.
    for name in ("numba.core.caching", "numba.cuda.core.caching"):
        after_import(name, _stamp_with_modules)


def _stamp_with_modules(caching: Any) -> None:
    construct = caching.Cache.__init__

    def stamped(cache: Any, function: Any) -> None:
        construct(cache, function)
        forgive_damage(cache)
        if not function.__code__.co_filename.startswith(_NOT_THE_USERS):
            files = cache._cache_file
            files._source_stamp = files._source_stamp, *map(digest_of, _users_modules())

    caching.Cache.__init__ = stamped


def _users_modules() -> list[str]:
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    return sorted({f for f in files if isinstance(f, str) and not f.startswith(_NOT_THE_USERS)})
