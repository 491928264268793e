"""Validating arrays and attributes, and making them a case in normal form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from roicheck.core import dtypes
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array
from roicheck.core.model import Case, Operator
from roicheck.core.signature import Signature
from roicheck.core.tensors import Tensor
from roicheck.errors import InputError, unknown


def make_case(id: str, op: Operator, attrs: Mapping[str, Any], inputs: Mapping[str, Array]) -> Case:
    """Make a valid case, or raise an InputError that names the cause."""
    op = op.whole
    declared = op.signature
    known = (*declared.inputs, *declared.output_gradients)
    for name in inputs:
        if name not in known:
            raise unknown(f"input of {op.name}", name, known)
    for name, tensor in declared.inputs.items():
        if name not in inputs and not tensor.optional:
            raise InputError(f"the input {name} is missing")
    op = op.without(declared.inputs.keys() - inputs.keys())
    dtype = _case_dtype(op.signature, inputs)
    arrays = {name: normal(name, declared.tensors[name], a, dtype) for name, a in inputs.items()}
    attrs = op.signature.complete(parse_attributes(op, attrs), arrays)
    case = Case(id, op, attrs, arrays, variants=op.samples.role_of(id).variants)
    if absent := op.signature.absent_outputs(case):
        op = op.without([*op.signature.absent, *absent])
        case = replace(case, op=op)
    for name in arrays.keys() - op.signature.tensors.keys():
        raise InputError(f"{name} is given, but this case has no such gradient")
    for name, output in op.signature.output_gradients.items():
        if name in arrays:
            require_shape(name, arrays[name], op.signature.outputs(case)[output].shape)
    return case


def revalidate(case: Case) -> Case:
    """Check a case that was altered in memory."""
    checked = make_case(case.id, case.op, case.attrs, case.inputs)
    return replace(case, op=checked.op, attrs=checked.attrs, inputs=checked.inputs)


def cast_case(case: Case, dtype: np.dtype) -> Case:
    """Cast a case's tensors to another dtype. Coordinates stay at float32 or wider."""
    first = case.signature.leading_input
    dtype = case.signature.inputs[first].type_in(dtype)
    if dtype == case.dtype:
        return case
    inputs = case.inputs | {first: dtypes.cast(case.inputs[first], dtype)}
    rounded = revalidate(replace(case, inputs=inputs, cast=True))
    if all(np.isfinite(array).all() for array in case.inputs.values()):
        for name, array in rounded.inputs.items():
            require_finite(name, array)
    return rounded


def parse_attributes(op: Operator, given: Mapping[str, Any]) -> Attrs:
    declared = {attribute.name: attribute for attribute in op.signature.attributes}
    for name in given:
        if name not in declared:
            raise unknown(f"attribute of {op.name}", name, declared)
    attrs = {}
    for name, attribute in declared.items():
        if given.get(name) is not None:
            attrs[name] = attribute.parse(given[name])
        elif not attribute.is_required:
            attrs[name] = attribute.default
        else:
            raise InputError(f"the attribute {name} is missing")
    return attrs


def _case_dtype(signature: Signature, inputs: Mapping[str, Array]) -> np.dtype:
    name = signature.leading_input
    given = inputs[name].dtype
    dtype = given.newbyteorder("=") if given.kind == "f" else given
    if signature.inputs[name].dtype == "float" and not dtypes.is_real(dtype):
        raise InputError(f"{name} is {dtype}; it must be one of {', '.join(dtypes.NAMES)}")
    return dtype


def normal(name: str, tensor: Tensor, array: Array, dtype: np.dtype) -> Array:
    """Convert an array to the form in which a case of this floating dtype holds it."""
    require_numbers(name, array.dtype, tensor.is_complex)
    array, dtype = dtypes.as_parts(array), tensor.type_in(dtype)
    is_integer = dtype.kind in "iub"
    return whole_numbers(name, array, dtype) if is_integer else dtypes.cast(array, dtype)


def require_numbers(name: str, dtype: np.dtype, complex_too: bool = False) -> None:
    if dtype.kind not in "fiub" + "c" * complex_too and not dtypes.is_extension(dtype):
        raise InputError(f"{name} must hold real numbers, not {dtype}")


def whole_numbers(name: str, array: Array, dtype: DTypeLike = np.int32) -> Array:
    whole = dtypes.cast(array, np.dtype(dtype))
    if whole is not array:
        most = f"a whole number below 2^{8 * whole.itemsize - (whole.dtype.kind == 'i')}"
        rule = {"b": "0 or 1", "u": f"{most}, and not negative"}.get(whole.dtype.kind, most)
        require_all(whole == array, name, array, f"it must be {rule}")
    return whole


def require_all(valid: Array, name: str, array: Array, rule: str) -> None:
    """Raise an InputError that names the first element to break a rule, if any does."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise InputError(f"{name}[{', '.join(map(str, index))}] is {array[index]}; {rule}")


def require_finite(name: str, array: Array) -> None:
    require_all(np.isfinite(array), name, array, f"it must be finite in {array.dtype}")


def require_shape(name: str, array: Array, shape: dtypes.Shape) -> None:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; it must be {shape}")
