"""Verify and time kernels: of detection and video operators, and of any that you declare.

The names in `__all__` and the module `roicheck.kernels` are the public API. Everything else in
the package may change in any release.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from roicheck.errors import InputError, Mismatch, RoicheckError, Unavailable

if TYPE_CHECKING:
    from roicheck.api import assert_correct, cases, run
    from roicheck.core.tensors import Size, Tensor
    from roicheck.declare import operator
    from roicheck.matching import assert_matches

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Mismatch",
    "RoicheckError",
    "Size",
    "Tensor",
    "Unavailable",
    "assert_correct",
    "assert_matches",
    "cases",
    "operator",
    "run",
]

_HOMES = {
    **dict.fromkeys(("assert_correct", "cases", "run"), "roicheck.api"),
    **dict.fromkeys(("Size", "Tensor"), "roicheck.core.tensors"),
    "assert_matches": "roicheck.matching",
    "operator": "roicheck.declare",
}


def __getattr__(name: str) -> Any:
    # Import on demand, so that `roicheck --help` does not wait for NumPy and HDF5.
    if name == "kernels":
        return import_module("roicheck.kernels")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'roicheck' has no attribute {name!r}")
