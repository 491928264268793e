"""The floating-point types of tensors, and how they round."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicheck.errors import missing_extra, unknown

Array = NDArray[Any]
Shape = tuple[int, ...]

NAMES = ("float32", "float64", "float16", "bfloat16")


def named(name: str) -> np.dtype:
    if name not in NAMES:
        raise unknown("type", name, NAMES)
    if name != "bfloat16":
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise missing_extra("ml_dtypes", "bfloat16") from None
    return np.dtype(ml_dtypes.bfloat16)


def is_real(dtype: np.dtype) -> bool:
    return dtype.type.__name__ in NAMES  # dtype.name takes twenty times as long


def working(dtype: np.dtype) -> np.dtype:
    """The type of boxes, geometry and sums for tensors of this type."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def limits(dtype: np.dtype) -> np.finfo:
    if dtype.name != "bfloat16":
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def cast(values: Array, dtype: np.dtype) -> Array:
    """Round to a type, in C order; what overflows becomes infinite without a warning."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype, order="C")


def sum_rounding(terms: Array, dtype: np.dtype) -> Array:
    """The relative error of a sum. √terms is typical; terms/2 happens when all are alike."""
    return float(np.finfo(dtype).eps) * (4 + np.maximum(2 * np.sqrt(terms), terms / 2))


def final_rounding(magnitude: Array, dtype: np.dtype) -> Array | float:
    """The most that storing a float32 result in a 16-bit tensor changes it: half a step."""
    if dtype.itemsize > 2:
        return 0.0
    info = limits(dtype)
    _, exponent = np.frexp(np.maximum(magnitude, float(info.tiny)))
    return np.ldexp(float(info.eps) / 4, exponent)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}")
