"""The vocabulary of everything else: an operator, a case of it, and a direction to test."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.attributes import Attribute
from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Answer

if TYPE_CHECKING:
    from roicheck.core.faults import Fault
    from roicheck.core.recipes import Chooser, Recipe

Attrs = dict[str, Any]
Arrays = dict[str, Array]
Index = tuple[int, ...]

TENSORS = ("x", "grad_out", "out", "grad_x", "indices")  # the arrays that have a layout


class Spec(NamedTuple):
    shape: Shape
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


class Cost(NamedTuple):
    """What the reference needs for a case, roughly."""

    work: float  # arithmetic operations
    scratch: float = 0  # bytes


@dataclass(frozen=True)
class Convention:
    """One framework's reading of an operator. The rules are the operator's own to interpret."""

    rules: Any
    summary: str = ""
    gradient_rules: Any = None  # where the gradient does not follow the forward


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Inputs and attributes in their one normal form. It serves an operator and its gradient."""

    id: str
    op: Operator
    attrs: Attrs
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)
    convention: str | None = None  # the one that `expected` followed
    source: str = ""
    atol: float = 0.0
    cast: bool = False  # whether the inputs were rounded anew since `expected` was made

    def __repr__(self) -> str:
        return self.id

    @property
    def dtype(self) -> np.dtype:
        return self.inputs[self.op.inputs[0]].dtype

    @property
    def working(self) -> np.dtype:
        return dtypes.working(self.dtype)

    def with_inputs(self, **inputs: Array) -> Case:
        return replace(self, inputs=self.inputs | inputs, expected={})

    def as_fixture(self) -> Case:
        """Without the recorded values that its inputs no longer account for."""
        unfounded = (
            self.expected.keys() if self.cast else () if "grad_out" in self.inputs else ("grad_x",)
        )
        expected = {name: array for name, array in self.expected.items() if name not in unfounded}
        return replace(self, expected=expected, cast=False)

    def with_attrs(self, **attrs: Any) -> Case:
        return replace(self, attrs=self.attrs | attrs, expected={})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operator:
    """All that the checks, the reports and the commands know about an operator.

    The defaults suit one whose tensors are NCHW and whose channels do not mix.
    """

    name: str
    inputs: tuple[str, ...]
    attributes: tuple[Attribute, ...]
    conventions: Mapping[str, Convention]  # the first is the default
    cases: Mapping[str, Recipe]  # the standard suite
    workloads: Mapping[str, Recipe]  # the large suite
    faults: Sequence[Fault]
    has_gradient: bool = True
    takes_layouts: bool = True

    def __reduce__(self) -> tuple[Callable[[str], Operator], tuple[str]]:
        from roicheck.ops import operator_named

        return operator_named, (self.name,)

    def __repr__(self) -> str:
        return self.name

    # Input rules

    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        """Check the inputs, and return the attributes with the derived ones filled in."""
        raise NotImplementedError

    def outputs(self, case: Case) -> dict[str, Spec]:
        raise NotImplementedError

    def cost(self, case: Case) -> Cost:
        outputs = sum(math.prod(spec.shape) for spec in self.outputs(case).values())
        return Cost(outputs + sum(array.size for array in case.inputs.values()))

    # The reference. Without `full`, only values are needed, not bounds or freedom.

    def forward(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    def gradient(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    # For finite differences. A plane is a part of x that no output shares with another part.

    def is_linear(self, case: Case) -> bool:
        """Whether the output is linear in x; if not, it is a maximum of linear functions."""
        return True

    def planes(self, case: Case, like_x: Array) -> Array:
        """A view whose first two axes pick the plane."""
        return like_x

    def plane_sums(self, case: Case, like_out: Array) -> Array:
        """The sum of the outputs that depend on each plane."""
        view = self.planes(case, like_out)
        return view.sum(tuple(range(2, view.ndim)))

    # For diagnosis

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        """What each axis of an input or output counts."""
        raise NotImplementedError

    def explain(self, case: Case, output: str, index: Index) -> str:
        """What lies behind one element of an output."""
        return ""

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        """A cheaper case that computes the same element, and its index there."""
        return case, index

    def outlines(self, case: Case, image: int) -> Array:
        """The boxes to draw over a plane of x, in its pixels."""
        return np.empty((0, 4))

    # For making and shrinking cases

    def invent(self, shape: Shape, boxes: int, attrs: Attrs) -> Recipe:
        """A random case of a given size."""
        raise NotImplementedError

    def draw(self, choose: Chooser) -> Recipe:
        """A case for fuzzing, biased to the edges."""
        raise NotImplementedError

    def sizes(self, case: Case) -> dict[str, int]:
        """The dimensions that `keep` can cut."""
        raise NotImplementedError

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """The case with only a part of one dimension."""
        raise NotImplementedError

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Cases of the same size that are easier to work by hand."""
        return iter(())

    @property
    def default_convention(self) -> str:
        return next(iter(self.conventions))

    def convention_or_default(self, name: str | None) -> str:
        """A framework that has no convention of its own here means the default."""
        return name if name and name in self.conventions else self.default_convention


@dataclass(frozen=True)
class Target:
    """An operator or its gradient: what one kernel computes."""

    op: Operator
    gradient: bool = False

    @property
    def name(self) -> str:
        return self.op.name + ("_grad" if self.gradient else "")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.op.inputs, "grad_out") if self.gradient else self.op.inputs

    def outputs(self, case: Case) -> dict[str, Spec]:
        if self.gradient:
            return {"grad_x": Spec(case.inputs["x"].shape, case.dtype)}
        return self.op.outputs(case)

    def rules(self, convention: str) -> Any:
        chosen = self.op.conventions[convention]
        return (self.gradient and chosen.gradient_rules) or chosen.rules

    def answer(self, case: Case, rules: Any, full: bool = True) -> Answer:
        # Moved values may be infinite, and known faults divide by zero on purpose.
        with np.errstate(all="ignore"):
            return (self.op.gradient if self.gradient else self.op.forward)(case, rules, full)

    def compute(self, case: Case, convention: str) -> Arrays:
        """The reference's outputs, in the types that a kernel would return."""
        return self.rounded(case, self.answer(case, self.rules(convention), full=False))

    def rounded(self, case: Case, answer: Answer) -> Arrays:
        specs = self.outputs(case)
        return {name: dtypes.cast(answer[name].value, spec.dtype) for name, spec in specs.items()}
