"""The one import of `numba.cuda`, and the options that every kernel is compiled with."""

import warnings
from collections.abc import Callable
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, TypeAlias, TypeVar

import numba
import numba.cuda
import numpy as np

from roicheck.errors import install_command
from roicheck.kernel_math.kernel_cache import cached

# numba-cuda 0.30 reads this alias when it first compiles, and NumPy 2.5 removed it.
vars(np).setdefault("row_stack", np.vstack)

# These names are typed as Any, because they differ between the host and the device.
cuda: Any = numba.cuda
Array: TypeAlias = Any
Kernel: TypeAlias = Any

# Hot loops index `array.flat`, or a 1-D array with `unsigned(offset)`. Any other index costs a test
# for counting from the end, and each further axis a 64-bit multiplication.
unsigned = np.uint64

# Numba computes with 64-bit integers unless it is told that a value is narrower.
uint32: Any = np.uint32
int32: Any = np.int32
int64: Any = np.int64

Function = TypeVar("Function", bound=Callable[..., Any])

# Small cases are the point of a verifier, and they never fill a GPU.
warnings.filterwarnings("ignore", message=".*under-utilization due to low occupancy")


def missing() -> str | None:
    """One line that says why Numba's CUDA kernels cannot run, or None if they can."""
    if vars(numba.config)["ENABLE_CUDASIM"]:
        return "Numba's own simulator is switched on: unset NUMBA_ENABLE_CUDASIM"
    if find_spec("numba_cuda") is None:
        return f"numba-cuda is not installed: {install_command('cuda')}"
    available = cuda.is_available()  # this also starts the driver, which sets `cuda_error`
    if error := cuda.cuda_error():
        return _explain_driver_error(error)
    if not available:
        return f"the CUDA compiler library (NVVM) was not found: {install_command('cuda')}"
    if len(cuda.gpus) == 0:
        return "no CUDA device was found"
    return None


def _explain_driver_error(error: str) -> str:
    if "CUDA_ERROR_NO_DEVICE" in error:
        return "no CUDA device was found"
    if "cannot be found" in error:
        return "no NVIDIA driver was found"
    return f"the NVIDIA driver did not start: {' '.join(error.split())}"


def kernel(function: Callable[..., None]) -> Kernel:
    """Compile `function` as a kernel when it is first launched, and keep the result on disk."""
    dispatcher = cached(cuda.jit, function)
    _load_without_compiler(dispatcher._cache)
    return dispatcher


def _load_without_compiler(cache: Any) -> None:
    """Skip Numba's compiler set-up on a cache lookup, which saves half a second."""
    load = cache.load_overload
    cache.load_overload = lambda signature, context: load(
        signature, SimpleNamespace(refresh=lambda: None, codegen=context.codegen)
    )


def device_function(function: Function) -> Function:
    """Make `function` callable from kernels."""
    # Inlining lets the local arrays that kernels pass in stay in registers.
    return cuda.jit(device=True, forceinline=True)(function)
