"""The dtypes of tensors, and how they round."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicheck.errors import missing_extra, unknown

Array = NDArray[Any]
Arrays = dict[str, Array]
Index = tuple[int, ...]
Shape = tuple[int, ...]

# The dtypes that kernels compute in. A case has one of these.
NAMES = ("float32", "float64", "float16", "bfloat16")
# The float8 dtypes only store quantised values, so they are compared as integers are.
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu")
INTEGERS = ("int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64")
# A case holds a complex tensor as its parts, along one more axis of length 2.
PARTS = {"complex64": "float32", "complex128": "float64"}
ALL = (*NAMES, *FLOAT8, *INTEGERS, *PARTS, "bool")


def named(name: str, among: tuple[str, ...] = NAMES) -> np.dtype:
    if name not in among:
        raise unknown("type", name, among)
    if name not in ("bfloat16", *FLOAT8):
        return np.dtype(name)
    try:
        import ml_dtypes
    except ImportError:
        raise missing_extra("ml_dtypes", "bfloat16") from None
    return np.dtype(getattr(ml_dtypes, name))


def is_real(dtype: np.dtype) -> bool:
    return dtype.type.__name__ in NAMES  # dtype.name takes twenty times as long


def is_float8(dtype: np.dtype) -> bool:
    return dtype.type.__name__ in FLOAT8


def is_extension(dtype: np.dtype) -> bool:
    """True if a dtype comes from ml_dtypes, so that torch, HDF5 and .npy files do not know it."""
    return dtype.type.__module__ == "ml_dtypes"


def as_parts(array: Array) -> Array:
    """View a complex array as its parts along a new last axis. Other arrays are unchanged."""
    return array[..., None].view(array.real.dtype) if array.dtype.kind == "c" else array


def as_complex(parts: Array) -> Array:
    """The inverse of `as_parts`. The result is a view if the parts are in C order."""
    contiguous = parts if parts.flags.c_contiguous else parts.copy()
    return contiguous.view(complex_of(parts.dtype))[..., 0]


def complex_of(part: np.dtype) -> np.dtype:
    return np.dtype(np.complex128 if part == np.float64 else np.complex64)


def working(dtype: np.dtype) -> np.dtype:
    """The dtype of coordinates, geometry and sums for tensors of this dtype."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def limits(dtype: np.dtype) -> np.finfo:
    if not is_extension(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def cast(values: Array, dtype: np.dtype) -> Array:
    """Round to a dtype, in C order. A value that overflows becomes infinite without a warning."""
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(values, dtype, order="C")


def sum_rounding(terms: Array, dtype: np.dtype) -> Array:
    """The relative error of a sum: √terms is typical, and terms/2 if the terms are alike."""
    return float(np.finfo(dtype).eps) * (4 + np.maximum(2 * np.sqrt(terms), terms / 2))


def final_rounding(magnitude: Array, dtype: np.dtype) -> Array | float:
    """The most that storing a float32 result in a 16-bit tensor changes it: half a step."""
    if dtype.itemsize != 2 or not is_real(dtype):
        return 0.0
    info = limits(dtype)
    _, exponent = np.frexp(np.maximum(magnitude, float(info.tiny)))
    return np.ldexp(float(info.eps) / 4, exponent)


def bits(array: Array) -> Array:
    return array.view(f"u{array.itemsize}" if array.itemsize <= 8 else f"V{array.itemsize}")
