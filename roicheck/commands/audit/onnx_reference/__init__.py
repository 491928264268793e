"""What each ONNX node should compute, as a NumPy function that the estimator can run with noise.

ONNX's own evaluator defines most operators. The table here replaces it where it is too slow for a
real model, rounds to float32 or departs from the specification, and adds onnxruntime's operators.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from inspect import signature
from math import inf
from typing import Any

import numpy as np
from onnx import NodeProto, helper
from onnx.reference import ReferenceEvaluator

from roicheck.commands.audit.node import Definition, case_of, is_plain, subscripted
from roicheck.commands.audit.onnx_reference import formulas, quantised, resize, windows
from roicheck.commands.audit.onnx_reference.alternatives import alternatives
from roicheck.commands.recording import onnx_nodes
from roicheck.commands.recording.onnx_model import Model, subgraphs
from roicheck.commands.recording.onnx_steps import RANDOM, Step
from roicheck.core import dtypes, trees
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.limits import Limits
from roicheck.core.model import Case
from roicheck.errors import FallsBack, InputError, Skip

Formula = Callable[..., Any]


def _cast(x: Array, *_: Any, dtype: np.dtype, **given: Any) -> Array:
    if dtypes.is_real(dtype) or not dtypes.is_extension(dtype):
        return x.astype(dtype)
    if "float" not in dtype.name:
        return np.asarray(x).astype(dtype).astype(np.int8)
    return quantised.quantize(x, np.ones(()), dtype=dtype, saturate=given.get("saturate", 1))


def _resize(*inputs: Any, opset: int, **given: Any) -> Array:
    return (resize.upsample if opset < 11 else resize.resize)(*inputs, **given)


# A formula takes the inputs by position and the attributes by name. It may also ask for `opset`,
# for `count`, the number of outputs, and for `dtype`, that of the first.
_STANDARD: dict[str, Formula] = {
    "AveragePool": windows.average_pool,
    "BatchNormalization": formulas.batch_norm,
    **dict.fromkeys(("Cast", "CastLike"), _cast),
    "Conv": windows.conv,
    "ConvInteger": quantised.conv_integer,
    "ConvTranspose": windows.conv_transpose,
    "DequantizeLinear": quantised.dequantize,
    "DynamicQuantizeLinear": quantised.dynamic_quantize,
    "Erf": formulas.erf,
    "GatherElements": formulas.gather_elements,
    "Gelu": formulas.gelu,
    "Gemm": formulas.gemm,
    "GlobalAveragePool": formulas.over_the_map("mean"),
    "GlobalMaxPool": formulas.over_the_map("max"),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), formulas.group_norm),
    "LayerNormalization": formulas.layer_norm,
    "LpNormalization": formulas.lp_normalization,
    "LpPool": windows.lp_pool,
    "LRN": formulas.lrn,
    "MatMul": lambda a, b: a @ b,
    "MatMulInteger": quantised.matmul_integer,
    "MaxPool": windows.max_pool,
    "Pad": formulas.pad,
    "QLinearConv": quantised.conv,
    "QLinearMatMul": quantised.matmul,
    "QuantizeLinear": quantised.quantize,
    "Resize": _resize,
    **dict.fromkeys(("RMSNormalization", "SimplifiedLayerNormalization"), formulas.rms_norm),
    **dict.fromkeys(("Scatter", "ScatterElements"), formulas.scatter_elements),
    "ScatterND": formulas.scatter_nd,
    "Sigmoid": formulas.sigmoid,
    "Softplus": formulas.softplus,
    "Upsample": resize.upsample,
    **{kind: partial(formulas.softmax, kind=kind) for kind in ("Softmax", "LogSoftmax", "Hardmax")},
    **{kind: partial(formulas.recurrent, kind=kind) for kind in ("RNN", "GRU", "LSTM")},
}
_MICROSOFT: dict[str, Formula] = {
    "BiasGelu": lambda x, bias: formulas.gelu(x + bias),
    "DequantizeLinear": quantised.dequantize,
    "FastGelu": lambda x, bias=0: formulas.gelu(x + bias, "tanh"),
    "Gelu": formulas.gelu,
    "QGemm": quantised.gemm,
    "QLinearAdd": quantised.around(np.add, 2),
    "QLinearAveragePool": quantised.around(windows.average_pool),
    "QLinearConcat": quantised.concat,
    "QLinearGlobalAveragePool": quantised.around(formulas.over_the_map("mean")),
    "QLinearLeakyRelu": quantised.around(lambda x, alpha=0.01: np.where(x < 0, x * alpha, x)),
    "QLinearMul": quantised.around(np.multiply, 2),
    "QLinearSigmoid": quantised.around(formulas.sigmoid),
    "QuantizeLinear": quantised.quantize,
    "QuickGelu": lambda x, alpha=1.702: x * formulas.sigmoid(alpha * x),
}
_FORMULAS = {"": _STANDARD, "com.microsoft": _MICROSOFT}
_SUMS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_UNLIMITED = Limits(inf, inf)


def node_case(model: Model, node: NodeProto, values: Mapping[str, Any]) -> Case:
    """The case of a node, given its inputs and outputs by their tensors' names. May raise Skip."""
    ports, output_ports = model.ports(node)
    inputs = {port: values[name] for port, name in zip(ports, node.input, strict=True) if name}
    outputs = {port: values[n] for port, n in zip(output_ports, node.output, strict=True) if n}
    if onnx_nodes.is_known(node):
        # Our own operators have proven bounds and known faults, but take fewer kinds of input.
        with suppress(InputError, Skip, IndexError):
            theirs = model.attributes(node) | inputs | {"out": values[node.output[0]]}
            translation = onnx_nodes.ONNX_NODES[node.op_type]
            return translation.case(node.name, theirs, onnx_nodes.CONVENTIONS, _UNLIMITED)
    if node.op_type == "TopK":
        outputs = _in_order(inputs["X"], outputs, **model.attributes(node))
    definition = _definition(model, node, inputs, outputs)
    return case_of(node.op_type, definition, flat(inputs), flat(outputs))


