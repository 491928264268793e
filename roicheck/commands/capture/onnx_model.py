"""Running an ONNX model so that the calls of its nodes reach a spool."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, inliner

from roicheck.commands.capture.hook.spool import Spool
from roicheck.commands.capture.onnx_nodes import ONNX_NODES
from roicheck.core.dtypes import Array
from roicheck.core.model import Arrays
from roicheck.core.validation import require_numbers, whole_numbers
from roicheck.errors import InputError
from roicheck.fixtures import naming
from roicheck.fixtures.limits import Limits
from roicheck.impls.frameworks.providers import ort

_STANDARD = ("", "ai.onnx")  # two names of one domain


def run(path: Path, specs: Sequence[str], spool: Spool, limits: Limits) -> None:
    """Run it once on the CPU, on the inputs that `specs` name as `generate --inputs` does."""
    model = _load(path)
    feeds = _feeds(model.graph, specs, limits)
    nodes = [node for node in model.graph.node if _is_known(node)]
    for node in _nested(model.graph.node):
        if _is_known(node):
            spool.leave(node.op_type, "it is inside an If, a Loop or a Scan")
    for node in (*model.graph.node, *_nested(model.graph.node)):
        if node.domain not in _STANDARD and node.op_type in ONNX_NODES:
            spool.leave(node.op_type, f"it is of the domain {node.domain}")
    if not nodes:
        return
    wanted = [name for node in nodes for name in (*node.input, *node.output) if name]
    values = feeds | _computed(model, path, feeds, [n for n in wanted if n not in feeds])
    version = max(opset.version for opset in model.opset_import if opset.domain in _STANDARD)
    for node in nodes:
        _offer(node, onnx.defs.get_schema(node.op_type, version), values, spool)


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no nodes")
        return inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf's errors and ONNX's share no other base
        raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None


def _is_known(node: onnx.NodeProto) -> bool:
    return node.domain in _STANDARD and node.op_type in ONNX_NODES


def _nested(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """The nodes of their subgraphs, whose values a model cannot give out."""
    for attribute in (attribute for node in nodes for attribute in node.attribute):
        for graph in (attribute.g, *attribute.graphs):
            yield from (*graph.node, *_nested(graph.node))


def _feeds(graph: onnx.GraphProto, specs: Sequence[str], limits: Limits) -> Arrays:
    ports = {port.name: port for port in graph.input}
    optional = {tensor.name for tensor in graph.initializer}
    needed = [name for name in ports if name not in optional]
    if needed and not specs:
        listed = " ".join(f"{name}=FILE" for name in needed)
        raise InputError(f"give the model's inputs after it: an .npz file, or {listed}")
    matches = naming.match(specs, ports, limits)
    if len(needed) == len(matches.unused) == 1 and not matches.found:
        matches.found[needed[0]] = matches.unused.pop()
    matches.require(needed)
    return {name: _typed(ports[name], stored.array()) for name, stored in matches.found.items()}


def _typed(port: onnx.ValueInfoProto, array: Array) -> Array:
    """In the port's type, since NumPy makes float64 and int64 unasked."""
    if not port.type.HasField("tensor_type"):
        raise InputError(f"the input {port.name} is not a tensor, so no file can give it")
    require_numbers(port.name, array.dtype)
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    return whole_numbers(port.name, array, dtype) if dtype.kind in "iub" else array.astype(dtype)


def _computed(model: onnx.ModelProto, path: Path, feeds: Arrays, names: list[str]) -> Arrays:
    """Values inside the model, which become outputs of it."""
    names, own = list(dict.fromkeys(names)), {port.name for port in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names if name not in own)
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 4  # what it would log is in the error too
    folder = str(path.absolute().parent)
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    try:
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return dict(zip(names, session.run(names, feeds), strict=True))
    except Exception as error:  # its errors share no other base
        raise InputError(f"onnxruntime cannot run {path}:", str(error)) from None


def _offer(node: onnx.NodeProto, schema: Any, values: Arrays, spool: Spool) -> None:
    ports = zip(schema.inputs, node.input, strict=False)
    arrays = {port.name: np.asarray(values[name]) for port, name in ports if name}
    arrays["out"] = values[node.output[0]]
    defaults = (each.default_value for each in schema.attributes.values())
    given = {a.name: helper.get_attribute_value(a) for a in (*defaults, *node.attribute) if a.name}
    attributes = {name: v.decode() if isinstance(v, bytes) else v for name, v in given.items()}
    # Thresholds are inputs here, but they tell calls apart as attributes do.
    attributes["scalars"] = [array.item() for array in arrays.values() if array.shape in ((), (1,))]
    call = {
        "op": node.op_type,
        "attributes": attributes,
        "types": {name: array.dtype.name for name, array in arrays.items()},
        "shapes": {name: list(array.shape) for name, array in arrays.items()},
        "trains": False,
        "bytes": sum(array.nbytes for array in arrays.values()),
        "source": f"{node.name or node.op_type} in onnxruntime {ort.__version__}, cpu",
    }
    kept, is_new = spool.offer(call)
    if kept and is_new:
        spool.save(kept, arrays)
