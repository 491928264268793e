"""Estimating a bound without a formula, by measuring what rounding does to a reference.

The reference runs once in float64 for the value, and then again with noise of the size of a
kernel's rounding errors. docs/estimated-bounds.md has the method and its limits.
"""

from roicheck.references.estimation.differences import TooLarge
from roicheck.references.estimation.estimator import Estimator, Work, backend, kernel_type
from roicheck.references.estimation.runs import FEW, MANY

__all__ = ["FEW", "MANY", "Estimator", "TooLarge", "Work", "backend", "kernel_type"]