def chain_case(model: Model, nodes: list[NodeProto], inputs: Arrays, output: Array) -> Case:
    """The case of some nodes that ran as one, the last of which requantises."""

    def bound(node: NodeProto) -> Callable[..., None]:
        ports, (output_port,) = model.ports(node)
        names = {port: name for port, name in zip(ports, node.input, strict=True) if name}
        own = _definition(model, node, dict.fromkeys(names), {output_port: output})

        def run(values: dict[str, Any], **attributes: Any) -> None:
            given = {port: values[name] for port, name in names.items()}
            values[node.output[0]] = own.function(**given, **own.attributes, **attributes)[
                output_port
            ]

        return run

    *earlier, requantise = map(bound, nodes)

    def function(slip: str = "", **values: Any) -> dict[str, Any]:
        for run in earlier:
            run(values)
        requantise(values, slip=slip)
        return {"out": values[nodes[-1].output[0]]}

    definition = Definition(function, "numpy", {}, {}, sums=True, faults=quantised.FAULTS)
    return case_of(nodes[-1].op_type, definition, flat(inputs), {"out": output})


def is_random(step: Step) -> bool:
    node = step.node
    mode = step.inputs.get(node.input[2]) if node.op_type == "Dropout" and node.input[2:] else None
    return node.op_type in RANDOM or bool(mode and mode.data)


def variable_attributes(model: Model, node: NodeProto) -> dict[str, Any]:
    """The attributes that diagnosis may vary, with tuples for lists."""
    given = model.attributes(node)
    found = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given.items()
    }
    return {name: value for name, value in found.items() if is_plain(value)}


def with_attributes(node: NodeProto, changed: Mapping[str, Any]) -> NodeProto:
    twin = NodeProto(input=node.input, output=node.output, name=node.name)
    twin.op_type, twin.domain = node.op_type, node.domain
    twin.attribute.extend(each for each in node.attribute if each.name not in changed)
    twin.attribute.extend(helper.make_attribute(*pair) for pair in changed.items())
    return twin


