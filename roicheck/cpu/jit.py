"""The JIT flags of every CPU kernel. None enables fast math, which would move window edges."""

from functools import partial
from typing import Any

import numba
import numba.extending
from numba.core.registry import cpu_target

from roicheck.kernel_math.kernel_cache import cached

# Numba would defer this to the first call, when a worker's parent is already waiting for it.
cpu_target.target_context.refresh()

# The triple, the name and the features of the processor that the code is for.
_, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
HAS_AVX512 = "+avx512f" in _FEATURES

# Numba's stubs lack the wrapper options, and count an intrinsic's typing context as an argument.
_njit: Any = numba.njit
intrinsic: Any = numba.extending.intrinsic

_COMMON = {"error_model": "numpy", "no_cfunc_wrapper": True}

kernel = partial(cached, partial(_njit, nogil=True, **_COMMON))

# Only compiled code may call functions with these decorators: they have no Python entry point.
subroutine = _njit(no_cpython_wrapper=True, **_COMMON)
inline = _njit(no_cpython_wrapper=True, forceinline=True, **_COMMON)
