"""A quick import of numba-cuda, for a worker that runs only the built-in kernels.

numba-cuda imports ml_dtypes if it can. That takes a second, for a type that those kernels lack.
"""

import sys
from importlib import import_module

if "ml_dtypes" not in sys.modules:
    sys.modules["ml_dtypes"] = None  # type: ignore[assignment]
    try:
        import_module("roicheck.cuda.runtime")
    finally:
        del sys.modules["ml_dtypes"]
