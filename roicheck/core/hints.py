"""Hints for diagnosing an operator: its known faults, and facts about its cases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.expected import Answer, Expected

if TYPE_CHECKING:
    from roicheck.core.model import Case, Target


@dataclass
class Store:
    """A kernel's last step: a right result, and the memory that it can reach."""

    result: Array
    into: Array
    inputs: Arrays
    state: dict[Any, Array]  # kept between calls


@dataclass(frozen=True)
class Fault:
    """A wrong kernel: other rules, altered inputs, an altered output, or a careless store."""

    name: str
    kind: str
    summary: str
    only: Literal["forward", "gradient"] | None = None
    rules: Mapping[str, Any] = field(default_factory=dict)
    before: Callable[[Case], Case] | None = None
    after: Callable[[Case, Array], Array] | None = None
    output: str | None = None  # the output that `after` alters, if not the first
    store: Callable[[Store], None] | None = None
    spans_planes: bool = False  # True if its rules make one plane depend on another
    by_freedom: bool = False  # True if its rules allow other values, besides changing some
    may_be_harmless: bool = False  # True if the fault was written without knowing the operator
    # False for a case that is too plain to show the fault, which `selftest` then need not try.
    may_show_on: Callable[[Case], bool] = lambda case: True
    # Tells whether a careless store goes wrong on a case, given the right first output.
    shows_on: Callable[[Case, Array], bool] = lambda case, right: right.size > 0

    def answer(self, target: Target, case: Case, rules: Any, full: bool = True) -> Answer:
        with np.errstate(all="ignore"):
            seen = self.before(case) if self.before else case
            answer = target.answer(seen, replace(rules, **self.rules), full)
            if not self.after:
                return answer
            name = self.output or next(iter(answer))
            if name not in answer:
                return answer
            bound = answer[name].bound
            if bound is not None:
                # The bound has to follow its element wherever the fault moves or scales it.
                moved = self.after(case, bound) - self.after(case, np.zeros_like(bound))
                bound = np.fmax(bound, np.abs(moved))
            return answer | {name: Expected(self.after(case, answer[name].value), bound)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hints:
    faults: Sequence[Fault] = ()  # planted by `selftest`, and tried by diagnosis
    variations: Sequence[Fault] = ()  # tried by diagnosis only

    def explain(self, case: Case, output: str, index: Index) -> str:
        """Describe what one element of an output is computed from."""
        return ""

    def explain_error(self, case: Case, output: str, index: Index, got: Array, value: Array) -> str:
        """Describe a wrong element as `explain` does, given the kernel's and the right output."""
        return self.explain(case, output, index)

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        """The facts that may set a failing case apart, keyed by words such as "a box is inverted".

        Each fact is a bool for the whole case, or an array over the output's leading axes.
        """
        return {}

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        """A cheaper case that computes the same element, and its index there."""
        return case, index

    def outlines(self, case: Case, output: str, index: Index) -> Array:
        """The boxes to draw over the plane that holds an element, in its pixels."""
        return np.empty((0, 4))
