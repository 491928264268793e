"""What a kernel is held to: the maths of an operator, and a bound for each value."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from roicheck.core.dtypes import Array, Arrays
from roicheck.core.expected import Answer

if TYPE_CHECKING:
    from roicheck.core.model import Case, Target

Dependence = Literal["linear", "maximum", "smooth"]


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


class Stage(NamedTuple):
    """One effort to spend on a bound."""

    runs: int
    clear: float  # a kernel within this share of the bound needs no later stage


class Reference(ABC):
    """A reference gives the right values of a case, each with a bound."""

    # The efforts to spend on a bound, in turn, until the verdict is clear.
    stages: tuple[Stage, ...] = (Stage(runs=0, clear=1),)
    remark = ""  # follows a bound in a message
    has_proven_gradient = True  # whether its gradient is known to be the derivative of its forward
    has_quantised_integers = False  # whether atol and rtol apply to its integer outputs
    allows_surrogate_gradient = False  # whether its gradient may, on purpose, not be the derivative

    def __init__(self, conventions: Mapping[str, Convention]) -> None:
        """The first convention is the default."""
        self.conventions = conventions

    @property
    def default_convention(self) -> str:
        return next(iter(self.conventions))

    def convention_or_default(self, name: str | None) -> str:
        """A framework that has no convention of its own here means the default."""
        return name if name and name in self.conventions else self.default_convention

    # The maths. Without `full`, only values are needed, not bounds or freedom.

    def forward(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    def gradient(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    def cost(self, case: Case) -> Cost:
        outputs = sum(math.prod(spec.shape) for spec in case.signature.outputs(case).values())
        return Cost(outputs + sum(array.size for array in case.inputs.values()))

    def allows_write_races(self, case: Case) -> bool:
        """Whether several inputs go to one element, and any of them may be the one that stays."""
        return False

    # Answers with their bounds

    @abstractmethod
    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        """The values and bounds for a kernel that computes in `precision`, or in its own type."""

    def least_answer(
        self, target: Target, case: Case, convention: str, precision: str | None
    ) -> Answer | None:
        """The answer with only the cheap part of its bound, if the rest is expensive."""
        return None

    def outputs(self, target: Target, case: Case, convention: str) -> Arrays:
        """The right outputs, in the types that a kernel would return."""
        return target.compute(case, convention)

    # For finite differences. A plane is a part of an input that no output shares with another.

    def dependence(self, case: Case, input: str) -> Dependence:
        """How the outputs depend on an input: "maximum" means a maximum of linear functions."""
        return "smooth"

    def planes(self, case: Case, input: str, array: Array) -> Array:
        """A view of an array like the input, whose first two axes pick the plane."""
        return array[None, None]

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        """The sum of the outputs that depend on each plane."""
        view = self.planes(case, input, like_out)
        return view.sum(tuple(range(2, view.ndim)))
