"""The changes to a node that might make it agree with the source, each with its description."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import combinations, islice

import numpy as np
from onnx import helper

from roicheck.commands.audit.drift import RESHAPES
from roicheck.commands.audit.onnx_reference import variable_attributes, with_attributes
from roicheck.commands.audit.onnx_reference.alternatives import EPSILONS, alternatives
from roicheck.commands.audit.source import distance_of
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Step, Value
from roicheck.core import dtypes
from roicheck.core.dtypes import Array

_ORDERED = {
    *("Concat", "Div", "Gemm", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "MatMul"),
    *("Mod", "Pow", "Sub", "Where"),
}
# The operators that a converter can take for one another.
_FAMILIES = (
    "Add Sub Mul Div Pow Max Min",
    "Floor Ceil Round",
    "Identity Relu LeakyRelu Elu Selu Gelu Softplus Sigmoid HardSigmoid HardSwish Tanh Erf",
    "Identity Sqrt Reciprocal Exp Log Abs Neg Sin Cos",
    "Greater GreaterOrEqual Less LessOrEqual Equal",
    "And Or Xor",
    "Softmax LogSoftmax",
    "ArgMax ArgMin",
    "MaxPool AveragePool",
    "GlobalMaxPool GlobalAveragePool",
    "ReduceSum ReduceMean ReduceMax ReduceMin",
)
_MOST_SWAPS = 15
_LARGEST_NUMBER = 2**20  # a larger one only stands for the end of an axis
_ROUNDINGS, _FAR_NEARER = 3, 8

Change = tuple[Step, str]


def of_attributes(model: Model, step: Step, only: str = "") -> Iterator[Change]:
    attributes = variable_attributes(model, step.node)
    rank = next((getattr(value.data, "ndim", 0) for value in step.inputs.values()), 0)
    for name, values in alternatives(step.node.op_type, attributes, rank).items():
        shown = f"{own:.7g}" if isinstance(own := attributes[name], float) else own
        for value in values if only in ("", name) else ():
            words = f"the source matches {name}={value}, where this node has {shown}"
            yield replace(step, node=with_attributes(step.node, {name: value})), words


def of_type(model: Model, step: Step) -> Iterator[Change]:
    own = step.node.op_type
    families = (names for names in map(str.split, _FAMILIES) if own in names)
    for kind in (kind for names in families for kind in names if kind != own):
        node = helper.make_node(kind, step.node.input, step.node.output, step.node.name)
        if schema := model.schema(node):
            node.attribute.extend(a for a in step.node.attribute if a.name in schema.attributes)
            yield replace(step, node=node), f"the source matches {kind}, where this node is {own}"


def of_numbers(step: Step) -> Iterator[Change]:
    """The node with one more or one less in a constant that is a single whole number."""
    for name, value in () if step.node.op_type in RESHAPES else step.inputs.items():
        if (own := _number(value)) is not None and abs(own) < _LARGEST_NUMBER and own % 1 == 0:
            for other in (own + 1, own - 1):
                words = f"the source matches {other:g}, where this node has the constant {own:g}"
                yield _holding(step, name, other), words


def _number(value: Value) -> float | None:
    """The number that a constant holds, if it holds just one."""
    data = value.data
    is_numeric = isinstance(data, np.ndarray) and (
        dtypes.is_real(data.dtype) or data.dtype.kind == "i"
    )
    return float(data.item()) if is_numeric and data.size == 1 and not value.is_live else None


def _holding(step: Step, name: str, number: float) -> Step:
    old = step.inputs[name].data
    constant = Value(dtypes.cast(np.full(old.shape, number), old.dtype), is_live=False)
    return replace(step, inputs=step.inputs | {name: constant})


def of_epsilon(runner: Runner, step: Step, ours: Array, near: Iterable[Array]) -> str:
    """Describe an epsilon that brings an output far nearer to one of the source's, if any does.

    A wrong epsilon can move a tensor by less than its bound, and by much more on other inputs.
    """
    others = list(with_other_epsilons(runner.model, step))
    for theirs in near if others else ():
        if (own := distance_of(ours, theirs)) > _ROUNDINGS * float(dtypes.limits(ours.dtype).eps):
            tried = [
                (distance_of(value.data, theirs), words)
                for new, words in others
                for value in islice(runner.step(new.node, new.name, new.inputs).outputs.values(), 1)
            ]
            if tried and min(tried)[0] * _FAR_NEARER < own:
                return min(tried)[1]
    return ""


def with_other_epsilons(model: Model, step: Step) -> Iterator[Change]:
    """An epsilon is an attribute of a normalisation, or a small number that a split one adds."""
    kind = step.node.op_type
    yield from of_attributes(model, step, "epsilon") if "Normalization" in kind else ()
    for name, value in step.inputs.items() if kind in ("Add", "Sub") else ():
        own, sign = _number(value), -1 if kind == "Sub" else 1
        if own is None or not dtypes.is_real(value.data.dtype):
            continue
        for other in EPSILONS if abs(own) <= max(EPSILONS) else ():
            words = f"the source adds {other:g}, where this node adds {own * sign:.7g}"
            yield _holding(step, name, other * sign), words


def of_order(step: Step) -> Iterator[Change]:
    """The node with two of its inputs swapped, or with all of them reversed."""
    names = list(step.node.input) if step.node.op_type in _ORDERED else []
    for a, b in islice(combinations(range(len(names)), 2), _MOST_SWAPS):
        node = with_attributes(step.node, {})
        node.input[a], node.input[b] = names[b], names[a]
        words = f"the source matches this node with its inputs {a} and {b} swapped"
        yield replace(step, node=node), words
    if len(names) > 3:
        node = with_attributes(step.node, {})
        node.input.reverse()
        words = "the source matches this node with its inputs in reverse order"
        yield replace(step, node=node), words
