"""Reading an ONNX model and its inputs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import GraphProto, NodeProto, TensorProto, helper, inliner, numpy_helper

from roicheck.core.dtypes import Array, Arrays
from roicheck.core.limits import Limits
from roicheck.core.validation import require_numbers, whole_numbers
from roicheck.errors import InputError
from roicheck.fixtures import naming

_IR_VERSION = 10
_NEWEST_IN_ONNXRUNTIME = {22: 21}  # opset 22 only added bfloat16, and often lacks kernels


@dataclass(frozen=True)
class Model:
    """A model without local functions, whose nodes are in order."""

    path: Path
    proto: onnx.ModelProto
    opsets: dict[str, int]  # by domain
    weights: Path  # the folder of external data

    @staticmethod
    def load(path: Path) -> "Model":
        try:
            proto = onnx.load(path, "protobuf", load_external_data=False)
            if not proto.graph.node:
                raise ValueError("it has no nodes")
            proto = inliner.inline_local_functions(proto) if proto.functions else proto
        except Exception as error:  # protobuf's errors and ONNX's share no other base
            raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None
        opsets = {_domain(opset.domain): opset.version for opset in proto.opset_import}
        if "" not in opsets:
            raise InputError(f"{path} does not say which opset it uses")
        _put_in_order(proto.graph)
        for node in nested(proto.graph.node):
            node.domain = _domain(node.domain)
        model = Model(path, proto, opsets, _resolve_external_data(proto.graph, path.parent))
        for node in filter(subgraphs, nested(proto.graph.node)):
            model._require_whole(node)
        return model

    def _require_whole(self, node: NodeProto) -> None:
        """Refuse a damaged If, Loop or Scan. No back end sees those, to refuse them."""
        if schema := self.schema(node):
            required = {name for name, each in schema.attributes.items() if each.required}
            lacks = required - {each.name for each in node.attribute}
            if lacks or len(node.input) < schema.min_input:
                what = min(lacks, default="an input")
                raise InputError(f"{self.path}: the {node.op_type} {node.name} lacks {what}")

    @property
    def inputs(self) -> list[str]:
        """The names of the inputs that have no default."""
        optional = {tensor.name for tensor in self.proto.graph.initializer}
        return [port.name for port in self.proto.graph.input if port.name not in optional]

    def read_inputs(self, specs: Sequence[str]) -> Arrays:
        """Read the inputs that `specs` name, as `generate --inputs` does."""
        ports, needed = {port.name: port for port in self.proto.graph.input}, self.inputs
        if needed and not specs:
            listed = " ".join(f"{name}=FILE" for name in needed)
            raise InputError(f"give the model's inputs after it: an .npz file, or {listed}")
        # ONNX's test data numbers the inputs, where its tensors have no names.
        numbered = {f"input_{at}": n for at, n in enumerate(needed) if f"input_{at}" not in ports}
        matches = naming.match(specs, ports, Limits(), numbered)
        if len(needed) == len(matches.unused) == 1 and not matches.found:
            matches.found[needed[0]] = matches.unused.pop()
        matches.require(needed)
        return self.typed({name: stored.array() for name, stored in matches.found.items()})

    def typed(self, arrays: Arrays) -> Arrays:
        """Cast arrays to their ports' dtypes, since NumPy defaults to float64 and int64."""
        ports = (port for port in self.proto.graph.input if port.name in arrays)
        return {port.name: _typed(port, arrays[port.name]) for port in ports}

    def array(self, tensor: TensorProto | onnx.SparseTensorProto) -> Array:
        if isinstance(tensor, onnx.SparseTensorProto):
            values, at = self.array(tensor.values), self.array(tensor.indices)
            dense = np.zeros(tuple(tensor.dims), values.dtype)
            np.put(dense, at if at.ndim == 1 else np.ravel_multi_index(at.T, dense.shape), values)
            return dense
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor = TensorProto.FromString(tensor.SerializeToString())  # or it would keep the data
        try:
            return numpy_helper.to_array(tensor, str(self.weights))
        except Exception as error:
            raise InputError(f"{self.path}: {tensor.name} cannot be read: {error}") from None

    def schema(self, node: NodeProto) -> Any:
        """The definition of a node's operator, or None if ONNX has none."""
        version = self.opsets.get(node.domain, 0)
        known = onnx.defs.has(node.op_type, version, node.domain)
        return onnx.defs.get_schema(node.op_type, version, node.domain) if known else None

    def attributes(self, node: NodeProto) -> dict[str, Any]:
        """A node's attributes, with the defaults of those that it leaves out."""
        schema = self.schema(node)
        defaults = (each.default_value for each in schema.attributes.values()) if schema else ()
        found = {
            a.name: helper.get_attribute_value(a) for a in (*defaults, *node.attribute) if a.name
        }
        return {
            n: v.decode(errors="replace") if isinstance(v, bytes) else v for n, v in found.items()
        }

    def ports(self, node: NodeProto) -> tuple[list[str], list[str]]:
        """The specification's names for a node's inputs and outputs, such as X, W and Y."""
        schema = self.schema(node)
        inputs = _ports(schema.inputs if schema else (), len(node.input), "input")
        outputs = _ports(schema.outputs if schema else (), len(node.output), "output")
        return inputs, [f"new_{name}" if name in inputs else name for name in outputs]

    def of_nodes(
        self,
        nodes: Sequence[NodeProto],
        inputs: Mapping[str, Any],
        constants: Arrays,
        outputs: Iterable[str],
    ) -> onnx.ModelProto:
        """A model of some nodes alone, with ports that fit `inputs`."""
        graph = helper.make_graph(
            nodes,
            "part",
            [port_for(name, data) for name, data in inputs.items()],
            [onnx.ValueInfoProto(name=name) for name in outputs],
            [numpy_helper.from_array(array, name) for name, array in constants.items()],
        )
        opsets = dict(self.opsets)
        if len(nodes) == 1 and not nodes[0].domain and (schema := self.schema(nodes[0])):
            opsets[""] = _NEWEST_IN_ONNXRUNTIME.get(schema.since_version, opsets[""])
        imports = [helper.make_opsetid(*pair) for pair in opsets.items()]
        return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)


