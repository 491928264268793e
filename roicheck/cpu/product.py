"""A matrix product whose sums stay in registers, for a right factor that is already in the cache.

Each sum is added up in one order, whatever the width of the processor's registers.
"""

import numpy as np

from roicheck.cpu.jit import inline
from roicheck.cpu.lanes import WIDE_BYTES, Vector, load_wide, store_wide, wide_zeros

# The columns of the right factor and of the product: a whole number of wide vectors.
PANEL = 64
# The rows of the product that are summed at once, each in a wide vector.
ROWS = 6
# The terms that are summed at once. That many rows of the right factor fit the second-level cache.
DEPTH = 384


@inline
def multiply(left: np.ndarray, right: np.ndarray, product: np.ndarray) -> None:
    """Fill `product` with `left @ right`. Both it and `right` have PANEL columns."""
    product.fill(0)
    for first in range(0, len(right), DEPTH):
        terms = range(np.uintp(first), np.uintp(min(first + DEPTH, len(right))))
        for top in range(0, len(left), ROWS):
            for column in range(0, PANEL, WIDE_BYTES // right.itemsize):
                sums = _sums(left, right, top, column, terms)
                for row in range(top, min(top + ROWS, len(left))):
                    total = load_wide(product, row, column) + sums[row - top]
                    store_wide(product, row, column, total)


@inline
def _sums(
    left: np.ndarray, right: np.ndarray, top: int, column: int, terms: range
) -> tuple[Vector, ...]:
    """Sum `terms` for ROWS rows of the product. A row past the last repeats the last."""
    last = len(left) - 1
    a = b = c = d = e = f = wide_zeros(right)
    for k in terms:
        values = load_wide(right, k, column)
        a += left[top, k] * values
        b += left[min(top + 1, last), k] * values
        c += left[min(top + 2, last), k] * values
        d += left[min(top + 3, last), k] * values
        e += left[min(top + 4, last), k] * values
        f += left[min(top + 5, last), k] * values
    return a, b, c, d, e, f
