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
    """One framework's definition of an operator. Only the operator interprets the rules."""

    rules: Any
    summary: str = ""
    gradient_rules: Any = None  # where the gradient does not follow the forward


class Stage(NamedTuple):
    """One level of effort in estimating a bound."""

    runs: int
    clear: float  # a kernel within this share of the bound needs no later stage


class Reference(ABC):
    """A reference gives the right values of a case, each with a bound."""

    # The stages are tried in turn, until the verdict is clear.
    stages: tuple[Stage, ...] = (Stage(runs=0, clear=1),)
    remark = ""  # the text that follows a bound in a message
    has_proven_gradient = True  # True if the gradient is known to be the forward's derivative
    has_quantised_integers = False  # True if atol and rtol apply to the integer outputs
    allows_surrogate_gradient = False  # True if the gradient may, on purpose, not be the derivative

    def __init__(self, conventions: Mapping[str, Convention]) -> None:
        """The first convention is the default."""
        self.conventions = conventions

    @property
    def default_convention(self) -> str:
        return next(iter(self.conventions))

    def convention_or_default(self, name: str | None) -> str:
        """The named convention if this operator has it, and otherwise the default."""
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
        """True if several inputs go to one element, and any of them may be the one that stays."""
        return False

    # Answers with their bounds

    @abstractmethod
    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        """The values and bounds for a kernel that computes in `precision`, or in its own dtype."""

    def least_answer(
        self, target: Target, case: Case, convention: str, precision: str | None
    ) -> Answer | None:
        """The answer with only the cheap part of its bound, or None if no part is expensive."""
        return None

    def outputs(self, target: Target, case: Case, convention: str) -> Arrays:
        """The right outputs, in the dtypes that a kernel would return."""
        return target.compute(case, convention)

    # Finite differences use these. A plane is a part of an input that no output shares with another
    # plane.

    def dependence(self, case: Case, input: str) -> Dependence:
        """Tell how the outputs depend on an input. "maximum" is a maximum of linear functions."""
        return "smooth"

    def linear_part(self, case: Case, input: str) -> Case:
        """The case without the terms, such as a bias, that do not depend on a "linear" input."""
        return case

    def planes(self, case: Case, input: str, array: Array) -> Array:
        """A view of an array like the input, whose first two axes pick the plane."""
        return array[None, None]

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        """The sum of the outputs that depend on each plane."""
        view = self.planes(case, input, like_out)
        return view.sum(tuple(range(2, view.ndim)))
