"""Rounding errors, imitated on float64 arrays."""

import math
import random
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.chunks import CHUNK, chunks, magnitudes, spans
from roicheck.core.dtypes import Array
from roicheck.references.estimation.formats import Arithmetic, Format, coarsest

# Noise is applied at this many times its unit, and its effect divided by as much. It then crosses
# every threshold that a kernel's rounding could cross.
REACH = 8
# The share of the unit by which a function's value may be off in absolute terms. The bound is then
# 4 eps or more, and CUDA documents about 3 for __logf and __sinf.
_ABSOLUTE = 1 / 8

_TABLE = 2**17


class Ordering(NamedTuple):
    """One call of sort or topk in a reference."""

    keys: Array
    axis: int
    indices: Array
    is_sorted: bool  # False if the entries may come in any order


class Noise:
    """The disturbance of one evaluation of a reference, and a record of what the reference did.

    `sign` is 1 or −1 for two evaluations whose noise is equal and opposite, and 0 for none. The
    noise is that of the working dtype or, if it is `coarse`, that of the narrow formats alone.
    `ties` is 1 or −1 to settle ties in one order or its reverse, and 0 to leave them. That order
    is by position for seed 0, and random for any other. `reverses` turns round every result whose
    order is unspecified.
    """

    def __init__(
        self,
        arithmetic: Arithmetic,
        seed: int = 0,
        sign: int = 0,
        coarse: bool = False,
        ties: int = 0,
        reverses: bool = False,
    ) -> None:
        self.arithmetic, self.seed, self.ties, self.reverses = arithmetic, seed, ties, reverses
        self.sign, self.coarse_sign = (0, sign) if coarse else (sign, 0)
        self._random = random.Random(seed)
        self.storing = arithmetic.narrow  # the narrow format that results are now stored in
        self.stored: Format | None = None  # the coarsest format that anything was stored in
        self.overflows = False  # True if a result was too large for the format it was stored in
        self.steps = 0  # the number of operations that made an array
        self.elements = 0  # the most that any one of them made
        self.terms = 0.0  # the most that any product of arrays added up, in all its elements
        self.rounds = False  # True if the reference did any arithmetic
        self.selects = False  # True if the reference took a maximum, or sorted
        self.orderings: list[Ordering] = []
        self.casts: set[str] = set()  # the narrower dtypes that the reference asked for
        self.escaped = False  # True if the reference computed out of the noise's reach
        self.autocast_in_force: str | None = None  # the dtype that autocast now gives products
        self.autocast: str | None = None  # the dtype of a product taken under autocast, if any

    @property
    def is_clean(self) -> bool:
        return not (self.sign or self.coarse_sign or self.ties or self.reverses)

    def count(self, elements: int) -> None:
        """Record the work of one operation."""
        self.steps, self.elements = self.steps + 1, max(self.elements, elements)

    def received(self, array: Array) -> Array:
        """A copy of an input for the reference, in float64 if it is floating."""
        if not dtypes.is_real(array.dtype):
            return np.array(array, order="C")
        copy = np.array(array, np.float64, order="C")
        if self.arithmetic.closed:
            self._scale(copy, exact=True)
        self.store(copy, self.arithmetic.lowered)
        return copy

    def perturb(self, array: Array, terms: float = 1, exact: bool = True) -> None:
        """Move each element in place, as rounding a result or a sum of `terms` would.

        With `exact`, exactly representable elements stay, since any implementation gets them right.
        """
        self.rounds = True
        self._scale(array, exact, roundings := max(1, math.sqrt(terms) / 2))
        self.store(array, self.storing, roundings if self.arithmetic.has_narrow_sums else 1)

    def perturbed(self, array: Array, terms: float = 1, exact: bool = True) -> Array:
        copy = np.array(array, order="K")
        self.perturb(copy, terms, exact)
        return copy

    def divided(self, quotient: Array, dividend: Any, divisor: Any) -> None:
        """Perturb a quotient, except where it is exact even if a kernel takes the reciprocal.

        That matters only where rounding to an integer has a threshold or a tie. Any other quotient
        may be a scale, such as amax / 448, whose inverse a kernel finds in its own way.
        """
        if self.is_clean or quotient.dtype != np.float64:
            self.perturb(quotient, exact=False)
            return
        working, holds = self.arithmetic.working, self.arithmetic.results.holds
        is_exact = holds(by := np.asarray(divisor, np.float64))
        if is_exact.any() and (is_exact := is_exact & holds(quotient)).any():
            is_exact &= is_power_of_two(quotient) | (2 * quotient == np.round(2 * quotient))
            is_exact &= np.asarray(dividend, working) * (1 / by.astype(working)) == quotient
        is_exact = np.broadcast_to(is_exact | is_power_of_two(by), quotient.shape)
        exact = quotient[is_exact]
        self.perturb(quotient, exact=False)
        quotient[is_exact] = exact

    def approximate(self, array: Array) -> None:
        """Move a function's values in place by a little of eps, however small they are.

        So a kernel may compute tanh(x) as 2·sigmoid(2x) − 1, or by a fast intrinsic.
        """
        if self.sign and array.dtype == np.float64:
            unit = self.sign * self.arithmetic.results.unit * _ABSOLUTE
            for (part,) in _chunks(array):
                part += self._steps(part.size, unit) * (part != 0)

    def store(self, array: Array, narrow: Format | None, roundings: float = 1) -> None:
        """Move each element in place as storing it in a narrow format would."""
        if narrow is None or array.dtype != np.float64:
            return
        self.stored = coarsest([self.stored, narrow])
        if self.is_clean and narrow.largest < np.inf:
            self.overflows |= largest(array) > narrow.largest
        for (part,) in _chunks(array) if self.coarse_sign else ():
            size = np.abs(part)
            step = self._steps(part.size, self.coarse_sign * narrow.unit * roundings)
            # A subnormal number rounds as the smallest normal one does, but not past zero.
            step = np.clip(step * np.maximum(size, narrow.tiny), -size, size)
            is_exact = narrow.holds(part) & (size >= narrow.tiny)
            np.add(part, step, out=part, where=~is_exact & np.isfinite(part))

    def cancel(self, total: Array, operand: Array) -> None:
        """Move a sum or difference in place by the rounding of one of its operands.

        Kernels regroup: x − (m + s) for (x − m) − s. Equal operands still cancel exactly.
        """
        if not self.sign or total.dtype != np.float64 or operand.dtype != np.float64:
            return
        results = self.arithmetic.results
        for part, source in _chunks(total, operand):
            moves = ~results.holds(source) & (part != 0)
            steps = self._steps(part.size, self.sign * results.unit)
            np.add(part, source * steps, out=part, where=moves)

    def constant(self, number: float) -> float:
        """Perturb a constant of the reference, which a kernel may hold in another dtype."""
        if self.is_clean:
            return number
        array = np.array([number])
        self._scale(array, exact=True)
        self.store(array, self.storing)
        return float(array[0])

    def threshold(self, number: float) -> float:
        """Perturb a threshold in the working dtype, so that float32's 0.1 does not exceed 0.1."""
        return self.constant(float(dtypes.cast(np.array(number), self.arithmetic.working)))

    def untie(self, array: Array) -> None:
        """Make equal elements differ, in place, by far less than unequal ones do."""
        rank = np.arange(1.0, array.size + 1)
        if self.seed:
            np.random.default_rng(self._random.getrandbits(32)).shuffle(rank)
        np.clip(array, -1e300, 1e300, out=array)  # infinities are tied too
        step = (np.abs(array) + 1e-200) * (self.ties * 2.0**-51)
        np.add(array, step * rank.reshape(array.shape), out=array, where=np.isfinite(array))

    def _scale(self, array: Array, exact: bool, roundings: float = 1) -> None:
        if not self.sign:
            return
        results = self.arithmetic.results
        if array.dtype == np.complex128:
            # Each part is a sum of products, which may be as large as the modulus.
            modulus = np.asarray(np.abs(array))
            for part in (array.real, array.imag):
                self._scale(part, exact, roundings)
                self.cancel(part, modulus)
        elif array.dtype == np.float64:
            unit = self.sign * results.unit * roundings
            # The factors of a large array are looked up, and those of a small one worked out.
            factors = _factors(unit) if array.size > _TABLE else None
            for (part,) in _chunks(array):
                at = self._span(part.size)
                factor = 1 + _table()[at] * (REACH * unit) if factors is None else factors[at]
                if exact and results.may_hold_any(part):
                    factor = np.where(results.holds(part), 1, factor)
                part *= factor

    def _steps(self, count: int, unit: float) -> Array:
        return _table()[self._span(count)] * (REACH * unit)

    def _span(self, count: int) -> slice:
        start = int(self._random.random() * (_TABLE - CHUNK))
        return slice(start, start + count)


def is_power_of_two(number: Any) -> Any:
    """True for ±2^k, by which any kernel multiplies and divides exactly."""
    return np.abs(np.frexp(number)[0]) == 0.5


def only_scales(factor: Any) -> bool:
    """True if a factor is a constant that changes nothing but exponents."""
    return isinstance(factor, int | float) and bool(is_power_of_two(factor))


def largest(array: Array) -> float:
    """The largest finite magnitude."""
    return float(max((magnitudes(part).max() for (part,) in chunks(array)), default=0))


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


@lru_cache(8)
def _factors(unit: float) -> Array:
    return 1 + _table() * (REACH * unit)


def _chunks(target: Array, *others: Array) -> Iterator[tuple[Array, ...]]:
    """Matching flat pieces of arrays of any layout. Those of the first may be written."""
    if not others and target.flags.forc:
        flat = target.ravel("K")
        yield from ((flat[span],) for span in spans(flat.size))
        return
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    access: Any = [["readwrite"]] + [["readonly"]] * len(others)
    with np.nditer([target, *others], flags, access, buffersize=CHUNK) as pieces:
        for piece in pieces:
            yield piece if others else (piece,)  # type: ignore[misc]
