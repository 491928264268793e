"""The integer kernels behind a model in QDQ form.

Such a model has floating nodes between DequantizeLinear and QuantizeLinear, and a back end fuses
each group into one integer kernel. Node by node that kernel would never run, so the group also runs
as a model of its own.
"""

from dataclasses import dataclass, field
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

import numpy as np
from onnx import NodeProto, helper

from roicheck.commands.audit.onnx_reference import chain_case
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_steps import Step, Value
from roicheck.core.dtypes import Arrays
from roicheck.core.model import Case

_FUSED = (
    "Add",
    "AveragePool",
    "Conv",
    "ConvTranspose",
    "Gemm",
    "GlobalAveragePool",
    "MatMul",
    "Mul",
)
_ACTIVATIONS = ("Clip", "Relu")


class Part(NamedTuple):
    """A step without its outputs, which it must not keep alive."""

    node: NodeProto
    name: str
    inputs: dict[str, Value]


@dataclass(frozen=True)
class Group:
    parts: list[Part]  # in order, up to the QuantizeLinear
    last: Step

    @property
    def main(self) -> Part:
        return next(part for part in self.parts if part.node.op_type in _FUSED)

    @property
    def inputs(self) -> dict[str, Value]:
        made = {part.node.output[0] for part in self.parts}
        return {
            n: value for part in self.parts for n, value in part.inputs.items() if n not in made
        }

    @property
    def steps(self) -> list[Step]:
        """The steps, for saving. The outputs of all but the last are known only by name."""
        unknown = Value(None)
        earlier = [Step(*part, {part.node.output[0]: unknown}) for part in self.parts[:-1]]
        return [*earlier, self.last]

    def case(self, runner: Runner) -> Case:
        """Run the group. Back ends look for pairs, so it gets the other half of each outer one."""
        arrays: Arrays = {name: value.data for name, value in self.inputs.items()}
        nodes, feeds = [part.node for part in self.parts], {}
        for node, _, inputs in self.parts:
            if node.op_type == "DequantizeLinear" and inputs[whole := node.input[0]].is_live:
                scale, zero = (arrays[name].astype(np.float32) for name in node.input[1:])
                feeds[f"{whole}:real"] = np.asarray((arrays[whole] - zero) * scale)
                first = helper.make_node(
                    "QuantizeLinear", [f"{whole}:real", *node.input[1:]], [whole]
                )
                nodes = nodes if first in nodes else [first, *nodes]
        last = self.last.node
        (output,), (scale, zero) = last.output, (arrays[name] for name in last.input[1:])
        nodes.append(helper.make_node("DequantizeLinear", [output, *last.input[1:]], ["real:"]))
        constants = {name: x for name, x in arrays.items() if f"{name}:real" not in feeds}
        model = runner.model.of_nodes(nodes, feeds, constants, ["real:"])
        (real,) = runner.back_end.compile(model.SerializeToString())(feeds)
        got = (np.rint(real / scale) + zero).astype(zero.dtype)
        return chain_case(runner.model, [part.node for part in self.parts], arrays, got)


@dataclass
class Groups:
    """Finds the groups among the steps of a run."""

    wrong: WeakSet[Value] = field(default_factory=WeakSet)  # which no group may be blamed for
    _leading_to: WeakKeyDictionary[Value, list[Part]] = field(default_factory=WeakKeyDictionary)

    def completed_by(self, step: Step) -> Group | None:
        kind, own = step.node.op_type, Part(step.node, step.name, step.inputs)
        live = [self._leading_to.get(value) for value in step.inputs.values() if value.is_live]
        before = [
            part for value in step.inputs.values() for part in self._leading_to.get(value, ())
        ]
        has_main = any(part.node.op_type in _FUSED for part in before)
        if step.omission or step.node.domain or not self.wrong.isdisjoint(step.inputs.values()):
            return None
        if kind == "QuantizeLinear" and has_main and _is_plain(step):
            return Group([*before, own], step)
        if kind == "DequantizeLinear" and (not live or _is_plain(step)):
            before = []
        elif not (live and all(live) and kind in (_ACTIVATIONS if has_main else _FUSED)):
            return None
        self._leading_to[step.outputs[step.node.output[0]]] = [*before, own]
        return None


def _is_plain(step: Step) -> bool:
    """True if a step has one constant float32 scale, and one 8-bit zero point."""
    given = [step.inputs[name] for name in step.node.input[1:] if name]
    types = [value.data.dtype.name for value in given if value.data.size == 1 and not value.is_live]
    return types in (["float32", "int8"], ["float32", "uint8"])
