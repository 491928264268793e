"""The reference of a user's function, whose bound is estimated from noisy runs."""

from dataclasses import dataclass

from roicheck.core.expected import Answer
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.core.stages import FEW, STAGES


@dataclass(frozen=True)
class Rules:
    """How to estimate a bound. These are the rules of a declared operator's one convention."""

    precision: str | None = None
    runs: int = FEW


class Estimated(Reference):
    stages = STAGES
    remark = " (estimated)"
    has_proven_gradient = False
    has_quantised_integers = True

    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        return target.answer(case, Rules(precision, runs))

    def least_answer(
        self, target: Target, case: Case, convention: str, precision: str | None
    ) -> Answer:
        return self.answer(target, case, convention, precision, runs=0)
