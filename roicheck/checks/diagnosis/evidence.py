"""What one case showed of a kernel, and whether a hypothesis would have shown the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from roicheck.checks.diagnosis.contents import contents
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.hints import Fault
from roicheck.core.model import Case, Target
from roicheck.core.tolerance import Tolerance
from roicheck.errors import InputError, Skip
from roicheck.references.compare import Comparison, compare, errors, measure

NO_FAULT = Fault("", "", "")

# A reference may refuse, or be unable to compute, what a hypothesis makes of its inputs.
_REFUSALS = (InputError, Skip, ArithmeticError, LookupError, ValueError)
# Another scale or sampling ratio can make a case take many times as long.
_ALWAYS_AFFORDABLE, _MOST_GROWTH = 2e7, 8
_OWN_ROUNDINGS, _GROSS = 8, 30
_NEARLY_ALL = 0.9
_LARGE = 2**19  # elements, beyond which the worst one is compared before all the others


class Hypothesis(NamedTuple):
    """A possible cause, with one fault for each form that it takes, as in forward and gradient."""

    verdict: str
    faults: tuple[Fault, ...] = (NO_FAULT,)
    conventions: tuple[str, ...] = ()  # tried in place of the convention in force
    by_freedom: bool = False  # true if the cause may allow values besides its first choice


class Fit(NamedTuple):
    """How well a hypothesis accounts for one case."""

    exact: bool
    closeness: float = 0.0  # the share of the error that the hypothesis removes


@dataclass(eq=False)
class Evidence:
    """A kernel's outputs on one case, beside the right ones. Evidence can be pickled."""

    target: Target
    case: Case
    convention: str
    comparisons: dict[str, Comparison]  # none after a crash, or if no check compared values
    ambiguous: int = 0  # elements with more than one right value
    unwritten: bool = False  # whether the memory check found elements that were never written
    may_be_rounding: bool = False  # True if the errors follow no pattern that rules that out
    tolerance: Tolerance | None = None  # None if the kernel is not held to the operator's reference
    _fits: dict[str, Fit | None] = field(default_factory=dict, init=False)

    @cached_property
    def output(self) -> str | None:
        """The name of the first wrong output, if any."""
        return next((name for name, found in self.comparisons.items() if found.failed), None)

    @property
    def found(self) -> Comparison:
        assert self.output
        return self.comparisons[self.output]

    @property
    def worst(self) -> Index:
        assert self.found.worst is not None
        return self.found.worst

    @cached_property
    def work(self) -> float:
        return self.target.op.reference.cost(self.case).work

    @cached_property
    def size(self) -> int:
        return sum(math.prod(spec.shape) for spec in self.target.outputs(self.case).values())

    @cached_property
    def contents(self) -> dict[tuple[str, str], bool | float]:
        """The facts about each input's numbers, by the input's name and the fact's words."""
        arrays = ((name, self.case.inputs[name]) for name in self.target.inputs)
        return {(name, words): fact for name, a in arrays for words, fact in contents(name, a)}

    @property
    def wrong_count(self) -> int:
        return sum(int(np.count_nonzero(found.wrong)) for found in self.comparisons.values())

    @cached_property
    def is_gross(self) -> bool:
        """True if an error is so far past its bound that other values would not have hidden it."""
        return any(found.error_over_bound > _GROSS for found in self.comparisons.values())

    @property
    def nbytes(self) -> int:
        compared = (a for c in self.comparisons.values() for a in (c.got, c.value, c.value))
        return sum(array.nbytes for array in (*self.case.inputs.values(), *compared))

    @cached_property
    def weight(self) -> int:
        """The number of distinct errors that a hypothesis has to reproduce.

        A constant output counts for none, since almost any fault can cause one. Nor does an error
        that is barely past its bound, since any change of about that size matches it.
        """
        found = self.found
        bits = dtypes.bits(found.got)
        if bits.size > 1 and ((bits == bits.flat[0]).all() or not found.got.any()):  # or 0 and −0
            return 0
        at = np.flatnonzero(found.wrong)[:1000]
        bound = None if found.bound is None else found.bound.flat[at]
        error, ratio = errors(found.got.flat[at], found.value.flat[at], bound)
        return len(set(zip(error[ratio > 4], found.value.flat[at][ratio > 4], strict=True)))

    @cached_property
    def has_wrong_nan(self) -> bool:
        """True if a wrong element is NaN, as from memory that no hypothesis can predict."""
        found = self.found
        return dtypes.is_real(found.got.dtype) and bool(np.isnan(found.got[found.wrong]).any())

    def fit(self, hypothesis: Hypothesis, roughly: bool = False) -> Fit | None:
        """The best fit among the forms of a hypothesis, or None if none can run on this case.

        A fit that is taken `roughly` spares the faulty reference's own bounds, if it removes nearly
        all of the error.
        """
        if hypothesis.verdict not in self._fits:
            fits = []
            for fault, convention in self.forms(hypothesis):
                fits.append(fit := self._fit(fault, convention, hypothesis.by_freedom, roughly))
                if fit and fit.exact:
                    break
            untouched = None if fits else Fit(not self.output)
            self._fits[hypothesis.verdict] = max(filter(None, fits), default=untouched)
        return self._fits[hypothesis.verdict]

    def forms(self, hypothesis: Hypothesis) -> Iterator[tuple[Fault, str]]:
        direction = "gradient" if self.target.gradient else "forward"
        faults = [fault for fault in hypothesis.faults if fault.only in (None, direction)]
        return product(faults, hypothesis.conventions or [self.convention])

    def needs_reference(self, fault: Fault, convention: str) -> bool:
        return bool(fault.before or fault.rules or convention != self.convention)

    def predict(self, fault: Fault, convention: str, case: Case | None = None) -> Arrays | None:
        """What a kernel with this fault would return, on this case or on a part of it."""
        target = self.target
        try:
            if case is None and not self.needs_reference(fault, convention):
                values = {name: found.value for name, found in self.comparisons.items()}
                name = fault.output or target.output_names[0]
                values |= {name: fault.after(self.case, values[name])} if fault.after else {}
            else:
                if fault.before and not _is_affordable(fault.before(case or self.case), self.case):
                    return None
                answer = fault.answer(target, case or self.case, target.rules(convention), False)
                values = {name: expected.value for name, expected in answer.items()}
            specs = target.outputs(case or self.case)
        except _REFUSALS:
            return None
        return values if all(np.shape(values[n]) == specs[n].shape for n in specs) else None

    def given(self, hypothesis: Hypothesis) -> "Evidence | None":
        """The evidence left once the hypothesis's outputs replace the right ones, if any."""
        values = next((self.predict(*form) for form in self.forms(hypothesis)), None)
        if not values:
            return None
        left = {n: measure(c.got, values[n], c.bound) for n, c in self.comparisons.items()}
        rest = replace(self, comparisons=left)
        return rest if rest.output else None

    def mends_worst(self, values: Arrays, index: Index) -> bool:
        """True if the predicted value at `index` matches the kernel's worst element."""
        assert self.output
        got, right = (float(array[self.worst]) for array in (self.found.got, self.found.value))
        value = float(values[self.output][index])
        if not np.isfinite(got - right):
            return got == value or bool(np.isnan(got) and np.isnan(value))
        return abs(got - value) <= min(abs(got - right) / 2, max(abs(got), abs(right)) / 100)

    def _fit(self, fault: Fault, convention: str, by_freedom: bool, roughly: bool) -> Fit | None:
        if (values := self.predict(fault, convention)) is None:
            return None
        if self.size > _LARGE and self.output and not self.mends_worst(values, self.worst):
            return Fit(False)
        gaps = [self._gap(name, values[name], fault) for name in self.comparisons]
        missed, mended, before, after = map(sum, zip(*gaps, strict=True))
        closeness = 1 - after / before if before else 0.0
        if not missed or (not by_freedom and mended < self.wrong_count / 2):
            return Fit(not missed, closeness)
        if roughly and mended >= _NEARLY_ALL * self.wrong_count:
            return Fit(True, closeness)
        has_own_bounds = by_freedom or self.needs_reference(fault, convention)
        if has_own_bounds and self._allows(fault, convention):
            return Fit(True, 1.0)
        # An altered output no longer lists its other legal values, so a few misses are excused.
        return Fit(bool(fault.after) and missed <= min(self.ambiguous, mended / 4), closeness)

    def _gap(self, name: str, value: Array, fault: Fault) -> tuple[int, int, float, float]:
        """Count the elements a prediction misses and mends, and sum the error before and after."""
        found = self.comparisons[name]
        before = errors(found.got, found.value, None)[0]
        after = errors(found.got, value, None)[0]
        room = np.zeros(()) if found.bound is None else found.bound
        if dtypes.is_real(found.got.dtype):
            size = np.nan_to_num(np.abs(value.astype(np.float64)), posinf=0)
            exact = found.bound is None and not fault.after
            room = room + (0 if exact else _OWN_ROUNDINGS * _eps(found.got.dtype)) * size
            room = room + dtypes.final_rounding(size, found.got.dtype)
            room = room + (0 if exact else float(np.finfo(dtypes.working(found.got.dtype)).tiny))
        if found.bound is not None and fault.after and name == (fault.output or name):
            room = np.fmax(room, self._moved(found.bound, fault, name))
        # A zero of the wrong sign has an error of 0.
        is_closer = (before > 0) | (np.signbit(found.got) == np.signbit(value))
        halved = np.isfinite(after) & (after <= before / 2) & is_closer
        missed = (after > room) | (found.wrong & ~halved)
        # Infinite errors count as the largest finite one.
        cap = max(np.max(before, where=np.isfinite(before), initial=0), 1e-300)
        sums = (float(np.fmin(error, cap).sum()) for error in (before, after))
        mended = found.wrong & halved & (after <= np.fmax(room, before / 100))
        return int(missed.sum()), int(mended.sum()), *sums  # type: ignore[return-value]

    def _moved(self, bound: Array, fault: Fault, name: str) -> Array | float:
        """The bound, moved or scaled as the fault moves or scales each element."""
        if not fault.after or name != (fault.output or self.target.output_names[0]):
            return 0.0
        return np.abs(fault.after(self.case, bound) - fault.after(self.case, 0 * bound))

    def _allows(self, fault: Fault, convention: str) -> bool:
        """True if the outputs pass by the faulty reference's own bounds and legal values."""
        outputs = {name: found.got for name, found in self.comparisons.items()}
        try:
            answer = fault.answer(self.target, self.case, self.target.rules(convention))
        except _REFUSALS:
            return False
        return not any(compare(outputs, n, answer[n], tolerant=True).failed for n in outputs)


def _eps(dtype: np.dtype) -> float:
    return float(np.finfo(dtypes.working(dtype)).eps)


def _is_affordable(changed: Case, case: Case) -> bool:
    if changed.attrs == case.attrs and not _moves_geometry(changed, case):
        return True
    most = max(_ALWAYS_AFFORDABLE, _MOST_GROWTH * sum(case.op.reference.cost(case)))
    return sum(changed.op.reference.cost(changed)) <= most


def _moves_geometry(changed: Case, case: Case) -> bool:
    geometry = (name for name, tensor in case.signature.inputs.items() if not tensor.is_data)
    return any(changed.inputs[name] is not case.inputs[name] for name in geometry)
