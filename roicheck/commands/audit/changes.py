"""The changes to a node that might make it agree with the source, each with its description."""

from collections.abc import Iterator
from itertools import combinations, islice

from onnx import NodeProto

from roicheck.commands.audit.onnx_reference import variable_attributes, with_attributes
from roicheck.commands.audit.onnx_reference.alternatives import alternatives
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Step

_ORDERED = {
    *("Concat", "Div", "Gemm", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "MatMul"),
    *("Mod", "Pow", "Sub", "Where"),
}
_MOST_SWAPS = 15


def of_attributes(model: Model, step: Step) -> Iterator[tuple[NodeProto, str]]:
    attributes = variable_attributes(model, step.node)
    rank = next((getattr(value.data, "ndim", 0) for value in step.inputs.values()), 0)
    for name, values in alternatives(step.node.op_type, attributes, rank).items():
        shown = f"{own:.7g}" if isinstance(own := attributes[name], float) else own
        for value in values:
            words = f"the source matches {name}={value}, where this node has {shown}"
            yield with_attributes(step.node, {name: value}), words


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
