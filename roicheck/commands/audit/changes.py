"""The changes to a node that might make it agree with the source, each with its description."""

from collections.abc import Iterable, Iterator
from itertools import combinations, islice

import numpy as np
from onnx import NodeProto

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
_MOST_SWAPS = 15
_ROUNDINGS, _FAR_NEARER = 3, 8


def of_attributes(model: Model, step: Step, only: str = "") -> Iterator[tuple[NodeProto, str]]:
    attributes = variable_attributes(model, step.node)
    rank = next((getattr(value.data, "ndim", 0) for value in step.inputs.values()), 0)
    for name, values in alternatives(step.node.op_type, attributes, rank).items():
        shown = f"{own:.7g}" if isinstance(own := attributes[name], float) else own
        for value in values if only in ("", name) else ():
            words = f"the source matches {name}={value}, where this node has {shown}"
            yield with_attributes(step.node, {name: value}), words


def of_epsilon(runner: Runner, step: Step, ours: Array, near: Iterable[Array]) -> str:
    """Describe an epsilon that brings an output far nearer to one of the source's, if any does.

    A wrong epsilon can move a tensor by less than its bound, and by much more on other inputs.
    """
    others = list(_with_other_epsilons(runner.model, step))
    for theirs in near if others else ():
        if (own := distance_of(ours, theirs)) > _ROUNDINGS * float(dtypes.limits(ours.dtype).eps):
            tried = [
                (distance_of(value.data, theirs), words)
                for node, inputs, words in others
                for value in islice(runner.step(node, step.name, inputs).outputs.values(), 1)
            ]
            if tried and min(tried)[0] * _FAR_NEARER < own:
                return min(tried)[1]
    return ""


def _with_other_epsilons(
    model: Model, step: Step
) -> Iterator[tuple[NodeProto, dict[str, Value], str]]:
    """An epsilon is an attribute of a normalisation, or a small number that a split one adds."""
    kind, inputs = step.node.op_type, step.inputs
    for node, words in of_attributes(model, step, "epsilon") if "Normalization" in kind else ():
        yield node, inputs, words
    for name, value in inputs.items() if kind in ("Add", "Sub") else ():
        data, sign = value.data, -1 if kind == "Sub" else 1
        if value.is_live or data.size != 1 or not dtypes.is_real(data.dtype):
            continue
        for other in EPSILONS if abs(own := float(data.item())) <= max(EPSILONS) else ():
            words = f"the source adds {other:g}, where this node adds {own * sign:.7g}"
            constant = Value(np.full_like(data, other * sign), is_live=False)
            yield step.node, inputs | {name: constant}, words


def of_order(step: Step) -> Iterator[tuple[NodeProto, str]]:
    """The node with two of its inputs swapped, or with all of them reversed."""
    names = list(step.node.input) if step.node.op_type in _ORDERED else []
    for a, b in islice(combinations(range(len(names)), 2), _MOST_SWAPS):
        node = with_attributes(step.node, {})
        node.input[a], node.input[b] = names[b], names[a]
        yield node, f"the source matches this node with its inputs {a} and {b} swapped"
    if len(names) > 3:
        node = with_attributes(step.node, {})
        node.input.reverse()
        yield node, "the source matches this node with its inputs in reverse order"
