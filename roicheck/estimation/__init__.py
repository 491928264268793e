"""A bound without a formula: what rounding could do to a reference, found by trying it.

The reference runs once in float64 for the value, and then again with noise of the size of a
kernel's rounding errors. docs/estimated-bounds.md has the method and its limits.
"""

from roicheck.estimation.differences import TooLarge
from roicheck.estimation.noise import PRECISIONS
from roicheck.estimation.reference import Reference, settle

__all__ = ["PRECISIONS", "Reference", "TooLarge", "settle"]
