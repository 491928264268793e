"""The reference of a built-in operator, whose bound is a formula."""

from functools import partial

from roicheck.core.expected import Answer
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.references.perturbation import lowered
from roicheck.references.stored import remembered


class Formula(Reference):
    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        def compute() -> Answer:
            exact = target.answer(case, target.rules(convention))
            return lowered(
                exact, partial(target.compute, convention=convention), target, case, precision
            )

        return remembered(case, (target.name, convention, precision), compute)
