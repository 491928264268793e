"""Estimating a bound without a formula, by measuring what rounding does to a reference.

The reference runs once in float64 for the value, and then again with noise of the size of a
kernel's rounding errors. docs/estimated-bounds.md has the method and its limits.
"""

from roicheck.references.estimation.differences import TooLarge
from roicheck.references.estimation.estimator import FEW, MANY, Estimator, backend, kernel_type
from roicheck.references.estimation.noise import PRECISIONS

__all__ = ["FEW", "MANY", "PRECISIONS", "Estimator", "TooLarge", "backend", "kernel_type"]
