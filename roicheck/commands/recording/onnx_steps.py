"""One run of one node of an ONNX model, and the values around it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto

from roicheck.commands.recording.onnx_model import Model
from roicheck.core.dtypes import Arrays
from roicheck.core.implementation import Crash
from roicheck.errors import Skip
from roicheck.runtime.frameworks.models import BackEnd, Compiled

SHAPE_READERS = ("Shape", "Size")
RANDOM = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Multinomial"),
}


@dataclass(eq=False)
class Value:
    """A tensor or a list of them, in a run. Whoever sees a step may alter its outputs."""

    data: Any
    is_live: bool = True  # True if it depends on the values of the model's inputs
    makers: tuple[str, ...] = ()  # the names of the steps that made it
    shadows: tuple[Any, ...] = ()  # what it would be, had the nodes rounded differently

    @staticmethod
    def of(function: Callable[..., Any], *values: "Value") -> "Value":
        """The value that a function makes by rearranging others."""
        count = max(len(value.shadows) for value in values)
        shadows = zip(*(value.shadows or [value.data] * count for value in values), strict=True)
        return Value(
            function(*(value.data for value in values)),
            any(value.is_live for value in values),
            tuple(dict.fromkeys(name for value in values for name in value.makers)),
            tuple(function(*arrays) for arrays in shadows),
        )


@dataclass(frozen=True)
class Step:
    """One run of one node."""

    node: NodeProto
    name: str  # the node's name or else its output's, with a number from its second run on
    inputs: dict[str, Value]  # by the tensors' names
    outputs: dict[str, Value]
    compiled: Compiled | None = None  # runs the node again, if it ran as a whole
    omission: Skip | Crash | None = None  # why no kernel of the back end made the outputs

    @property
    def arrays(self) -> dict[str, Any]:
        """The inputs and outputs, by the tensors' names."""
        return {name: value.data for name, value in (self.inputs | self.outputs).items()}


class Part(NamedTuple):
    """A node with its inputs, as a back end is given it."""

    node: NodeProto
    feeds: dict[str, Any]
    constants: Arrays  # those that a back end would know while it compiles the whole model

    @staticmethod
    def of(node: NodeProto, inputs: dict[str, Value]) -> "Part":
        part = Part(node, {}, {})
        for name, value in inputs.items():
            is_known = isinstance(value.data, np.ndarray) and not (value.is_live or value.shadows)
            (part.constants if is_known else part.feeds)[name] = value.data
        return part

    def run(self, model: Model, back_end: BackEnd) -> "Ran":
        """Run the node as a model of its own. May raise Skip or Crash."""
        made = filter(None, self.node.output)
        proto = model.of_nodes([self.node], self.feeds, self.constants, made)
        compiled = back_end.compile(proto.SerializeToString())
        return Ran(compiled, compiled(self.feeds))


class Ran(NamedTuple):
    compiled: Compiled  # runs the node again
    arrays: list[Any]

    def outputs(self, node: NodeProto, name: str, inputs: dict[str, Value]) -> dict[str, Value]:
        is_live = any(value.is_live for value in inputs.values()) or node.op_type in RANDOM
        is_live &= node.op_type not in SHAPE_READERS
        values = (Value(array, is_live, (name,)) for array in self.arrays)
        return dict(zip(filter(None, node.output), values, strict=True))


def held(model: Model, node: NodeProto) -> Value | None:
    """The tensor that a Constant holds."""
    if node.op_type == "Constant" and any(each.HasField("t") for each in node.attribute[:1]):
        return Value(model.array(node.attribute[0].t), is_live=False)
    return None


@cache
def stand_in() -> BackEnd:
    return BackEnd("onnxruntime")
