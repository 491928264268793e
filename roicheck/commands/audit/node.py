"""One call of a node as an operator with one case, whose record is what the node returned."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from roicheck.core import dtypes, trees
from roicheck.core.attributes import Attribute
from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.expected import Answer
from roicheck.core.hints import Fault, Hints
from roicheck.core.implementation import Malformed
from roicheck.core.model import Case, Operator, Target
from roicheck.core.reference import Convention, Reference, Stage
from roicheck.core.samples import Samples
from roicheck.core.signature import Signature
from roicheck.core.tensors import Sizes, Tensor
from roicheck.errors import FallsBack, InputError
from roicheck.references.estimated import Estimated, Misfit, Rules

_KINDS = (bool, int, float, str)


@dataclass(frozen=True)
class Definition:
    """What a node should compute. `function` takes its inputs and `attributes` by name."""

    function: Callable[..., dict[str, Any]]
    arrays: str  # the library of the function's arrays
    attributes: Mapping[str, Any]  # those that diagnosis may vary
    alternatives: Mapping[str, Sequence[Any]]  # by attribute, the other values that it can have
    sums: bool = False  # True if it has long sums, which the least bound will not cover
    faults: Sequence[Fault] = ()


def is_plain(value: Any) -> bool:
    """True if a value can be an attribute of a case: a number, a word or some integers."""
    return type(value) in _KINDS or (type(value) is tuple and {*map(type, value)} == {int})


def subscripted(path: trees.Path) -> str:
    """The name of a tensor that may be one of a list, as in tensors[2]."""
    return path[0] + "".join(f"[{at}]" for at in path[1:])


def case_of(name: str, definition: Definition, inputs: Arrays, outputs: Arrays) -> Case:
    """The case of a node that was given `inputs` and returned `outputs`."""
    attributes = tuple(
        Attribute(key, type(value), suspects=tuple(definition.alternatives.get(key, ())))
        for key, value in definition.attributes.items()
    )
    # NumPy sums 16-bit values in 16 bits, which no kernel may do.
    is_accurate = definition.arrays == "torch"
    reference: Reference = _NodeReference(
        definition.function, definition.arrays, is_eager_accurate=is_accurate
    )
    if not definition.sums:
        # Most nodes move or round each value once, and one run without noise shows them right.
        reference.stages = (Stage(runs=0, clear=1), *reference.stages)
    hints = Hints(faults=definition.faults)
    return _case(name, reference, hints, attributes, dict(definition.attributes), inputs, outputs)


def case_against(name: str, outputs: Arrays, answer: Answer) -> Case:
    """The case of outputs whose right values and bounds are already known."""
    return _case(name, _Known(answer), Hints(), (), {}, {}, outputs)


def _case(
    name: str,
    reference: Reference,
    hints: Hints,
    attributes: tuple[Attribute, ...],
    attrs: dict[str, Any],
    inputs: Arrays,
    outputs: Arrays,
) -> Case:
    # A case takes its dtype from an input, so it needs one.
    inputs = inputs or {"_": np.zeros((), np.float32)}
    signature = _NodeSignature(
        inputs={key: _tensor(array) for key, array in inputs.items()},
        returns={key: _tensor(array) for key, array in outputs.items()},
        attributes=attributes,
    )
    op = Operator(name, signature, reference, _NodeSamples(), hints, file=Path())
    given, recorded = (
        {key: np.asarray(dtypes.as_parts(array), order="C") for key, array in arrays.items()}
        for arrays in (inputs, outputs)
    )
    return Case(name, op, attrs, given, recorded)


def _tensor(array: Array) -> Tensor:
    if array.dtype.name not in dtypes.ALL:
        raise FallsBack(f"there is no reference for tensors of type {array.dtype.name}")
    return Tensor(array.shape, array.dtype.name, grad=False)


class _NodeSignature(Signature):
    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return tuple(f"dim-{at} index" for at in range(len(self.tensors[array].dimensions)))

    def element(self, case: Case, array: str, index: Index) -> str:
        return f"{array}{list(index) or ''}"


class _NodeSamples(Samples):
    def sizes(self, case: Case) -> Sizes:
        shapes = ((name, case.inputs[name].shape) for name in case.signature.inputs)
        return {f"{name}.shape[{at}]": n for name, shape in shapes for at, n in enumerate(shape)}


class _WrongShape(Malformed, InputError):
    """A verdict on the node, or a refusal of the hypothesis that led to the shape."""


class _NodeReference(Estimated):
    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        try:
            return super().forward(case, rules, full)
        except Misfit as misfit:
            name, got = misfit.output, case.signature.outputs(case)[misfit.output].shape
            raise _WrongShape(f"{name} has shape {got}; it must be {misfit.shape}") from None


class _Known(Reference):
    def __init__(self, answer: Answer) -> None:
        super().__init__({"declared": Convention(Rules())})
        self._answer = answer

    def forward(self, case: Case, rules: Any, full: bool) -> Answer:
        return self._answer

    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        for name, spec in case.signature.outputs(case).items():
            if (right := self._answer[name].value.shape) != spec.shape:
                raise Malformed(f"{name} has shape {spec.shape}; it must be {right}")
        return self._answer
