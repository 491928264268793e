"""The reference of a built-in operator, whose bound is a formula."""

from roicheck.core.expected import Answer
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.references.perturbation import lowered


class Formula(Reference):
    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        answer = target.answer(case, target.rules(convention))
        return lowered(answer, lambda at: target.compute(at, convention), target, case, precision)
