"""Rounding errors, imitated on float64 arrays."""

import math
import random
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.errors import unknown

# Noise is applied at this many times its unit, and its effect divided by as much. It then crosses
# every threshold that a kernel's rounding could cross.
REACH = 8

_CHUNK = 2**15  # elements at a time, so that the temporaries stay in the cache
_TABLE = 2**17


@dataclass(frozen=True)
class Format:
    """The rounding of one dtype."""

    unit: float  # the relative noise on one result
    exact_bits: int  # numbers with at most this many significant bits are exactly representable

    @cached_property
    def low_bits(self) -> np.uint64:
        """The bits of a float64 that are all zero in an exactly representable number."""
        return np.uint64(2 ** (53 - self.exact_bits) - 1)


# The unit of float64 is twice eps, because the reference itself rounds as much as a kernel does.
FLOAT64 = Format(2.0**-51, 16)
FLOAT32 = Format(2.0**-23, 16)
# The 16-bit units are a sixteenth of eps. The bound leaves float32 room for library functions that
# are several steps off. 16-bit dtypes only hold results, to half a step, and as much room would let
# anything pass.
HALVES = {"float16": Format(2.0**-14, 11), "bfloat16": Format(2.0**-11, 8)}


@dataclass(frozen=True)
class Arithmetic:
    """The formats in which a kernel is taken to compute."""

    working: np.dtype
    results: Format
    sums: Format
    lowered: bool = False  # True if the inputs themselves are rounded on the way in
    closed: bool = False  # True if the inputs get noise in place of steps that noise cannot reach

    @property
    def factor(self) -> int:
        """The width of the bound, in standard deviations of the noise's effect.

        A lower precision halves it: every step then gets noise, though a kernel lowers only some.
        """
        return 16 if self.lowered else 32

    @property
    def tiny(self) -> float:
        """The size below which a result may be flushed to zero."""
        return float(np.finfo(self.working).tiny)

    @staticmethod
    def of(working: np.dtype, precision: str | None = None) -> "Arithmetic":
        if precision is None:
            own = FLOAT64 if working == np.float64 else FLOAT32
            return Arithmetic(working, own, own)
        if precision not in PRECISIONS:
            raise unknown("precision", precision, PRECISIONS)
        return Arithmetic(np.dtype(np.float32), *PRECISIONS[precision], lowered=True)

    @staticmethod
    def mixed(dtype: str) -> "Arithmetic":
        """The arithmetic of autocast: results in a 16-bit type, and sums in float32."""
        return Arithmetic(np.dtype(np.float32), HALVES[dtype], FLOAT32, lowered=True)


# Each precision has a format for results and one for sums. The finest comes first, and TF32 has the
# significand of float16.
PRECISIONS = {
    "tf32": (HALVES["float16"], FLOAT32),
    "float16": (HALVES["float16"], HALVES["float16"]),
    "bfloat16": (HALVES["bfloat16"], HALVES["bfloat16"]),
}


