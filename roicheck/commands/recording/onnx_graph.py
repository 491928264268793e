"""Running an ONNX model node by node, so that the values around each node can be seen.

Each node runs apart from its neighbours, and so on exactly the values that are seen: in one graph,
a back end may fuse nodes, or pass float16 values on without rounding them. If, Loop and Scan are
run from here. A tensor is dropped after its last use, so memory does not grow with the model.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto

from roicheck.commands.recording.onnx_batches import Batches
from roicheck.commands.recording.onnx_model import Model, reads, subgraphs
from roicheck.commands.recording.onnx_steps import Part, Ran, Step, Value, held, stand_in
from roicheck.core.implementation import Crash
from roicheck.errors import FallsBack, InputError, Skip
from roicheck.runtime.frameworks.models import BackEnd


class Decision(NamedTuple):
    """What an If or a Loop has done."""

    type: str
    taken: int  # the number of trips, or 1 for the then_branch
    by: list[Value]  # the trip count, or the condition before each trip and after the last


Scope = dict[str, Any]  # by name: a Value, an initializer, or None if it could not be computed
Batched = Callable[[Part], Ran | None]
Steps = Generator[Step, None, list[Any]]


@dataclass
class Runner:
    model: Model
    back_end: BackEnd
    overruled: dict[str, int] = field(default_factory=dict)  # by step, a `Decision.taken` to impose
    outputs: dict[str, Value | None] = field(default_factory=dict)  # filled when the run ends
    decisions: dict[str, Decision] = field(default_factory=dict)  # by step, once it has ended
    within: tuple[tuple[str, int], ...] = ()  # each step around the last one, with its trip
    _runs: Counter[str] = field(default_factory=Counter)

    def steps(self, inputs: dict[str, Value]) -> Iterator[Step]:
        """Run the model, and yield each step before any later node reads its outputs."""
        graph = self.model.proto.graph
        values = yield from self._graph(graph, {}, inputs)
        self.outputs = dict(zip((port.name for port in graph.output), values, strict=True))

    def step(
        self, node: NodeProto, name: str, inputs: dict[str, Value], batched: Batched | None = None
    ) -> Step:
        """Run one node. If the back end cannot, onnxruntime's CPU provider stands in."""
        part = Part.of(node, inputs)
        ran = batched(part) if batched else None
        omission: Skip | Crash | None = None
        for back_end in dict.fromkeys((self.back_end, stand_in())):
            try:
                ran = ran or part.run(self.model, back_end)
            except (Skip, Crash) as reason:
                omission = omission or reason
        if not ran:
            return Step(node, name, inputs, {}, omission=omission)
        has_lists = any(isinstance(data, list) for data in (*part.feeds.values(), *ran.arrays))
        if has_lists and isinstance(omission, Skip):
            omission = Skip(f"{self.back_end.name} cannot run a node with a sequence alone")
        return Step(node, name, inputs, ran.outputs(node, name, inputs), ran.compiled, omission)

    def _graph(self, graph: GraphProto, outer: Scope, given: Scope) -> Steps:
        scope = outer | {tensor.name: tensor for tensor in graph.initializer}
        scope |= {tensor.values.name: tensor for tensor in graph.sparse_initializer} | given
        needs = [reads(node) for node in graph.node]
        last_use = {name: at for at, names in enumerate(needs) for name in names}
        last_use |= {port.name: len(needs) for port in graph.output}
        batches = Batches(self.model, self.back_end, graph.node, partial(self._value, scope))
        for at, (node, names) in enumerate(zip(graph.node, needs, strict=True)):
            batched = partial(batches.ran, at) if self.back_end.compiles_slowly else None
            values = yield from self._node(node, {n: self._value(scope, n) for n in names}, batched)
            scope |= dict(zip(filter(None, node.output), values, strict=False))
            for name in (*names, *node.output):
                if last_use.get(name, at) == at:
                    scope.pop(name, None)
        return [self._value(scope, port.name) for port in graph.output]

    def _value(self, scope: Scope, name: str) -> Value | None:
        found: Any = scope.get(name)
        is_ready = found is None or isinstance(found, Value)
        return found if is_ready else Value(self.model.array(found), is_live=False)

    def _node(self, node: NodeProto, inputs: Scope, batched: Batched | None) -> Steps:
        name = node.name or next(filter(None, node.output), node.op_type)
        self._runs[name] += 1
        name += f" #{self._runs[name]}" * (self._runs[name] > 1)
        if None in inputs.values():
            reason: Skip = FallsBack("one of its inputs could not be computed")
            yield Step(node, name, {}, {}, omission=reason)
            return []
        values = None
        if value := held(self.model, node):
            values, reason = [value], Skip("it only holds a value")
        elif subgraphs(node):
            outside = self.within
            self.within += ((name, 0),)
            values = yield from self._control(node, name, inputs)
            self.within = outside
            reason = Skip("its body is judged node by node")
        if values is None:
            step = self.step(node, name, inputs, batched)
            values = list(step.outputs.values())
        else:
            outputs = dict(zip(node.output, values, strict=False))
            step = Step(
                node, name, inputs, {k: v for k, v in outputs.items() if v}, omission=reason
            )
            values = [value for key, value in zip(node.output, values, strict=False) if key]
        yield step
        return values

    def _control(
        self, node: NodeProto, name: str, scope: Scope
    ) -> Generator[Step, None, list[Any] | None]:
        """Run an If, a Loop or a Scan. Return None for one that must run as a whole."""
        graphs, given = subgraphs(node), list(map(scope.get, node.input))
        if node.op_type == "If":
            taken = self.overruled.get(name, int(bool(_scalar(given[0]))))
            branch = graphs["then_branch" if taken else "else_branch"]
            values = yield from self._graph(branch, scope, {})
            self.decisions[name] = Decision("If", taken, [scope[node.input[0]]])
            return values
        if node.op_type == "Loop":
            return (yield from self._loop(name, graphs["body"], scope, *given))
        # Before opset 9, a Scan also went over a batch.
        if node.op_type == "Scan" and self.model.opsets[""] >= 9:
            return (
                yield from self._scan(graphs["body"], scope, self.model.attributes(node), given)
            )
        return None

    def _trip(self, body: GraphProto, scope: Scope, arguments: Sequence[Any]) -> Steps:
        given = dict(zip((port.name for port in body.input), arguments, strict=False))
        return (yield from self._graph(body, scope, given))

    def _loop(
        self,
        name: str,
        body: GraphProto,
        scope: Scope,
        limit: Any = None,
        going: Any = None,
        *initial: Any,
    ) -> Generator[Step, None, list[Any] | None]:
        most = self.overruled.get(name, math.inf if limit is None else _scalar(limit))
        conditions = [going := going or Value(np.array(True), is_live=False)]
        carried, trips = list(initial), list[list[Any]]()
        while going and len(trips) < most and (name in self.overruled or _scalar(going)):
            self.within = (*self.within[:-1], (name, len(trips)))
            number = Value(np.array(len(trips), np.int64), is_live=False)
            going, *outputs = yield from self._trip(body, scope, [number, going, *carried])
            carried = outputs[: len(carried)]
            trips.append(outputs[len(carried) :])
            conditions.append(going)
        if not going:
            return []
        by = [limit] if len(trips) >= most else conditions
        self.decisions[name] = Decision("Loop", len(trips), by)
        return [*carried, *map(_stacked, zip(*trips, strict=True))] if trips else None

    def _scan(
        self, body: GraphProto, scope: Scope, attributes: dict[str, Any], given: list[Any]
    ) -> Generator[Step, None, list[Any] | None]:
        def ways(side: str) -> Iterator[tuple[int, int]]:
            """The axis and the step of each scan input, or of each scan output."""
            axes, back = (
                attributes.get(f"scan_{side}_{w}", repeat(0)) for w in ("axes", "directions")
            )
            return zip(axes, (-1 if is_back else 1 for is_back in back), strict=False)

        def slices(value: Value, way: tuple[int, int]) -> Iterator[Value]:
            for at in range(value.data.shape[way[0]])[:: way[1]]:
                yield Value.of(partial(lambda at, x: np.asarray(x.take(at, way[0])), at), value)

        count = attributes["num_scan_inputs"]
        carried, trips = given[:-count], []
        for parts in zip(*map(slices, given[-count:], ways("input")), strict=False):
            outputs = yield from self._trip(body, scope, [*carried, *parts])
            carried = outputs[: len(carried)]
            trips.append(outputs[len(carried) :])
        columns = zip(zip(*trips, strict=True), ways("output"), strict=False)
        stacked = [_stacked(values[::step], axis) for values, (axis, step) in columns]
        return [*carried, *stacked] if trips else None


def _scalar(value: Any) -> Any:
    """The one value of a condition or a trip count."""
    if np.size(value.data) != 1:
        named = "".join(f" from {name}" for name in value.makers[:1])
        raise InputError(f"an If or a Loop needs one value{named}, not {np.size(value.data)}")
    return value.data.item()


def _stacked(values: Sequence[Any], axis: int = 0) -> Value | None:
    return None if None in values else Value.of(lambda *arrays: np.stack(arrays, axis), *values)
