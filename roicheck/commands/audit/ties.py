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


def scores(step: Step) -> Array:
    return step.inputs[step.node.input[1 if step.node.op_type == _NMS else 0]].data


def scores_at(step: Step, indices: Array) -> Array:
    """The scores that some indices choose, as the step's output."""
    kind, every = step.node.op_type, scores(step)
    if kind == _NMS:
        return every[tuple((indices % every.shape).T)]
    usual = -1 if kind == "TopK" else 0
    axis = next((each.i for each in step.node.attribute if each.name == "axis"), usual)
    at = indices if indices.ndim == every.ndim else np.expand_dims(indices, axis)
    return np.take_along_axis(every, at % max(every.shape[axis], 1), axis)


def other_choices(step: Step, indices: Array, source: Source) -> Iterator[tuple[Tensor, Array]]:
    """The source's tensors that could stand for a step's indices, each in the form of those."""
    is_nms = step.node.op_type == _NMS
    # torchvision's nms lists only the boxes, where ONNX puts an image and a class before each.
    tensors = source.of_size(indices.size) + (source.of_size(len(indices)) if is_nms else [])
    for tensor in (tensor for tensor in tensors if tensor.stored.dtype == indices.dtype):
        theirs: Array = source.read(tensor).ravel()
        if theirs.size < indices.size:
            theirs = np.column_stack([indices[:, :2], theirs])
        theirs = theirs.reshape(indices.shape)
        # Other boxes with the same scores could come from another threshold.
        if not is_nms or sorted(theirs.tolist()) == sorted(indices.tolist()):
            yield tensor, theirs
