"""An operator, a case of it, and a direction to test."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, final

import numpy as np

from roicheck.core import dtypes, trees
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.expected import Answer
from roicheck.core.hints import Hints
from roicheck.core.padding import Padding, after_zeros
from roicheck.core.reference import Reference
from roicheck.core.samples import Samples, Strategy
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec

# The source that `generate` stores with the records of our own reference.
_OUR_SOURCE = "reference, cpu"


@final
@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """All that the checks, the reports and the commands know about an operator, in four parts."""

    name: str
    signature: Signature
    reference: Reference
    samples: Samples = field(default_factory=Samples)
    hints: Hints = field(default_factory=Hints)
    file: Path | None = None  # where a user declared it
    # The declared operator, if this one lacks the optional tensors that a case leaves out.
    cut_from: Operator | None = None
    _cuts: dict[frozenset[str], Operator] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return self.name

    @property
    def targets(self) -> tuple[Target, ...]:
        return (Target(self), Target(self, gradient=True))[: 1 + self.signature.has_gradient]

    @cached_property
    def refused(self) -> Mapping[str, str]:
        """The drawn cases that the standard suite leaves out, each with the reference's error."""
        return self.samples.refused(self.whole)

    def suite(self, name: str) -> Mapping[str, Strategy]:
        """The cases of "standard", "large" or "huge"."""
        if name != "standard":
            return self.samples.workloads if name == "large" else self.samples.huge
        return {case: s for case, s in self.samples.standard.items() if case not in self.refused}

    @property
    def whole(self) -> Operator:
        """The operator as it was declared, with every optional tensor."""
        return self.cut_from or self

    def without(self, names: Iterable[str]) -> Operator:
        """The declared operator without some optional tensors, so that no check sees them."""
        whole, absent = self.whole, frozenset(names)
        absent |= {output for output, name in whole.signature.updates.items() if name in absent}
        if absent and absent not in whole._cuts:
            signature = whole.signature.without(absent)
            whole._cuts[absent] = replace(whole, signature=signature, cut_from=whole)
        return whole._cuts[absent] if absent else whole


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Inputs and attributes in normal form. One case serves both an operator and its gradient."""

    id: str
    op: Operator
    attrs: Attrs
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)
    convention: str | None = None  # the convention that `expected` followed
    source: str = ""
    atol: float = 0.0
    cast: bool = False  # True if the inputs were rounded anew since `expected` was made
    trusted: bool = True  # True if a kernel is held to `expected`
    variants: frozenset[str] = frozenset()  # the input variants to try on it; not in its hash

    def __repr__(self) -> str:
        return self.id

    @property
    def signature(self) -> Signature:
        return self.op.signature

    @property
    def dtype(self) -> np.dtype:
        return self.inputs[self.signature.leading_input].dtype

    @property
    def is_empty(self) -> bool:
        """True if one of its inputs has no elements."""
        return not all(array.size for array in self.inputs.values())

    @property
    def shapes(self) -> list[Shape]:
        """The shapes of its inputs, and then of its outputs."""
        outputs = [spec.shape for spec in self.signature.outputs(self).values()]
        return [array.shape for array in self.inputs.values()] + outputs

    @property
    def is_from_a_program(self) -> bool:
        """True if its convention is that of a framework or a model, and not of our own record."""
        return bool(self.convention) and not self.source.startswith(_OUR_SOURCE)

    @property
    def working(self) -> np.dtype:
        return dtypes.working(self.dtype)

    @property
    def has_output_gradients(self) -> bool:
        signature = self.signature
        return signature.has_gradient and signature.output_gradients.keys() <= self.inputs.keys()

    def with_inputs(self, /, **inputs: Array) -> Case:
        return replace(self, inputs=self.inputs | inputs, expected={})

    def with_attrs(self, /, **attrs: Any) -> Case:
        return replace(self, attrs=self.attrs | attrs, expected={})

    def padded(self, padding: Padding) -> Case:
        def pad(name: str, array: Array) -> Array:
            shape = padding.shape(self.signature.axes(self, name), array.shape)
            return after_zeros(padding.renumbered(name, array), shape)

        return self.with_inputs(**{name: pad(name, a) for name, a in self.inputs.items()})

    def as_fixture(self) -> Case:
        """The case without the recorded values that no longer follow from its inputs."""
        unfounded = () if self.has_output_gradients else self.signature.input_gradients
        expected = {name: array for name, array in self.expected.items() if name not in unfounded}
        return replace(self, expected={} if self.cast else expected, cast=False)


@dataclass(frozen=True)
class Target:
    """An operator or its gradient: what one kernel computes."""

    op: Operator
    gradient: bool = False

    @property
    def signature(self) -> Signature:
        return self.op.signature

    @property
    def name(self) -> str:
        return self.op.name + ("_grad" if self.gradient else "")

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        names = *self.signature.inputs, *(self.signature.output_gradients if self.gradient else ())
        return tuple(sorted(names, key=self.signature.on_request.__contains__))

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.signature.input_gradients if self.gradient else self.signature.returns)

    @property
    def updates(self) -> dict[str, str]:
        """The outputs that a kernel leaves in its inputs. A gradient kernel has none."""
        return {} if self.gradient else self.signature.updates

    @property
    def returned(self) -> tuple[str, ...]:
        """The outputs that a kernel returns or fills."""
        return tuple(name for name in self.output_names if name not in self.updates)

    @property
    def whole(self) -> Target:
        return Target(self.op.whole, self.gradient)

    def on(self, case: Case) -> Target:
        """The target without the optional tensors that a case lacks."""
        return Target(case.op, self.gradient)

    def inputs_called(self, word: str) -> list[str]:
        """The inputs that a word names.

        The word is an input's name, a nested argument's, or grad_out for every output's gradient.
        """
        if word == "grad_out" and self.gradient:
            return list(self.signature.output_gradients)
        names = (name for _, name in trees.leaves(self.signature.nested.get(word, word)))
        return [name for name in names if name in self.inputs]

    def outputs(self, case: Case) -> dict[str, Spec]:
        if not self.gradient:
            return case.signature.outputs(case)
        arrays = {name: case.inputs[of] for name, of in case.signature.input_gradients.items()}
        return {name: Spec(array.shape, array.dtype) for name, array in arrays.items()}

    def reads(self, case: Case) -> tuple[str, ...]:
        """The inputs that a kernel must read. A linear map's gradient does not read its input."""
        first, *others = self.signature.input_gradients.values() if self.gradient else [""]
        idle = ""
        if self.gradient and not others and self.op.reference.dependence(case, first) == "linear":
            idle = first
        return tuple(name for name in self.inputs if name != idle)

    def rules(self, convention: str) -> Any:
        chosen = self.op.reference.conventions[convention]
        return (self.gradient and chosen.gradient_rules) or chosen.rules

    def answer(self, case: Case, rules: Any, full: bool = True) -> Answer:
        reference = case.op.reference
        compute = reference.gradient if self.gradient else reference.forward
        # Moved values may be infinite, and known faults divide by zero on purpose.
        with np.errstate(all="ignore"):
            return compute(case, rules, full)

    def compute(self, case: Case, convention: str) -> Arrays:
        """The reference's outputs, in the dtypes that a kernel would return."""
        return self.rounded(case, self.answer(case, self.rules(convention), full=False))

    def rounded(self, case: Case, answer: Answer) -> Arrays:
        specs = self.outputs(case)
        return {name: dtypes.cast(answer[name].value, spec.dtype) for name, spec in specs.items()}
