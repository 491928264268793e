"""Running an ONNX graph in pieces, so that the values around some of its nodes can be seen.

A watched node runs as a model of its own, and so on exactly the values that are seen: within one
model, onnxruntime may pass float16 values on without rounding them. An If, a Loop or a Scan that
holds a watched node is run from here. The nodes between these run together.
"""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, SparseTensorProto, TensorProto, helper

from roicheck.core.dtypes import Arrays
from roicheck.errors import InputError
from roicheck.runtime.frameworks.providers import ort

STANDARD = ("", "ai.onnx")  # two names of one domain
_IR_VERSION = 10
# Opset 22 only let our operators take bfloat16, and onnxruntime lacks kernels of that version.
_BFLOAT16_OPSET = 22

Scope = dict[str, Any]  # by name, a value in onnxruntime or an initializer


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in _subgraphs(node):
            yield from nested(graph.node)


def _subgraphs(node: NodeProto) -> list[GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _reads(nodes: Iterable[NodeProto]) -> set[str]:
    """The names that the nodes or their subgraphs read."""
    every = list(nested(nodes))
    returned = (port.name for node in every for graph in _subgraphs(node) for port in graph.output)
    return {*(name for node in every for name in node.input), *returned} - {""}


def _in_order(nodes: Sequence[NodeProto]) -> Iterator[NodeProto]:
    """Sort nodes topologically, since an edited model may have them out of order."""
    unmade = {name for node in nodes for name in node.output}
    while nodes:
        waiting = []
        for node in nodes:
            if unmade & _reads([node]) - set(node.output):
                waiting.append(node)
            else:
                unmade -= set(node.output)
                yield node
        if len(waiting) == len(nodes):
            raise InputError("the model's nodes form a cycle")
        nodes = waiting


def resolve_external_data(graph: GraphProto, folder: Path) -> Path:
    """Resolve links to a model's weights, which onnxruntime refuses. Return the weights' folder."""
    nodes = list(nested(graph.node))
    graphs = [graph, *(subgraph for node in nodes for subgraph in _subgraphs(node))]
    tensors = [t for g in graphs for t in g.initializer] + [a.t for n in nodes for a in n.attribute]
    entries = [entry for t in tensors for entry in t.external_data if entry.key == "location"]
    for entry in entries:
        if os.path.isabs(entry.value) or ".." in Path(entry.value).parts:
            raise InputError(f"the model's weights in {entry.value} lie outside its folder")
    paths = [(folder / entry.value).resolve() for entry in entries]
    common = Path(os.path.commonpath([path.parent for path in paths] or [folder.resolve()]))
    for entry, path in zip(entries, paths, strict=True):
        entry.value = str(path.relative_to(common))
    return common


@dataclass(frozen=True)
class Runner:
    path: Path
    opsets: dict[str, int]  # by domain
    weights: Path  # the folder of external data
    watches: Callable[[NodeProto], bool]
    see: Callable[[NodeProto, Arrays], None]  # a watched node, with its inputs and outputs
    miss: Callable[[NodeProto, NodeProto], None]  # a watched node, and the node that hides it

    def run(self, graph: GraphProto, feeds: Arrays) -> None:
        """Run a model's graph as far as its last watched node."""
        self._graph(graph, {}, {name: _value(array) for name, array in feeds.items()}, [])

    def _holds_watched(self, node: NodeProto) -> bool:
        return any(map(self.watches, nested([node])))

    def _graph(
        self, graph: GraphProto, outer: Scope, given: Scope, outputs: list[str]
    ) -> list[Any]:
        scope = outer | {tensor.name: tensor for tensor in graph.initializer}
        scope |= {tensor.values.name: tensor for tensor in graph.sparse_initializer} | given
        pieces: list[list[NodeProto]] = []
        for is_watched, group in groupby(_in_order(graph.node), self._holds_watched):
            nodes = list(group)
            pieces += [[node] for node in nodes] if is_watched else [nodes]
        reads = list(map(_reads, pieces))
        for at, nodes in enumerate(pieces):
            if self._holds_watched(nodes[0]):
                results = self._node(nodes[0], scope)
                scope |= dict(zip(nodes[0].output, results, strict=False))
                continue
            needed = set(outputs).union(*reads[at + 1 :])
            names = [name for node in nodes for name in node.output if name in needed]
            scope |= dict(zip(names, self._compute(nodes, scope, names), strict=True))
        return self._compute([], scope, outputs)

    def _subgraph(
        self, graph: GraphProto, outer: Scope, arguments: Sequence[Any] = ()
    ) -> list[Any]:
        given = dict(zip((port.name for port in graph.input), arguments, strict=False))
        return self._graph(graph, outer, given, [port.name for port in graph.output])

    def _node(self, node: NodeProto, scope: Scope) -> list[Any]:
        """The outputs of a node that is watched, or that holds one."""
        read, made = ([name for name in names if name] for names in (node.input, node.output))
        inputs = dict(zip(read, self._compute([], scope, read), strict=True))
        graphs = {attribute.name: attribute.g for attribute in node.attribute}
        if self.watches(node):
            opset = self.opsets[""]
            if onnx.defs.get_schema(node.op_type, opset).since_version == _BFLOAT16_OPSET:
                opset = _BFLOAT16_OPSET - 1
            outputs = self._compute([node], inputs, made, {"": opset})
            values = inputs | dict(zip(made, outputs, strict=True))
            self.see(node, {name: value.numpy().copy() for name, value in values.items()})
            return outputs
        if node.op_type == "If":
            is_true = inputs[node.input[0]].numpy().item()
            return self._subgraph(graphs["then_branch" if is_true else "else_branch"], scope)
        # Before opset 9, a Scan also went over a batch.
        if node.op_type == "Loop" or (node.op_type == "Scan" and self.opsets[""] >= 9):
            trips = self._loop if node.op_type == "Loop" else self._scan
            return trips(node, graphs["body"], scope, inputs) or self._compute([node], scope, made)
        for hidden in filter(self.watches, nested([node])):
            self.miss(hidden, node)
        return self._compute([node], scope, made)

    def _loop(self, node: NodeProto, body: GraphProto, scope: Scope, inputs: Scope) -> list[Any]:
        """The outputs of a Loop, or none if it makes no trip."""
        limit, condition, *carried = map(inputs.get, node.input)
        most = math.inf if limit is None else limit.numpy().item()
        going = _value(np.array(True)) if condition is None else condition
        trips: list[list[Any]] = []  # what each adds to the scan outputs
        while len(trips) < most and going.numpy().item():
            number = _value(np.array(len(trips), np.int64))
            going, *outputs = self._subgraph(body, scope, [number, going, *carried])
            carried, scanned = outputs[: len(carried)], outputs[len(carried) :]
            trips.append([value.numpy().copy() for value in scanned])
        stacked = [_value(np.stack(arrays)) for arrays in zip(*trips, strict=True)]
        return [*carried, *stacked] if trips else []

    def _scan(self, node: NodeProto, body: GraphProto, scope: Scope, inputs: Scope) -> list[Any]:
        """The outputs of a Scan, or none if it makes no trip."""
        given = {a.name: helper.get_attribute_value(a) for a in node.attribute}

        def ways(side: str) -> Iterator[tuple[int, int]]:
            """The axis and the step of each scan input, or of each scan output."""
            axes, back = (given.get(f"scan_{side}_{w}", repeat(0)) for w in ("axes", "directions"))
            return zip(axes, (-1 if is_back else 1 for is_back in back), strict=False)

        values, count = [inputs[name] for name in node.input], given["num_scan_inputs"]
        carried, trips = values[:-count], []
        pairs = zip(values[-count:], ways("input"), strict=False)
        scanned = [np.moveaxis(value.numpy(), axis, 0)[::step] for value, (axis, step) in pairs]
        for slices in zip(*scanned, strict=False):
            outputs = self._subgraph(body, scope, [*carried, *map(_value, slices)])
            carried, added = outputs[: len(carried)], outputs[len(carried) :]
            trips.append([value.numpy().copy() for value in added])
        columns = zip(zip(*trips, strict=True), ways("output"), strict=False)
        stacked = [_value(np.stack(arrays[::step], axis)) for arrays, (axis, step) in columns]
        return [*carried, *stacked] if trips else []

    def _compute(
        self,
        nodes: Sequence[NodeProto],
        scope: Scope,
        names: list[str],
        opsets: dict[str, int] | None = None,
    ) -> list[Any]:
        """The values of some names, from a model of these nodes alone."""
        feeds = {name: scope[name] for name in sorted({*_reads(nodes), *names} & scope.keys())}
        dense, sparse = (
            [feeds.pop(name) for name, value in list(feeds.items()) if isinstance(value, cls)]
            for cls in (TensorProto, SparseTensorProto)
        )
        if not (wanted := [name for name in dict.fromkeys(names) if name not in feeds]):
            return [feeds[name] for name in names]
        graph = helper.make_graph(
            nodes,
            "piece",
            [helper.make_value_info(name, _type(v)) for name, v in feeds.items()],
            [onnx.ValueInfoProto(name=name) for name in wanted],
            dense,
            sparse_initializer=sparse,
        )
        imports = [helper.make_opsetid(*pair) for pair in (opsets or self.opsets).items()]
        model = helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)
        try:
            session = ort.InferenceSession(
                model.SerializeToString(), self._options(), ["CPUExecutionProvider"]
            )
            computed = session.run_with_ort_values(wanted, feeds)
            values = feeds | dict(zip(wanted, computed, strict=True))
        except Exception as error:  # its errors share no other base
            raise InputError(f"onnxruntime cannot run {self.path}:", str(error)) from None
        return [values[name] for name in names]

    def _options(self) -> Any:
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4  # what it would log is in the error too
        options.enable_cpu_mem_arena = False  # or each value would keep its piece's memory alive
        folder = "session.model_external_initializers_file_folder_path"
        options.add_session_config_entry(folder, str(self.weights))
        return options


def _value(array: np.ndarray) -> Any:
    return ort.OrtValue.ortvalue_from_numpy(np.array(array, order="C"))


def _type(value: Any) -> onnx.TypeProto:
    """A value's type, with its rank: onnxruntime's kernels leave that for the model to check."""
    element = re.findall(r"\w+", value.data_type())[-1]  # as in seq(tensor(int64))
    shape = [None] * len(value.shape()) if value.is_tensor() else None
    tensor = helper.make_tensor_type_proto(TensorProto.DataType.Value(element.upper()), shape)
    return tensor if value.is_tensor() else helper.make_sequence_type_proto(tensor)
