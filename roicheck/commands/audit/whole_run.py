"""The verdict on a plain run of the whole model, where a back end fuses nodes and reuses memory."""

from dataclasses import dataclass, field

import onnx

from roicheck.commands.audit import drift
from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.node import case_against
from roicheck.commands.audit.onnx_reference import flat, is_random
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import port_for
from roicheck.commands.recording.onnx_steps import Step, Value
from roicheck.core.dtypes import Arrays
from roicheck.core.expected import Answer
from roicheck.core.implementation import Crash
from roicheck.core.results import Result
from roicheck.errors import FallsBack, Skip, some
from roicheck.report.audit import WHOLE_MODEL

TYPE, NAME = WHOLE_MODEL, "outputs"
UNEXPLAINED = (
    "the outputs differ, and no node explains it: the nodes are right one by one, so suspect what "
    "the back end does to the whole graph, such as fusing nodes or reusing memory"
)


@dataclass
class WholeRun:
    """Follows a run node by node, and then holds a plain run to its outputs, within their drift.

    Rounding may tip a decision, and the outputs then differ with every right. So if they differ,
    the model runs again with its unstable and random nodes cut out. Their outputs are given as
    they were node by node, and their inputs are compared as well.
    """

    runner: Runner
    inputs: Arrays
    _drift: drift.Drift = field(default_factory=drift.Drift)
    _is_unstable: bool = False  # of the steps since the last one of the outer graph
    _cut: list[str] = field(default_factory=list)  # the names of the nodes
    _given: dict[str, Value] = field(default_factory=dict)
    _exposed: dict[str, Value] = field(default_factory=dict)

    def start(self) -> dict[str, Value]:
        return {name: self._drift.given(array) for name, array in self.inputs.items()}

    def follow(self, step: Step) -> None:
        self._is_unstable |= self._drift.follow(step) or is_random(step)
        if self.runner.within:
            return
        if self._is_unstable:
            self._cut.append(step.name)
            self._given |= step.outputs
            inputs = step.inputs.items()
            self._exposed |= {n: value for n, value in inputs if value.shadows and value.makers}
        self._is_unstable = False

    def verdict(self, judge: Judge) -> Result:
        outputs = {name: value for name, value in self.runner.outputs.items() if value}
        try:
            if len(outputs) < len(self.runner.outputs):
                raise FallsBack("its outputs could not be computed node by node")
            result = self._compared(judge, self.runner.model.proto, self.inputs, outputs)
            if result.failed and self._cut:
                result = self._after_cutting(judge, outputs)
        except (Skip, Crash) as reason:
            return judge.unjudged(TYPE, NAME, reason)
        if result.failed:
            result.causes.insert(0, UNEXPLAINED)
            result.diagnosis.append(UNEXPLAINED)
        return result

    def _after_cutting(self, judge: Judge, outputs: dict[str, Value]) -> Result:
        proto = onnx.ModelProto()
        proto.CopyFrom(self.runner.model.proto)
        graph, given = proto.graph, {name: value.data for name, value in self._given.items()}
        for node in [node for node in graph.node if given.keys() & set(node.output)]:
            graph.node.remove(node)
        wanted = {n: v for n, v in (self._exposed | outputs).items() if n not in given}
        if not wanted:
            raise Skip(f"its outputs are all decided by {some(self._cut, 3)}")
        del graph.output[:], graph.value_info[:]
        graph.input.extend(port_for(name, data) for name, data in given.items())
        graph.output.extend(onnx.ValueInfoProto(name=name) for name in wanted)
        result = self._compared(judge, proto, self.inputs | given, wanted)
        result.notes.append(
            f"chance or rounding can change what {some(self._cut, 3, 'node')} decided, so the "
            "outputs may differ from run to run; they were compared with those decisions fixed"
        )
        return result

    def _compared(
        self, judge: Judge, proto: onnx.ModelProto, feeds: Arrays, wanted: dict[str, Value]
    ) -> Result:
        runner = self.runner
        arrays = runner.back_end.compile(proto.SerializeToString(), runner.model.weights)(feeds)
        got = flat(dict(zip((port.name for port in proto.graph.output), arrays, strict=True)))
        own = flat({name: value.data for name, value in wanted.items()})
        if got.keys() != own.keys():
            raise FallsBack("its sequences have other lengths than they have node by node")
        shadows = [
            flat({name: v.shadows[at] for name, v in wanted.items() if v.shadows})
            for at in range(max(len(value.shadows) for value in wanted.values()))
        ]
        answer: Answer = {
            name: drift.expected(Value(x, shadows=tuple(s[name] for s in shadows if name in s)))
            for name, x in own.items()
        }
        return judge.verdict(TYPE, NAME, case_against(TYPE, got, answer))
