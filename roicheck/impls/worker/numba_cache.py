"""Numba checks a cached function against its own file only, and so misses an edited helper."""

import sys
from pathlib import Path
from typing import Any

from numba.core.caching import CacheImpl

import roicheck
from roicheck.impls.worker.freshness import INSTALLED, digest_of

_NOT_THE_USERS = (*INSTALLED, f"{Path(roicheck.__file__).parent}/")


class Locator:
    """For NUMBA_CACHE_LOCATOR_CLASSES: ties a user's function to all of their loaded modules."""

    @staticmethod
    def from_function(function: Any, file: str) -> Any:
        usual: list[Any] = CacheImpl._locator_classes
        found = (kind.from_function(function, file) for kind in usual)
        locator = next(filter(None, found), None)
        if locator and not file.startswith(_NOT_THE_USERS):
            stamp = locator.get_source_stamp(), *map(digest_of, _users_modules())
            locator.get_source_stamp = lambda: stamp
        return locator


def _users_modules() -> list[str]:
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    return sorted({f for f in files if isinstance(f, str) and not f.startswith(_NOT_THE_USERS)})
