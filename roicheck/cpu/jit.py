"""The JIT flags of every CPU kernel. None enables fast math, which would move window edges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numba.extending
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys

from roicheck.kernel_math.kernel_cache import cached

# The triple, the name and the features of the processor that the code is for.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX512 = "+avx512f" in _FEATURES

# Numba's stubs lack the wrapper options, and count an intrinsic's typing context as an argument.
_njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A cached kernel, which loads without the half second of imports that compiling needs."""
    dispatcher = cached(partial(_njit, nogil=True, **_COMMON), function)
    cache: Any = getattr(dispatcher, "_cache", None)

    def load(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return cache._load_overload(signature, context)

    if hasattr(cache, "_load_overload"):
        cache.load_overload = load
    return dispatcher


# Only compiled code may call functions with these decorators: they have no Python entry point.
subroutine = _njit(no_cpython_wrapper=True, **_COMMON)
inline = _njit(no_cpython_wrapper=True, forceinline=True, **_COMMON)
