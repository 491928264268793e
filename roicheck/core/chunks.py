"""Working through large arrays a piece at a time, so that the temporaries stay in the cache."""

from collections.abc import Iterator

import numpy as np

from roicheck.core.dtypes import Array

CHUNK = 2**15  # elements


def spans(size: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK) for start in range(0, size, CHUNK))


def chunks(*arrays: Array) -> Iterator[list[Array]]:
    """Matching flat pieces of arrays of one size, to be read."""
    flat = [array.reshape(-1) for array in arrays]
    return ([array[span] for array in flat] for span in spans(flat[0].size))


def magnitudes(array: Array) -> Array:
    """The absolute values in float64, with 0 for those that are not finite."""
    size = np.asarray(np.abs(array, dtype=np.float64))
    size[~np.isfinite(size)] = 0
    return size
