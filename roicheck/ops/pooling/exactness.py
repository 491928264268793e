"""When floating-point arithmetic cannot round, whatever its order."""

import math

import numpy as np

from roicheck.core.dtypes import Array

# Geometry counts as exact when it is so in float32. float64 can then evaluate it without rounding,
# which is what makes the test itself reliable.
_GEOMETRY_DIGITS = 24


def on_grid(*values: float) -> bool:
    """True if sums and differences of these values are exact."""
    if not all(map(math.isfinite, values)):
        return False
    finest = max(float(value).as_integer_ratio()[1] for value in values)
    return finest < 2**100 and max(map(abs, values)) * finest < 2 ** (_GEOMETRY_DIGITS - 1)


def multiplies(a: float, b: float) -> bool:
    return a == 0 or all(on_grid(value) for value in (a, b, a * b))


def divides(length: float, parts: int, real: type) -> bool:
    """True if p·length/parts is exact for every p, by division or by a reciprocal."""
    if not on_grid(length, length / parts):
        return False
    if is_power_of_two(parts):
        return True
    steps = np.arange(parts + 1)
    fractions = steps.astype(real) / real(parts)
    return bool((real(length) * fractions == steps * (length / parts)).all())


def is_power_of_two(count: int) -> bool:
    return count & (count - 1) == 0


def grain_of(values: Array, dtype: np.dtype) -> float:
    """The largest power of two that divides every value; 0 if they span more digits than dtype."""
    largest = max(float(values.max(initial=0)), -float(values.min(initial=0)))
    if largest == 0:
        return 1.0
    info = np.finfo(dtype)
    exponent = math.frexp(largest)[1] - info.nmant - 1
    set_bits = 0
    for chunk in np.array_split(values.ravel(), 1 + values.size // 2**16):
        scaled = np.ldexp(chunk.astype(np.float64), -exponent)
        whole = scaled.astype(np.int64)
        if (whole != scaled).any():
            return 0.0
        set_bits |= int(np.bitwise_or.reduce(whole))
    return math.ldexp(set_bits & -set_bits, exponent)


def sums_exactly(magnitude: Array | float, quantum: Array | float, dtype: np.dtype) -> Array:
    """True where multiples of `quantum` add up exactly, if their total is below `magnitude`."""
    info = np.finfo(dtype)
    return np.logical_and(
        quantum >= float(info.tiny), magnitude < quantum * 2.0 ** (info.nmant + 1)
    )