def port_for(name: str, data: Array | list[Array] | None) -> onnx.ValueInfoProto:
    if isinstance(data, np.ndarray):
        element = helper.np_dtype_to_tensor_dtype(data.dtype)
        # An empty axis is one whose size depends on the data, and back ends expect it to be free.
        return helper.make_tensor_value_info(name, element, [size or None for size in data.shape])
    element = helper.np_dtype_to_tensor_dtype(data[0].dtype) if data else TensorProto.FLOAT
    return helper.make_tensor_sequence_value_info(name, element, None)


def nested(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """The nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node).values():
            yield from nested(graph.node)


def subgraphs(node: NodeProto) -> dict[str, GraphProto]:
    return {attribute.name: attribute.g for attribute in node.attribute if attribute.HasField("g")}


def reads(node: NodeProto) -> list[str]:
    """The names that a node reads, or that its subgraphs read from outside."""
    names = list(node.input)
    for graph in subgraphs(node).values():
        own = {name for inner in graph.node for name in inner.output}
        own |= {each.name for each in (*graph.input, *graph.initializer)}
        own |= {each.values.name for each in graph.sparse_initializer}
        used = [*(n for inner in graph.node for n in reads(inner)), *(p.name for p in graph.output)]
        names += [name for name in used if name not in own]
    return [name for name in dict.fromkeys(names) if name]


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _ports(formal: Sequence[Any], count: int, word: str) -> list[str]:
    names = [port.name for port in formal]
    if names and formal[-1].option.name == "Variadic":
        word = names.pop()
    return [*names, *(f"{word}{at}" for at in range(count - len(names)))][:count]


def _put_in_order(graph: GraphProto) -> None:
    """Sort nodes topologically, since an edited model may have them out of order."""
    nodes, ordered = list(graph.node), []
    unmade = {name for node in nodes for name in node.output}
    while nodes:
        waiting = []
        for node in nodes:
            if unmade.intersection(reads(node)):
                waiting.append(node)
            else:
                unmade -= set(node.output)
                ordered.append(node)
        if len(waiting) == len(nodes):
            raise InputError("the model's nodes form a cycle")
        nodes = waiting
    rank = {id(node): at for at, node in enumerate(ordered)}
    graph.node.sort(key=lambda node: rank[id(node)])
    for node in graph.node:
        for inner in subgraphs(node).values():
            _put_in_order(inner)


def _resolve_external_data(graph: GraphProto, folder: Path) -> Path:
    """Resolve links to a model's weights, which onnxruntime refuses. Return the weights' folder."""
    nodes = list(nested(graph.node))
    graphs = [graph, *(inner for node in nodes for inner in subgraphs(node).values())]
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


def _typed(port: onnx.ValueInfoProto, array: Array) -> Array:
    if not port.type.HasField("tensor_type"):
        raise InputError(f"the input {port.name} is not a tensor, so no file can give it")
    if port.type.tensor_type.elem_type not in helper.get_all_tensor_dtypes():
        raise InputError(f"the model does not say what type the input {port.name} has")
    require_numbers(port.name, array.dtype)
    if port.type.tensor_type.HasField("shape"):
        sizes = [d.dim_value if d.dim_value > 0 else None for d in port.type.tensor_type.shape.dim]
        fits = (size in (None, own) for size, own in zip(sizes, array.shape, strict=False))
        if len(sizes) != array.ndim or not all(fits):
            wanted = ", ".join(str(size or "any") for size in sizes)
            raise InputError(f"{port.name} has shape {array.shape}; the model takes ({wanted})")
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    if dtype.kind in "iub":
        return whole_numbers(port.name, array, dtype)
    return array.astype(dtype, order="C")
