"""A stand-in for NVIDIA's driver and runtime, so that a kernel's host code runs unchanged.

Everything happens at once and in order, whatever the stream. After a fault, every call that would
wait for the device fails, as on a GPU.
"""

import ctypes
import re
from functools import cache
from pathlib import Path

from roicheck.emulator.cache import library
from roicheck.emulator.errors import Unsupported
from roicheck.emulator.stand_in import driver, runtime  # noqa: F401 (each registers its functions)
from roicheck.emulator.stand_in.calls import FUNCTIONS, NAME


def built() -> Path:
    names = " ".join(f"FUNCTION({name})" for name in FUNCTIONS)
    # Versioned symbols keep a library that links to these from binding to a real runtime's.
    return library(NAME, Path(__file__).parent, f"-DNAMES={names}", "-Wl,--default-symver")


@cache
def load() -> ctypes.CDLL:
    """Load the stand-in, so that this process alone gets it when it asks for the driver."""
    return ctypes.CDLL(str(built()))


def require_functions_of(library: Path) -> None:
    """Raise Unsupported if a library calls a function of CUDA that the stand-in lacks."""
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        if found := re.search(r"undefined symbol: (_*cu\w+)", str(error)):
            raise Unsupported(f"the function {found[1]}") from None
