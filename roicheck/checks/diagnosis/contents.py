"""Facts about the numbers in an input."""

from collections.abc import Iterator

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array

_SAMPLE = 2**12


def contents(name: str, array: Array) -> Iterator[tuple[str, bool | float]]:
    """Yield statements with their truth, and the names of magnitudes with their values."""
    is_real = dtypes.is_real(array.dtype)
    values = array.astype(np.float32 if is_real and array.itemsize < 8 else np.float64)
    finite = values[np.isfinite(values)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    some = finite[:: 1 + finite.size // _SAMPLE]
    rows: Array = (
        values.reshape(-1, values.shape[-1]) if values.ndim and values.size else np.ones((1, 1))
    )
    ends = rows.ravel(), rows.ravel()[::-1]
    flags = {
        "has a negative value": low < 0,
        "has no positive value": values.size and high <= 0,
        "has a row with no positive value": not (rows > 0).any(-1).all(),
        "has a row whose maximum comes twice": ((rows == rows.max(-1)[:, None]).sum(-1) > 1).any(),
        "has a zero": not values.all(),
        "has a row of zeros": not rows.any(-1).all(),
        # A sample of a large input may miss the pairs that lie at its two ends.
        "has equal values": len(np.unique(some)) < 0.99 * some.size
        or (values.size > 1 and np.array_equal(*ends)),
    }
    if is_real:
        flags["has an infinity"] = np.isinf(values).any()
        flags["has a NaN"] = np.isnan(values).any()
        flags["has a value that is not a whole number"] = (some % 1 > 0).any()
        flags["holds only multiples of 0.25"] = not (some % 0.25).any()
    elif array.ndim == 1:
        flags["is not sorted"] = (np.diff(values) < 0).any()
        flags["is not all zero"] = values.any()
    yield from ((f"{name} {words}", bool(holds)) for words, holds in flags.items())
    yield f"the largest magnitude in {name}", max(high, -low)
    if is_real:
        yield f"the largest value in {name}", high
        yield f"the range of {name}", high - low
        yield f"the gap between {name} and 0", max(low, -high, 0.0)
        yield f"the magnitude of the smallest row of {name}", _least(np.abs(rows).max(-1))


def _least(magnitudes: Array) -> float:
    return float(magnitudes.min(where=np.isfinite(magnitudes), initial=np.finfo(np.float32).max))
