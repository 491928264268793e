"""The truth about a wrong kernel, and the grade of a diagnosis against it.

A diagnosis is read for the names that it mentions and for the key words of a family of causes, so
its sentences may change. A grade does not test a condition's threshold: "width > 64" and "width is
odd" are both true of a kernel whose fault depends on `width`.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from roicheck.core.results import Result
from roicheck.core.tensors import axes_of
from tools.score.problem import Problem

Grade = Literal["right", "wrong", "none"]

# The families of causes, each with the words by which a diagnosis asserts one.
FAMILIES = {
    "ignored": r"ignored|is always|matches \w+=|taken for|uses [01] for|opposite of",
    "factor": r"multiplied|divided|twice|minus the right|2·",
    "shift": r"is added to|too large|too small|[+−] 1\b|off by one",
    "precision": r"rounded to (TF32|b?float)|precision|accumulat",
    "rounding": r"truncated|to whole numbers|away from zero",
    "omitted": r"not computed|leaves out|left out|never written|skip|drop",
    "indexing": r"swapped|reverse order|in place of|is (indexed|written|read) ",
    "clamp": r"cannot be (below|above)|clamp|absolute value|starts (at|there)",
    "strides": r"strides",
    "stale": r"earlier result|next call|stale|cache",
    "overwrite": r"overwr|(changes|changed|modifies|modified|writes to|wrote to)\b",
    "overflow": r"overflow|underflow|wraps|subtract\w* (the|a|no) max",
    "cancellation": r"cancel",
    "padding": r"padded|masked lanes|past the end",
    "tie": r"\bties?\b|of equal",
    "carry": r"carry|carried|restart|rescal",
}
# These parts of a condition say nothing of a trigger: the counts, and that an axis is not trivial.
_COUNTS = re.compile(r": (\d|one such).*", re.DOTALL)
_TRIVIAL = re.compile(r"(>|is not) [01]$")
_ALTERNATIVE = re.compile(r"\(or\b| or when ")
_PLACE, _AND_ALSO = "wrong only", "; and "


@dataclass(frozen=True)
class Label:
    """A model-written account of a fault.

    Attributes:
        causes: The families of cause that are true, each with the axis, input or attribute that it
            is true of, or "" for any. They are written as in "ignored weight, factor".
        when: The axes, inputs and attributes whose sizes or values trigger the fault, written as in
            "width x". There are none if every call shows it.
    """

    causes: tuple[tuple[str, str], ...]
    when: frozenset[str]

    @staticmethod
    def parse(cause: str, when: str) -> "Label":
        parts = (part.partition(" ") for part in cause.split(", "))
        return Label(tuple((family, name) for family, _, name in parts), frozenset(when.split()))


def grade(label: Label, problem: Problem, results: Iterable[Result]) -> Grade:
    """Grade the failures' diagnosis. One false claim makes it wrong, and guesses do not count."""
    reader = _Reader(label, problem)
    grades = {each for result in results if result.failed for each in reader.grades(result)}
    return "wrong" if "wrong" in grades else _best(grades)


def _best(grades: Iterable[Grade]) -> Grade:
    """The grade of alternatives that the cases cannot tell apart."""
    return min(grades, key=("right", "none", "wrong").index, default="none")


@dataclass(frozen=True)
class _Reader:
    label: Label
    problem: Problem

    def grades(self, result: Result) -> Iterator[Grade]:
        yield _best(map(self.cause, result.causes))
        for line in result.conditions:
            found = _best(map(self.condition, _ALTERNATIVE.split(_COUNTS.sub("", line))))
            # Where the wrong elements lie is a fact, even if it does not show the trigger.
            yield "none" if found == "wrong" and line.startswith(_PLACE) else found
        for check in (check for check in result.checks if check.status == "fail"):
            claim = check.message.partition(": ")[0]
            if check.name == "strided":
                yield self.cause(f"strides: {claim}")
            elif check.name == "many":
                yield _best([self.condition(claim), "none"])
            elif check.name in ("memory", "repeat") and self.is_true(claim):
                yield "right"

    def cause(self, line: str) -> Grade:
        if all(map(self.is_true, line.split(_AND_ALSO))):
            return "right"
        is_known = any(re.search(words, line) for words in FAMILIES.values())
        return "wrong" if is_known else self.condition(line)

    def is_true(self, cause: str) -> bool:
        named = self.names(cause)
        if "dim-" in cause:  # as `assert_matches` calls any axis
            named |= {*self.problem.axes}
        return any(
            re.search(FAMILIES[family], cause) and name in ("", *named)
            for family, name in self.label.causes
        )

    def condition(self, words: str) -> Grade:
        """A condition is true if each of its clauses names something that triggers the fault."""
        grades = set()
        for clause in re.split(r" and | or |, ", words.strip(" )")):
            named = self.names(clause)
            if "size of" in clause:
                inputs = {name: t for name, t in self.problem.inputs.items() if name in named}
                named = {*axes_of(inputs or self.problem.inputs)}
            if named & self.label.when:
                grades.add("right")
            elif named and not _TRIVIAL.search(clause):
                grades.add("wrong")
        return "wrong" if "wrong" in grades else "right" if grades else "none"

    def names(self, words: str) -> set[str]:
        """The axes, inputs and attributes that a text mentions, and the gradients of inputs."""
        inputs = self.problem.inputs
        words = re.sub(r"(\w+)\.shape\[(\d)\]", self._axis, words)
        known = {*self.problem.axes, *self.problem.defaults, *inputs}
        known |= {f"grad_{name}" for name in (*inputs, "out")}
        return known & {*re.findall(r"\w+", words)}

    def _axis(self, shape: re.Match[str]) -> str:
        return str(self.problem.inputs[shape[1]].dimensions[int(shape[2])])
