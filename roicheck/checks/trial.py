"""A trial: one kernel on one case, with the calls and the answers that the checks share."""

from dataclasses import dataclass, field, replace

from roicheck.core import dtypes
from roicheck.core.chunks import magnitudes
from roicheck.core.dtypes import Arrays
from roicheck.core.expected import Answer, Expected
from roicheck.core.implementation import Call, Implementation, Outcome, Poison
from roicheck.core.model import Case, Target
from roicheck.core.reference import Reference
from roicheck.core.tolerance import Tolerance
from roicheck.references.compare import Comparison, compare, identical


@dataclass(frozen=True)
class Trial:
    impl: Implementation
    target: Target
    case: Case
    convention: str
    reference: Reference
    explicit: bool = False  # whether the convention was chosen, so that its quirks are accepted
    seed: int = 0
    tolerance: Tolerance = field(default_factory=Tolerance)
    follows_reference: bool = True  # false if the kernel is held to recorded values alone
    notes: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # of every call, without the arrays
    # The trial of other values in the same shapes, if the kernel is wrong on those alone.
    failed_siblings: list["Trial"] = field(default_factory=list, init=False)
    _calls: list[Outcome] = field(default_factory=list, init=False)
    _comparisons: dict[str, Comparison] = field(default_factory=dict, init=False)
    _answers: list[Answer] = field(default_factory=list, init=False)

    def call(self, poison: Poison = "nan") -> Outcome:
        outcome = self.impl.call(Call(self.target, self.case, self.convention, poison))
        self.outcomes.append(replace(outcome, outputs={}))
        return outcome

    @property
    def first(self) -> Outcome:
        return self._nth(0)

    @property
    def second(self) -> Outcome:
        """The outcome of a second, identical call."""
        return self._nth(1)

    def _nth(self, number: int) -> Outcome:
        # cached_property has one lock, which would let a hung kernel stall every other trial.
        while len(self._calls) <= number:
            outcome = self.call()
            if self._calls and self.repeats(outcome.outputs):
                outcome = replace(outcome, outputs=self.first.outputs)  # which saves their memory
            self._calls.append(outcome)
        return self._calls[number]

    @property
    def answer(self) -> Answer:
        """The best answer so far. An estimated bound is refined only when a verdict needs it."""
        if not self._answers:
            self._refine()
        return self._answers[-1]

    @property
    def has_own_reference(self) -> bool:
        """True if the kernel is held to its operator's reference, and not to `--reference`."""
        return self.reference is self.target.op.reference

    def least_answer(self) -> Answer | None:
        """The answer with only the cheap part of its bound, if the rest is expensive."""
        precision = self.tolerance.precision
        answer = self.reference.least_answer(self.target, self.case, self.convention, precision)
        return answer and self._loosened(answer)

    def _refine(self) -> None:
        stage = len(self._answers)
        self._answers[:] = [{}] * stage  # free the earlier answers' memory
        how = self.convention, self.tolerance.precision, self.reference.stages[stage].runs
        self._answers.append(self._loosened(self.reference.answer(self.target, self.case, *how)))

    def _loosened(self, answer: Answer) -> Answer:
        """Add atol + rtol·|value| to the bounds. Bools, and indices and counts, stay exact."""
        atol, rtol = self.tolerance.atol, self.tolerance.rtol

        def loosened(name: str, expected: Expected) -> Expected:
            tensor = self.target.signature.tensors[name]
            is_quantised = self.reference.has_quantised_integers and tensor.dtype != "bool"
            if not (tensor.is_real or is_quantised):
                return expected
            return expected.widened(atol + rtol * magnitudes(expected.value) if rtol else atol)

        return {name: loosened(name, answer[name]) for name in answer} if atol or rtol else answer

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """The comparison of each output of the first call with the reference."""
        if not self._comparisons:
            self._comparisons.update(self.compare(self.first.outputs))
        return self._comparisons

    def judge(self, outputs: Arrays) -> dict[str, Comparison]:
        """Compare another call's outputs with the reference."""
        return self.comparisons if self.repeats(outputs) else self.compare(outputs)

    def repeats(self, outputs: Arrays) -> bool:
        return all(identical(array, self.first.outputs[name]) for name, array in outputs.items())

    def compare(self, outputs: Arrays) -> dict[str, Comparison]:
        found = {name: compare(outputs, name, self.answer[name], self.explicit) for name in outputs}
        if self._is_settled(outputs, found):
            return found
        del found
        self._refine()
        return self.compare(outputs)

    def _is_settled(self, outputs: Arrays, found: dict[str, Comparison]) -> bool:
        stages = self.reference.stages
        clear = stages[len(self._answers) - 1].clear
        # The last rounding of any 16-bit result brings its ratio near 1, so the bound is cut.
        return len(self._answers) == len(stages) or not any(
            each.failed or compare(outputs, name, self.answer[name].narrowed(clear)).failed
            for name, each in found.items()
            if each.error_over_bound > clear or each.is_coarse
        )

    def right_outputs(self) -> Arrays:
        return self.reference.outputs(self.target, self.case, self.convention)

    @property
    def eps(self) -> float:
        """The relative size of one rounding."""
        return float(dtypes.limits(self.case.dtype).eps)

    def on(self, case: Case, target: Target | None = None) -> "Trial":
        """A trial of the same implementation on another case."""
        return replace(self, case=case, target=target or self.target, outcomes=[])

    @property
    def output(self) -> str:
        return self.target.output_names[0]

    def name_of(self, output: str, index: tuple[int, ...]) -> str:
        return self.target.signature.element(self.case, output, index)
