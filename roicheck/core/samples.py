"""The cases of an operator: its suites, and how to draw, vary, pad and shrink one."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.random import Generator

from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, Shape
from roicheck.core.factors import Factors
from roicheck.core.padding import Padding
from roicheck.core.reference import Cost
from roicheck.core.tensors import Sizes
from roicheck.core.variants import USUAL, Role

if TYPE_CHECKING:
    from roicheck.core.model import Case, Operator

T = TypeVar("T")


@dataclass(frozen=True)
class CaseSpec:
    """A case before its tensors are filled."""

    attrs: dict[str, Any]
    inputs: dict[str, Array]  # the inputs that are given as arrays
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of the inputs to fill with `values`
    values: str = "signed"
    grad_values: str | None = "signed"  # None leaves the outputs' gradients to each run's seed
    dtype: str = "float32"


Strategy = Callable[[Generator], CaseSpec]


class Chooser(Protocol):
    """The decisions of a fuzzer. Earlier options and smaller numbers are the simpler ones."""

    def integer(self, least: int, most: int) -> int: ...
    def one_of(self, options: Sequence[T]) -> T: ...


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    cases: Mapping[str, Strategy] = field(default_factory=dict)  # standard, and listed by hand
    workloads: Mapping[str, Strategy] = field(default_factory=dict)  # the large suite
    huge: Mapping[str, Strategy] = field(default_factory=dict)  # the huge suite
    roles: Mapping[str, Role] = field(default_factory=lambda: USUAL)  # by the name of a case
    factors: Factors | None = None  # of a built-in operator's covering design, which is not stored

    @property
    def standard(self) -> Mapping[str, Strategy]:
        """The standard suite: the listed cases, and those of a covering design."""
        return {**self.cases, **(self.factors.cases if self.factors else {})}

    def untried(self) -> Iterable[str]:
        """What the standard suite does not reach, though a user may expect it to."""
        return ()

    def demand(self, strategy: Strategy) -> Cost:
        """What a case will need, as far as that is known before it is drawn."""
        return Cost(0)

    def refused(self, op: Operator) -> Mapping[str, str]:
        """The drawn cases that the standard suite leaves out, each with the reference's error."""
        return {}

    def role_of(self, case_id: str) -> Role:
        """The role that the operator gave its own case of this id. Fixtures do not store roles."""
        name = case_id.rpartition("/")[2]
        return self.roles.get(name, self.factors.role_of(name) if self.factors else Role())

    # New cases

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        """A strategy for a random case with a main input of `shape`, and lists of `count` items."""
        raise NotImplementedError

    def draw(self, choose: Chooser) -> Strategy:
        """Draw a strategy for fuzzing, biased to edge cases."""
        raise NotImplementedError

    def varied(self, case: Case, turn: int) -> Case:
        """The case with its floating values rotated by `turn`. Rows of coordinates move whole."""
        moved = {}
        for name, array in case.inputs.items():
            tensor = case.signature.tensors[name]
            if tensor.is_real:
                by_rows = tensor.dtype == "coordinate" and array.ndim > 1
                moved[name] = np.roll(array, turn * (array.shape[-1] if by_rows else 1))
        return case.with_inputs(**moved)

    def paddings(self, case: Case) -> Iterable[Padding]:
        """The ways to make a case longer that leave the answer for its own entries as it is."""
        return ()

    # Smaller cases

    def sizes(self, case: Case) -> Sizes:
        """The dimensions that `keep` can cut."""
        sizes = case.signature.measure(case.attrs, case.inputs)
        return {axis: size for axis, size in sizes.items() if axis not in case.attrs}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """The case with only a part of one dimension."""
        kept = slice(part.start, part.stop)

        def cut(name: str) -> Array:
            axes = case.signature.tensors[name].dimensions
            return case.inputs[name][..., *(kept if a == dimension else slice(None) for a in axes)]

        return case.with_inputs(**{name: cut(name) for name in case.inputs})

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Cases of the same size that are easier to work by hand."""
        return iter(())
