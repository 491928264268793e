"""The nodes that choose by score, whose tied scores a source may take in another order."""

from collections.abc import Iterator

import numpy as np

from roicheck.commands.audit.source import Source, Tensor
from roicheck.commands.recording.onnx_steps import Step
from roicheck.core.dtypes import Array

_NMS = "NonMaxSuppression"


def are_free(step: Step, source: Source) -> bool:
    """True if a step may break ties its own way.

    ArgMax and ArgMin have a rule for ties, but 16 bits tie scores that differ in a wider source.
    """
    if step.node.op_type in ("ArgMax", "ArgMin"):
        dtype = step.inputs[step.node.input[0]].data.dtype
        return dtype.itemsize == 2 and dtype.name not in source.types
    return step.node.op_type in ("TopK", _NMS)


def scores_at(step: Step, indices: Array) -> Array:
    """The scores that some indices choose, as the step's output."""
    kind = step.node.op_type
    if kind == _NMS:
        scores = step.inputs[step.node.input[1]].data
        return scores[tuple((indices % scores.shape).T)]
    scores, usual = step.inputs[step.node.input[0]].data, -1 if kind == "TopK" else 0
    axis = next((each.i for each in step.node.attribute if each.name == "axis"), usual)
    at = indices if indices.ndim == scores.ndim else np.expand_dims(indices, axis)
    return np.take_along_axis(scores, at % max(scores.shape[axis], 1), axis)


def other_choices(step: Step, indices: Array, source: Source) -> Iterator[tuple[Tensor, Array]]:
    """The source's tensors that could stand for a step's indices, each in the form of those."""
    for tensor in source.of_size(indices.size):
        if tensor.stored.dtype == indices.dtype:
            yield tensor, source.read(tensor).reshape(indices.shape)
    # torchvision's nms lists only the boxes, where ONNX puts an image and a class before each.
    for tensor in source.of_size(len(indices)) if step.node.op_type == _NMS else ():
        if tensor.stored.dtype == indices.dtype:
            yield tensor, np.column_stack([indices[:, :2], source.read(tensor).ravel()])
