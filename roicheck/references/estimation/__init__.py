"""Estimating a bound without a formula, by measuring what rounding does to a reference.

The reference runs once in float64 for the value, and then again with noise of the size of a
kernel's rounding errors. docs/reference/estimated-bounds.md has the bound and its limits.

The noise multiplies each step's result by 1 plus about the kernel's eps, and a sum of n terms gets
√n/2 times as much if that is more. The bound includes the output's median deviation, for elements
where the reference happens not to round but a kernel may. Its factor of 32 leaves room for other
orders of summing, and for library functions that are a few steps off.

Few runs give a rough bound, so a kernel passes early only if it lies well inside it: within a fifth
after one run, or a third after two. Any other kernel gets up to 32 runs.

For 16-bit tensors, further runs add the noise of a 16-bit rounding to each result that would have
that type, to the factors of a matrix product, and to each step of the backward pass or of a NumPy
reference. That gives each element an expected error, which is at least half of the usual one in
its row, and at least that of one real eager run. `references.together` bounds the errors by it.
"""

from roicheck.references.estimation.differences import TooLarge
from roicheck.references.estimation.estimator import Estimator, Work, backend, kernel_type
from roicheck.references.estimation.runs import FEW, MANY

__all__ = ["FEW", "MANY", "Estimator", "TooLarge", "Work", "backend", "kernel_type"]
