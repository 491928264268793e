"""Verify and time the kernels of detection and video operators.

The names in `__all__` and the module `roicheck.kernels` are the public API. Everything else in
the package may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roicheck.errors import InputError, RoicheckError, Unavailable

if TYPE_CHECKING:
    from roicheck.api import assert_correct, cases, run

__version__ = "0.1.0"
__all__ = ["InputError", "RoicheckError", "Unavailable", "assert_correct", "cases", "run"]


def __getattr__(name: str) -> Any:
    # On demand, so that `roicheck --help` does not wait for NumPy and HDF5.
    if name == "kernels":
        return import_module("roicheck.kernels")
    if name in __all__:
        return getattr(import_module("roicheck.api"), name)
    raise AttributeError(f"module 'roicheck' has no attribute {name!r}")
