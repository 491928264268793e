"""One kernel on one case. It remembers the calls and the answers that the checks share."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from roicheck.checks.compare import Comparison, compare, identical
from roicheck.core import dtypes
from roicheck.core.expected import Answer
from roicheck.core.model import Arrays, Case, Target
from roicheck.impls.base import Call, Implementation, Outcome, Poison


@dataclass(frozen=True)
class Trial:
    impl: Implementation
    target: Target
    case: Case
    convention: str
    explicit: bool = False  # whether the convention was chosen, so that its quirks are accepted
    seed: int = 0
    notes: list[str] = field(default_factory=list)
    outcomes: list[Outcome] = field(default_factory=list)  # every call's, without its arrays

    def call(self, poison: Poison = "nan") -> Outcome:
        outcome = self.impl.call(Call(self.target, self.case, self.convention, poison))
        self.outcomes.append(replace(outcome, outputs={}))
        return outcome

    @cached_property
    def first(self) -> Outcome:
        return self.call()

    @cached_property
    def second(self) -> Outcome:
        """The same call again."""
        _ = self.first
        return self.call()

    @cached_property
    def answer(self) -> Answer:
        return self.target.answer(self.case, self.target.rules(self.convention))

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """Of the first call with the reference."""
        return self.compare(self.first.outputs)

    def judge(self, outputs: Arrays) -> dict[str, Comparison]:
        """Compare another call's outputs with the reference."""
        return self.comparisons if self.repeats(outputs) else self.compare(outputs)

    def repeats(self, outputs: Arrays) -> bool:
        return all(identical(array, self.first.outputs[name]) for name, array in outputs.items())

    def compare(self, outputs: Arrays) -> dict[str, Comparison]:
        return {name: compare(outputs, name, self.answer[name], self.explicit) for name in outputs}

    def right_outputs(self) -> Arrays:
        return self.target.compute(self.case, self.convention)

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
