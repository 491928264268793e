"""Running an ONNX model so that the calls of its nodes reach a trace buffer."""

from collections.abc import Sequence
from pathlib import Path

import onnx
from onnx import helper, inliner

from roicheck.commands.capture import onnx_graph
from roicheck.commands.capture.hook.trace_buffer import TraceBuffer
from roicheck.commands.capture.onnx_nodes import ONNX_NODES
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.limits import Limits
from roicheck.core.validation import require_numbers, whole_numbers
from roicheck.errors import InputError
from roicheck.fixtures import naming
from roicheck.runtime.frameworks.providers import ort


def run(path: Path, specs: Sequence[str], trace: TraceBuffer, limits: Limits) -> None:
    """Run a model once on the CPU, on the inputs that `specs` name as `generate --inputs` does."""
    model = _load(path)
    feeds = _feeds(model.graph, specs, limits)
    for node in onnx_graph.nested(model.graph.node):
        if node.op_type in ONNX_NODES and not _is_known(node):
            trace.leave(node.op_type, f"it is of the domain {node.domain}")
    opsets = {
        "" if opset.domain in onnx_graph.STANDARD else opset.domain: opset.version
        for opset in model.opset_import
    }
    if "" not in opsets:
        raise InputError(f"{path} does not say which opset it uses")
    onnx_graph.Runner(
        path,
        opsets,
        onnx_graph.resolve_external_data(model.graph, path.parent),
        watches=_is_known,
        see=lambda node, values: _offer(node, opsets[""], values, trace),
        miss=lambda node, outer: trace.leave(node.op_type, f"it is inside a {outer.op_type}"),
    ).run(model.graph, feeds)


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, "protobuf", load_external_data=False)
        if not model.graph.node:
            raise ValueError("it has no nodes")
        return inliner.inline_local_functions(model) if model.functions else model
    except Exception as error:  # protobuf's errors and ONNX's share no other base
        raise InputError(f"{path} cannot be read as an ONNX model: {error}") from None


def _is_known(node: onnx.NodeProto) -> bool:
    return node.domain in onnx_graph.STANDARD and node.op_type in ONNX_NODES


def _feeds(graph: onnx.GraphProto, specs: Sequence[str], limits: Limits) -> Arrays:
    ports = {port.name: port for port in graph.input}
    optional = {tensor.name for tensor in graph.initializer}
    needed = [name for name in ports if name not in optional]
    if needed and not specs:
        listed = " ".join(f"{name}=FILE" for name in needed)
        raise InputError(f"give the model's inputs after it: an .npz file, or {listed}")
    # ONNX's test data numbers the inputs, where its tensors have no names.
    numbered = {f"input_{at}": name for at, name in enumerate(needed) if f"input_{at}" not in ports}
    matches = naming.match(specs, ports, limits, numbered)
    if len(needed) == len(matches.unused) == 1 and not matches.found:
        matches.found[needed[0]] = matches.unused.pop()
    matches.require(needed)
    return {name: _typed(ports[name], stored.array()) for name, stored in matches.found.items()}


def _typed(port: onnx.ValueInfoProto, array: Array) -> Array:
    """Cast an array to its port's dtype, since NumPy defaults to float64 and int64."""
    if not port.type.HasField("tensor_type"):
        raise InputError(f"the input {port.name} is not a tensor, so no file can give it")
    require_numbers(port.name, array.dtype)
    if port.type.tensor_type.HasField("shape"):
        sizes = [d.dim_value if d.dim_value > 0 else None for d in port.type.tensor_type.shape.dim]
        fits = (size in (None, own) for size, own in zip(sizes, array.shape, strict=False))
        if len(sizes) != array.ndim or not all(fits):
            wanted = ", ".join(str(size or "any") for size in sizes)
            raise InputError(f"{port.name} has shape {array.shape}; the model takes ({wanted})")
    dtype = helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type)
    return whole_numbers(port.name, array, dtype) if dtype.kind in "iub" else array.astype(dtype)


def _offer(node: onnx.NodeProto, opset: int, values: Arrays, trace: TraceBuffer) -> None:
    schema = onnx.defs.get_schema(node.op_type, opset)
    ports = zip(schema.inputs, node.input, strict=False)
    arrays = {port.name: values[name] for port, name in ports if name}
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
    kept, is_new = trace.offer(call)
    if kept and is_new:
        trace.save(kept, arrays)
