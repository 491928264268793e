"""One kernel on one case. It remembers the calls and the answers that the checks share."""

from dataclasses import dataclass, field, replace

from roicheck.checks.compare import Comparison, compare, identical
from roicheck.checks.oracle import Oracle
from roicheck.core import dtypes
from roicheck.core.expected import Answer
from roicheck.core.model import Arrays, Case, Target
from roicheck.core.stages import STAGES
from roicheck.impls.base import Call, Implementation, Outcome, Poison


@dataclass(frozen=True)
class Trial:
    impl: Implementation
    target: Target
    case: Case
    convention: str
    explicit: bool = False  # whether the convention was chosen, so that its quirks are accepted
    seed: int = 0
    oracle: Oracle = field(default_factory=Oracle)
    follows_reference: bool = True  # false if it is held to recorded values alone
    notes: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # every call's, without its arrays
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
        """The same call again."""
        return self._nth(1)

    def _nth(self, number: int) -> Outcome:
        # Not cached_property, whose one lock would let a hung kernel stall every other trial.
        while len(self._calls) <= number:
            self._calls.append(self.call())
        return self._calls[number]

    @property
    def answer(self) -> Answer:
        """The best so far: an estimated bound is refined only when a verdict needs it."""
        if not self._answers:
            self._refine()
        return self._answers[-1]

    def least_answer(self) -> Answer | None:
        """Where the bound is estimated: the part of it that takes no noisy run to know."""
        if not self.target.op.is_estimated or self.oracle.other:
            return None
        return self.oracle.answer(self.target, self.case, self.convention, runs=0)

    def _refine(self) -> None:
        stage = len(self._answers)
        self._answers[:] = [{}] * stage  # their memory is needed
        runs = STAGES[stage].runs
        self._answers.append(self.oracle.answer(self.target, self.case, self.convention, runs))

    @property
    def comparisons(self) -> dict[str, Comparison]:
        """Of the first call with the reference."""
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
        if not self.target.op.is_estimated or self._is_settled(outputs, found):
            return found
        del found
        self._refine()
        return self.compare(outputs)

    def _is_settled(self, outputs: Arrays, found: dict[str, Comparison]) -> bool:
        clear = STAGES[len(self._answers) - 1].clear
        # The last rounding of any 16-bit result brings its ratio near 1, so the bound is cut.
        return len(self._answers) == len(STAGES) or not any(
            each.failed or compare(outputs, name, self.answer[name].narrowed(clear)).failed
            for name, each in found.items()
            if each.error_over_bound > clear
        )

    def right_outputs(self) -> Arrays:
        return self.oracle.outputs(self.target, self.case, self.convention)

    @property
    def eps(self) -> float:
        """The relative size of one rounding."""
        return float(dtypes.limits(self.case.dtype).eps)

    def on(self, case: Case, target: Target | None = None) -> "Trial":
        """The same implementation, on another case."""
        return replace(self, case=case, target=target or self.target, outcomes=[])

    @property
    def output(self) -> str:
        return self.target.output_names[0]

    def name_of(self, output: str, index: tuple[int, ...]) -> str:
        """An element, in the operator's terms."""
        axes = self.target.op.axes(self.case, output)
        place = ", ".join(f"{axis} {at}" for axis, at in zip(axes, index, strict=True))
        return f"{output} at {place}" if place else output
