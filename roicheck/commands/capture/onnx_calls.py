"""Running an ONNX model so that the calls of our operators reach a trace buffer."""

from collections.abc import Sequence
from pathlib import Path

from roicheck.commands.recording.hook.trace_buffer import TraceBuffer
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model, nested
from roicheck.commands.recording.onnx_nodes import ONNX_NODES, is_known
from roicheck.commands.recording.onnx_steps import Step, Value, stand_in
from roicheck.errors import FallsBack, InputError


def run(path: Path, specs: Sequence[str], trace: TraceBuffer) -> None:
    """Run a model on the CPU as far as its last known node, on the inputs that `specs` name."""
    model = Model.load(path)
    inputs = {name: Value(array) for name, array in model.read_inputs(specs).items()}
    nodes = model.proto.graph.node
    for node in nested(nodes):
        if node.op_type in ONNX_NODES and not is_known(node):
            trace.leave(node.op_type, f"it is of the domain {node.domain}")
    while nodes and not any(map(is_known, nested(nodes[-1:]))):
        del nodes[-1]
    runner = Runner(model, stand_in())
    for step in runner.steps(inputs):
        if isinstance(step.omission, FallsBack):
            raise InputError(f"{path}, node {step.name}:", str(step.omission))
        if is_known(step.node):
            _offer(model, step, f"onnxruntime {runner.back_end.version}", trace)
        elif step.compiled and step.node.op_type != "Loop":
            for hidden in filter(is_known, nested([step.node])):
                trace.leave(hidden.op_type, f"it is inside a {step.node.op_type}")


def _offer(model: Model, step: Step, runtime: str, trace: TraceBuffer) -> None:
    node, values = step.node, step.arrays
    ports = zip(model.ports(node)[0], node.input, strict=True)
    arrays = {port: values[name] for port, name in ports if name} | {"out": values[node.output[0]]}
    # Thresholds are inputs here, but they tell calls apart as attributes do.
    scalars = [array.item() for array in arrays.values() if array.shape in ((), (1,))]
    call = {
        "op": node.op_type,
        "node": node.name,
        "attributes": model.attributes(node) | {"scalars": scalars},
        "types": {name: array.dtype.name for name, array in arrays.items()},
        "shapes": {name: list(array.shape) for name, array in arrays.items()},
        "trains": False,
        "bytes": sum(array.nbytes for array in arrays.values()),
        "source": f"{node.name or node.op_type} in {runtime}, cpu",
    }
    kept, is_new = trace.offer(call)
    if kept and is_new:
        trace.save(kept, arrays)
