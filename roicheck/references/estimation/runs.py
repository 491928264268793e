"""The noisy runs of a reference, from which the expectation of each output follows."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.chunks import chunks
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.errors import InputError
from roicheck.references.estimation.calling import RANDOM, Function, blaming
from roicheck.references.estimation.formats import Arithmetic, Format
from roicheck.references.estimation.noise import Noise, largest
from roicheck.references.estimation.orders import with_orders
from roicheck.references.estimation.spread import Spread

# A run is two evaluations of the reference, with equal and opposite noise.
FEW, MANY = 2, 32

# Large cases get fewer runs: about this many elements in all, but not under _FEWEST.
_BUDGET = 2**25
_FEWEST = 4
_STEP_ELEMENTS = 512  # what the overhead of one operation is worth
_REPEATED_UP_TO = 2**20

Inputs = Mapping[str, Array]
Evaluation = Callable[[Noise | None], list[Array]]


class Runs:
    """The evaluations of a reference on one set of inputs. The first has no noise."""

    def __init__(
        self, function: Function, evaluation: Evaluation, inputs: Inputs, precision: str | None
    ) -> None:
        self.function, self.evaluation, self.inputs = function, evaluation, inputs
        self.clean = clean = Noise(Arithmetic.of(inputs.values(), precision))
        with blaming(function), np.errstate(all="ignore"):
            self.values = [_widened(value) for value in evaluation(clean)]
        arithmetic = Arithmetic.of(inputs.values(), precision or clean.autocast)
        # A reference that computes in float32 cannot ask a float64 kernel for more.
        working = np.dtype(np.float32) if clean.casts else arithmetic.working
        self.arithmetic = replace(arithmetic, working=working, closed=clean.escaped)
        self.size = max(array.size for array in (*inputs.values(), *self.values))

    @np.errstate(all="ignore")
    def expected(self, runs: int, is_gradient: bool, eagerly: bool) -> list[Expected]:
        """Each output with its bound. `eagerly` adds a run in the inputs' own dtypes."""
        clean, arithmetic = self.clean, self.arithmetic
        work = max(self.size, clean.elements, clean.steps * _STEP_ELEMENTS, 1)
        runs = min(runs, max(int(_BUDGET // work), _FEWEST))
        narrow = arithmetic.narrow or clean.stored
        coarse = self._spreads(narrow, runs, coarse=True) if narrow else []
        # Fine noise matters little to an output that coarse noise has reached.
        is_minor = coarse and all(spread.has_moved for spread in coarse)
        spreads = self._spreads(arithmetic.results, min(runs, FEW) if is_minor else runs, False)
        for seed in range(runs if clean.selects else 0):
            changed = [_add_untied(spreads, self._run(seed=seed, ties=way)) for way in (1, -1)]
            if not seed and not any(changed):
                break
        if coarse:
            # A float16 reference that overflows is no measure of accuracy.
            eager = self._matching(None) if eagerly and not clean.overflows else None
            for at, spread in enumerate(spreads):
                spread.add_coarse(coarse[at], eager[at] if eager else None)
        computes = is_gradient or clean.rounds or clean.escaped or arithmetic.lowered
        types = {*real_types(self.inputs), *map(dtypes.named, clean.casts), arithmetic.working}
        underflow = _underflow(self.inputs, arithmetic)
        sorted_axes = {(each.keys.ndim, each.axis) for each in clean.orderings}
        found = [
            spread.bounded(underflow, is_gradient)
            if spread.is_real and (computes or not _fits(spread, types))
            else spread.exact(sorted_axes)
            for spread in spreads
        ]
        if is_gradient:
            return found
        return with_orders(found, clean.orderings, lambda: self._run(reverses=True))

    def _spreads(self, rounding: Format, runs: int, coarse: bool) -> list[Spread]:
        spreads = [Spread(value, rounding) for value in self.values]
        for seed in range(runs):
            up, down = (self._run(seed=seed, sign=sign, coarse=coarse) for sign in (1, -1))
            if not (seed or coarse) and self._is_random(up, down):
                raise InputError(RANDOM)
            for spread, *pair in zip(spreads, up or (), down or (), strict=False):
                spread.add_pair(*pair)
            del up, down
        return spreads

    def _run(self, **disturbance: Any) -> list[Array] | None:
        return self._matching(Noise(self.arithmetic, **disturbance))

    def _matching(self, noise: Noise | None) -> list[Array] | None:
        """Evaluate the reference. Return None if a shape has changed, or an input is invalid."""
        with suppress(InputError), blaming(self.function):
            found = self.evaluation(noise)
            if [array.shape for array in found] == [value.shape for value in self.values]:
                return [_widened(array) for array in found]
        return None

    def _is_random(self, up: list[Array] | None, down: list[Array] | None) -> bool:
        """True if the values are not midway between opposite runs, and do not repeat either."""
        if self.size > _REPEATED_UP_TO:
            return False
        middle = up and down and [a / 2 + b / 2 for a, b in zip(up, down, strict=True)]
        return not (_agree(middle, self.values) or _agree(self._run(), self.values))


def real_types(inputs: Inputs) -> list[np.dtype]:
    return [array.dtype for array in inputs.values() if dtypes.is_real(array.dtype)]


def _add_untied(spreads: list[Spread], run: list[Array] | None) -> bool:
    return sum(s.add_untied(array) for s, array in zip(spreads, run or (), strict=False)) > 0


def _widened(array: Array) -> Array:
    """Widen computed values to float64, and quantised ones to float32 to mark them as discrete."""
    quantised = np.float32 if dtypes.is_float8(array.dtype) else None
    return np.asarray(array, np.float64 if dtypes.is_real(array.dtype) else quantised, order="C")


def _fits(spread: Spread, types: set[np.dtype]) -> bool:
    """True if no noise changed the values, and each of the dtypes holds them exactly."""
    pairs = ((dtypes.cast(part, t), part) for (part,) in chunks(spread.value) for t in types)
    return not spread.has_moved and not any(((a != b) & (b == b)).any() for a, b in pairs)


def _agree(again: list[Array] | None, values: list[Array]) -> bool:
    """True if two evaluations differ by no more than the order of a threaded sum explains."""

    def close(a: Array, b: Array) -> bool:
        return np.allclose(a, b, 1e-6, 1e-6 * largest(b), equal_nan=True)

    return bool(again) and all(
        a.tobytes() == b.tobytes() or close(a, b) for a, b in zip(again or (), values, strict=True)
    )


def _underflow(inputs: Inputs, arithmetic: Arithmetic) -> float:
    """The error of a result that is flushed to zero, and then multiplied by an input."""
    sizes = [largest(array) for array in inputs.values() if dtypes.is_real(array.dtype)]
    return arithmetic.tiny * min(max([1.0, *sizes]), 2.0**24)
