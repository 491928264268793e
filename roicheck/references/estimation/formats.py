"""The formats in which a kernel is taken to compute and to store its results."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array

# A bound is this many standard deviations of the noise's effect wide.
FACTOR = 32


@dataclass(frozen=True)
class Format:
    """The rounding of one dtype."""

    unit: float  # the relative noise on one result
    exact_bits: int  # numbers with at most this many significant bits are exactly representable
    tiny: float = 0  # the smallest normal number, if values that matter can lie below it
    largest: float = np.inf

    @cached_property
    def low_bits(self) -> np.uint64:
        """The bits of a float64 that are all zero in an exactly representable number."""
        return np.uint64(2 ** (53 - self.exact_bits) - 1)

    def holds(self, array: Array) -> Array:
        """Tell for each element of a float64 array whether it is exactly representable."""
        return array.view(np.uint64) & self.low_bits == 0

    def may_hold_any(self, flat: Array) -> bool:
        """A quick test that is False for most computed arrays: no half of an element is 0."""
        return not (flat.flags.c_contiguous and flat.view(np.uint32).min())


# The unit of float64 is twice eps, because the reference itself rounds as much as a kernel does.
FLOAT64 = Format(2.0**-51, 16)
FLOAT32 = Format(2.0**-23, 16)
# The unit of a narrow format is a sixteenth of its eps, so that the noise as it is applied is as
# large as the worst rounding.
NARROW = {
    "tf32": Format(2.0**-14, 11),
    "float16": Format(2.0**-14, 11, tiny=2.0**-14, largest=65504),
    "bfloat16": Format(2.0**-11, 8),
}


def coarsest(formats: Iterable[Format | None]) -> Format | None:
    return max(filter(None, formats), key=lambda each: (each.unit, each.tiny), default=None)


@dataclass(frozen=True)
class Arithmetic:
    """How a kernel is taken to compute: in a working dtype, with some results stored narrower."""

    working: np.dtype
    narrow: Format | None = None  # the coarsest format of the inputs, or of `lowered`
    lowered: Format | None = None  # a format to which all inputs and results may be rounded
    closed: bool = False  # True if the inputs get noise in place of steps that noise cannot reach

    @staticmethod
    def of(inputs: Iterable[Array], precision: str | None = None) -> "Arithmetic":
        names = {array.dtype.name for array in inputs if dtypes.is_real(array.dtype)}
        working = np.dtype(np.float64 if names == {"float64"} and not precision else np.float32)
        lowered = NARROW[precision] if precision else None
        return Arithmetic(working, coarsest([lowered, *map(NARROW.get, names)]), lowered)

    @property
    def results(self) -> Format:
        return FLOAT64 if self.working == np.float64 else FLOAT32

    @property
    def has_narrow_sums(self) -> bool:
        """True if running totals are rounded too. Hardware offers that only in float16."""
        return self.lowered == NARROW["float16"]

    @property
    def tiny(self) -> float:
        """The size below which a result may be flushed to zero."""
        return float(np.finfo(self.working).tiny)