class Noise:
    """The disturbance of one evaluation of a reference, and a record of what the reference did.

    `sign` is 1 or −1 for two evaluations whose noise is equal and opposite, and 0 for none.
    `ties` is 1 or −1 to settle ties in one order or its reverse, and 0 to leave them. That order
    is by position for seed 0, and random for any other.
    """

    def __init__(self, arithmetic: Arithmetic, seed: int = 0, sign: int = 0, ties: int = 0) -> None:
        self.arithmetic, self.seed, self.sign, self.ties = arithmetic, seed, sign, ties
        self._random = random.Random(seed)
        self.rounds = False  # True if the reference did any arithmetic
        self.selects = False  # True if the reference took a maximum, or sorted
        self.sorted_axes: set[tuple[int, int]] = set()  # each sorted array's rank and axis
        self.casts: set[str] = set()  # the narrower dtypes that the reference asked for
        self.escaped = False  # True if the reference computed out of the noise's reach
        self.autocast_in_force: str | None = None  # the dtype that autocast now gives products
        self.autocast: str | None = None  # the dtype of a product taken under autocast, if any
        self._before_cast: list[tuple[Array, Array]] = []

    def received(self, array: Array) -> Array:
        """A copy of an input for the reference, in float64 if it is floating."""
        if not dtypes.is_real(array.dtype):
            return np.array(array, order="C")
        copy = np.array(array, np.float64, order="C")
        if self.arithmetic.lowered or self.arithmetic.closed:
            self._scale(copy, self.arithmetic.results, exact=True)
        return copy

    def perturb(self, array: Array, terms: float = 1, exact: bool = True) -> None:
        """Move each element in place, as rounding a result or a sum of `terms` would.

        With `exact`, exactly representable elements stay, since any implementation gets them right.
        """
        self.rounds = True
        results, sums = self.arithmetic.results, self.arithmetic.sums
        unit = max(results.unit, sums.unit * math.sqrt(terms) / 2)
        self._scale(array, results, exact, unit)

    def perturbed(self, array: Array, terms: float = 1, exact: bool = True) -> Array:
        copy = np.array(array, order="K")
        self.perturb(copy, terms, exact)
        return copy

    def store(self, array: Array, dtype: str) -> None:
        """Move each element in place as storing it in a 16-bit dtype would. Others do nothing."""
        if dtype in HALVES:
            self._scale(array, HALVES[dtype], exact=True)

    def cast(self, array: Array, dtype: str) -> None:
        """Apply `store` for a cast in the reference, which a kernel may make or leave out."""
        if self.sign and dtype in HALVES:
            self._before_cast.append((array, array.copy()))
            self.store(array, dtype)

    def uncast(self, output: Array) -> Array:
        """An output without the noise of a last cast: the comparison allows for that rounding."""
        for after, before in reversed(self._before_cast):
            if after.__array_interface__ == output.__array_interface__:
                # Keep the output if it has been changed in place since the cast.
                return before if np.allclose(after, before, 2.0**-7, 0, True) else output
        return output

    def cancel(self, total: Array, operand: Array) -> None:
        """Move a sum or difference in place by the rounding of one of its operands.

        Kernels regroup: x − (m + s) for (x − m) − s. Equal operands still cancel exactly.
        """
        if not self.sign or total.dtype != np.float64 or operand.dtype != np.float64:
            return
        results = self.arithmetic.results
        for part, source in _chunks(total, operand):
            moves = (source.view(np.uint64) & results.low_bits != 0) & (part != 0)
            np.add(part, source * self._steps(part.size, results.unit), out=part, where=moves)

    def constant(self, number: float) -> float:
        """Perturb a constant of the reference, which a kernel may hold in float32 or float64."""
        if not self.sign:
            return number
        array = np.array([number])
        self._scale(array, self.arithmetic.results, exact=True)
        return float(array[0])

    def threshold(self, number: float) -> float:
        """Perturb a threshold in the working dtype, so that float32's 0.1 does not exceed 0.1."""
        return self.constant(float(dtypes.cast(np.array(number), self.arithmetic.working)))

    def untie(self, array: Array) -> None:
        """Make equal elements differ, in place, by far less than unequal ones do."""
        rank = np.arange(1.0, array.size + 1)
        if self.seed:
            np.random.default_rng(self._random.getrandbits(32)).shuffle(rank)
        step = (np.abs(array) + 1e-200) * (self.ties * 2.0**-51)
        np.add(array, step * rank.reshape(array.shape), out=array, where=np.isfinite(array))

    def _scale(self, array: Array, rounding: Format, exact: bool, unit: float = 0) -> None:
        if not self.sign:
            return
        if array.dtype == np.complex128:
            # Each part is a sum of products, which may be as large as the modulus.
            modulus = np.asarray(np.abs(array))
            for part in (array.real, array.imag):
                self._scale(part, rounding, exact, unit)
                self.cancel(part, modulus)
        elif array.dtype == np.float64:
            for (part,) in _chunks(array):
                factor = self._steps(part.size, unit or rounding.unit)
                if exact:
                    factor *= part.view(np.uint64) & rounding.low_bits != 0
                factor += 1
                part *= factor

    def _steps(self, count: int, unit: float) -> Array:
        start = int(self._random.random() * (_TABLE - _CHUNK))
        return _table()[start : start + count] * (self.sign * min(REACH * unit, 0.25))


def is_power_of_two(number: Any) -> bool:
    """True for ±2^k, by which even a kernel that multiplies by the reciprocal divides exactly."""
    return isinstance(number, int | float) and abs(math.frexp(number)[0]) == 0.5


def longest(shapes: Iterable[tuple[int, ...]]) -> int:
    """The longest axis, as a guess at how many terms an opaque operator sums."""
    return max((length for shape in shapes for length in shape), default=1)


@cache
def _table() -> Array:
    """Random steps of either sign and a size from 0.5 to 1.5.

    No step is near 0, so that a few runs are enough to measure their effect.
    """
    steps = np.random.default_rng(0).uniform(-1, 1, _TABLE)
    return steps + np.copysign(0.5, steps)


def _chunks(target: Array, *others: Array) -> Iterator[tuple[Array, ...]]:
    """Matching flat pieces of arrays of any layout. Those of the first may be written."""
    if not others and target.flags.forc:
        flat = target.ravel("K")
        yield from ((flat[start : start + _CHUNK],) for start in range(0, flat.size, _CHUNK))
        return
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    access: Any = [["readwrite"]] + [["readonly"]] * len(others)
    with np.nditer([target, *others], flags, access, buffersize=_CHUNK) as pieces:
        for piece in pieces:
            yield piece if others else (piece,)  # type: ignore[misc]
