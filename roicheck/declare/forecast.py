"""Predicting the work of a declared reference on a case, from smaller cases."""

import math
from dataclasses import replace

from roicheck.core.model import Case, Operator
from roicheck.core.reference import Cost
from roicheck.core.strategies import build_case
from roicheck.declare.generator import SampleGenerator
from roicheck.declare.reference import DeclaredReference
from roicheck.declare.suite import Suite
from roicheck.errors import Refused
from roicheck.references.estimated import WORK_PER_ELEMENT
from roicheck.references.estimation import Work

_STEP, _SHORT = 4, 16
# A case is small, whatever its reference does, if the square of its elements is below this.
_SURELY_SMALL = 2**24
# Measuring stops once the next case would take this much work.
_MEASURED = Work(elements=2**20, terms=2**26, steps=2**10, lines=2**19)


class Forecast:
    """Runs a reference on ever longer axes, and extrapolates how its work grows.

    Work is counted and never timed, so that the same cases are chosen on every machine.
    """

    def __init__(self, op: Operator, suite: Suite, reference: DeclaredReference) -> None:
        self._op, self._suite, self._reference = op, suite, reference
        self._measured: dict[str, Work | None] = {}

    def case(self, sampler: SampleGenerator, seed: int = 0) -> Case:
        return build_case(
            self._op.name, self._op, lambda rng: replace(sampler(rng), grad_values=None), seed
        )

    def cost(self, sampler: SampleGenerator) -> Cost:
        """The cost of a case. Its bytes are those of the largest float64 array."""
        elements = float(sampler.elements)
        if elements**2 > _SURELY_SMALL and (work := self.work(sampler, _MEASURED)):
            elements = max(elements, work.elements)
        return Cost(WORK_PER_ELEMENT * sampler.elements, 8 * elements)

    def work(self, sampler: SampleGenerator, most: Work) -> Work | None:
        """Predict the work, or None if the case is refused. Nothing beyond `most` is run."""
        sizes = {axis: sampler.sizes[axis] for axis in self._suite.axes}
        rungs = max(math.ceil(math.log(max([*sizes.values(), 1]) / _SHORT, _STEP)), 2)
        earlier = work = None
        for rung in range(rungs, -1, -1):
            shorter = {axis: max(n // _STEP**rung, min(n, 4)) for axis, n in sizes.items()}
            smaller = self._suite.sampler(shorter, sampler.attrs)
            if earlier and work and (not rung or work.grown(earlier, 1).exceeds(most)):
                return work.grown(earlier, rung + 1)
            if smaller.largest > most.elements:
                return Work(sampler.largest, 0, 0, 0)
            earlier, work = work, self._measure(smaller)
        return work

    def _measure(self, sampler: SampleGenerator) -> Work | None:
        if sampler.key not in self._measured:
            try:
                self._measured[sampler.key] = self._reference.work(self.case(sampler))
            except Refused:
                self._measured[sampler.key] = None
        return self._measured[sampler.key]