def _definition(
    model: Model, node: NodeProto, inputs: dict[str, Any], outputs: dict[str, Any]
) -> Definition:
    ports, output_ports = model.ports(node)
    variable = variable_attributes(model, node)
    if formula := _FORMULAS.get(node.domain, {}).get(node.op_type):
        first = next(iter(outputs.values()))
        context = {"opset": model.opsets[""], "count": len(node.output), "dtype": first.dtype}
        parameters = signature(formula).parameters
        asked = {name: value for name, value in context.items() if name in parameters}
        formula = partial(formula, **model.attributes(node) | asked)
    elif model.schema(node) and not subgraphs(node):
        formula = partial(_evaluated, model, node, variable)
    else:
        domain = f" of the domain {node.domain}" * bool(node.domain)
        raise FallsBack(f"there is no reference for this operator{domain}")

    def function(**given: Any) -> dict[str, Any]:
        given.pop("_", None)
        named = trees.mapped(lambda path, _: given.pop(subscripted(path)), inputs)
        returned = formula(*map(named.get, ports), **given)
        found = returned if isinstance(returned, list) else [returned]
        leaves = trees.leaves(dict(zip(output_ports, found, strict=False)))
        # NumPy gives a scalar for a 0-d array.
        return {subscripted(path): np.asanyarray(leaf) for path, leaf in leaves}

    first = next(iter(inputs.values()), None)
    others = alternatives(node.op_type, variable, getattr(first, "ndim", 0))
    definition = Definition(function, "numpy", variable, others, node.op_type in _SUMS)
    requantises = node.op_type in (*quantised.OUTPUT_SCALES, "DynamicQuantizeLinear")
    return replace(definition, faults=quantised.FAULTS) if requantises else definition


def _evaluated(
    model: Model, node: NodeProto, own: Mapping[str, Any], /, *inputs: Any, **attributes: Any
) -> list[Any]:
    node = with_attributes(node, {n: value for n, value in attributes.items() if value != own[n]})
    # Two ports may read one tensor, and a hypothesis may alter only one of them.
    node.input[:] = [name and f"{name}:{at}" for at, name in enumerate(node.input)]
    feeds = {name: data for name, data in zip(node.input, inputs, strict=True) if name}
    part = model.of_nodes([node], feeds, {}, filter(None, node.output))
    part.opset_import[list(model.opsets).index("")].version = model.opsets[""]
    found = iter(ReferenceEvaluator(part).run(None, feeds))
    return [name and next(found) for name in node.output]


def _in_order(
    x: Array, outputs: Arrays, axis: int, largest: int = 1, sorted: int = 1, **_: Any
) -> Arrays:
    """Put a TopK's outputs in the reference's order, where it may choose: unsorted, or at ties."""
    (first, values), (second, indices) = outputs.items()
    sign = -1.0 if largest else 1.0
    with suppress(IndexError, ValueError):  # the verdict will say what is wrong with them
        if not sorted:
            order = np.argsort(sign * values, axis)
            values, indices = (np.take_along_axis(y, order, axis) for y in (values, indices))
        own = np.argsort(sign * x, axis, "stable").take(range(indices.shape[axis]), axis)
        right, picked = (np.take_along_axis(x, at, axis) for at in (own, indices))
        if (
            np.array_equal(right, picked)
            and np.diff(np.sort(indices % x.shape[axis], axis), axis=axis).all()
        ):
            indices = own
    return {first: values, second: indices}


def flat(tree: dict[str, Any]) -> Arrays:
    """The arrays by name, with each sequence spread out, and integers under 8 bits widened."""
    found = {}
    for path, array in trees.leaves(tree):
        if not isinstance(array, np.ndarray):
            raise FallsBack("there is no reference for maps and optional values")
        is_narrow = dtypes.is_extension(array.dtype) and "int" in array.dtype.name
        found[subscripted(path)] = array.astype(np.int8) if is_narrow else array
    return found
