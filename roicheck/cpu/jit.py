"""The JIT flags of every CPU kernel. None enables fast math, which would move window edges.

Numba checks a cached kernel against its own file only: after editing a module that kernels call
into, delete this folder's `__pycache__`.
"""

import numba

# Only compiled code calls these, so they need no Python entry point.
_INTERNAL = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}

kernel = numba.njit(nogil=True, cache=True, error_model="numpy", no_cfunc_wrapper=True)
subroutine = numba.njit(**_INTERNAL)
inline = numba.njit(forceinline=True, **_INTERNAL)
