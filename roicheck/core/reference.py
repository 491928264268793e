"""The protocol of whatever a kernel is held to."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from roicheck.core.expected import Answer
from roicheck.core.stages import Stage

if TYPE_CHECKING:
    from roicheck.core.model import Arrays, Case, Target


class Reference(ABC):
    """A reference gives the right values of a case, each with a bound."""

    # The efforts to spend on a bound, in turn, until the verdict is clear.
    stages: tuple[Stage, ...] = (Stage(runs=0, clear=1),)
    remark = ""  # follows a bound in a message
    has_proven_gradient = True  # whether its gradient is known to be the derivative of its forward
    has_quantised_integers = False  # whether atol and rtol apply to its integer outputs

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
