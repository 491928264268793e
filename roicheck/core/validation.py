"""From arrays and attributes as given to a valid case in its normal form."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.model import Attrs, Case, Operator
from roicheck.errors import InputError, unknown

_INTEGER_INPUTS = ("batch_index", "indices")


def make_case(id: str, op: Operator, attrs: Mapping[str, Any], inputs: Mapping[str, Array]) -> Case:
    """A valid case, or an InputError that names the cause."""
    known = (*op.inputs, "grad_out") if op.has_gradient else op.inputs
    for name in inputs:
        if name not in known:
            raise unknown(f"input of {op.name}", name, known)
    for name in op.inputs:
        if name not in inputs:
            raise InputError(f"the input {name} is missing")
    dtype = _tensor_type(op, inputs[op.inputs[0]])
    arrays = {name: _normal(name, array, dtype) for name, array in inputs.items()}
    case = Case(id, op, op.complete(parse_attributes(op, attrs), arrays), arrays)
    if "grad_out" in arrays:
        require_shape("grad_out", arrays["grad_out"], op.outputs(case)["out"].shape)
    return case


def revalidate(case: Case) -> Case:
    """Check a case that was altered in memory."""
    checked = make_case(case.id, case.op, case.attrs, case.inputs)
    return replace(case, attrs=checked.attrs, inputs=checked.inputs)


def cast_case(case: Case, dtype: np.dtype) -> Case:
    """The same case with tensors of another type. Boxes stay at float32 or wider."""
    first = case.op.inputs[0]
    if first == "rois":
        dtype = dtypes.working(dtype)
    if dtype == case.dtype:
        return case
    inputs = case.inputs | {first: dtypes.cast(case.inputs[first], dtype)}
    return revalidate(replace(case, inputs=inputs, cast=True))


def parse_attributes(op: Operator, given: Mapping[str, Any]) -> Attrs:
    declared = {attribute.name: attribute for attribute in op.attributes}
    for name in given:
        if name not in declared:
            raise unknown(f"attribute of {op.name}", name, declared)
    attrs = {}
    for name, attribute in declared.items():
        if given.get(name) is not None:
            attrs[name] = attribute.parse(given[name])
        elif attribute.default is not None or attribute.derived:
            attrs[name] = attribute.default
        else:
            raise InputError(f"the attribute {name} is missing")
    return attrs


def _tensor_type(op: Operator, first: Array) -> np.dtype:
    dtype = first.dtype.newbyteorder("=") if first.dtype.kind == "f" else first.dtype
    if op.inputs[0] == "rois":
        return dtypes.working(dtype)
    if not dtypes.is_real(dtype):
        raise InputError(f"x is {dtype}; it must be one of {', '.join(dtypes.NAMES)}")
    return dtype


def _normal(name: str, array: Array, dtype: np.dtype) -> Array:
    require_numbers(name, array.dtype)
    if name in _INTEGER_INPUTS:
        return whole_numbers(name, array)
    return dtypes.cast(array, dtypes.working(dtype) if name == "rois" else dtype)


def require_numbers(name: str, dtype: np.dtype) -> None:
    if dtype.kind not in "fiu" and not dtypes.is_real(dtype):
        raise InputError(f"{name} must hold real numbers, not {dtype}")


def whole_numbers(name: str, array: Array) -> Array:
    whole = dtypes.cast(array, np.dtype(np.int32))
    if whole is not array:
        require_all(whole == array, name, array, "it must be a whole number below 2^31")
    return whole


def require_all(valid: Array, name: str, array: Array, rule: str) -> None:
    """Name the first element that breaks a rule."""
    if not valid.all():
        index = np.unravel_index(np.argmin(valid), valid.shape)
        raise InputError(f"{name}[{', '.join(map(str, index))}] is {array[index]}; {rule}")


def require_finite(name: str, array: Array) -> None:
    require_all(np.isfinite(array), name, array, f"it must be finite in {array.dtype}")


def require_shape(name: str, array: Array, shape: dtypes.Shape) -> None:
    if array.shape != shape:
        raise InputError(f"{name} has shape {array.shape}; it must be {shape}")


def require_tensor(x: Array, axes: str) -> None:
    """Only the first axis may be empty."""
    if x.ndim != len(axes) or 0 in x.shape[1:]:
        raise InputError(f"x has shape {x.shape}; it must be ({', '.join(axes)}), without size 0")


def require_boxes(rois: Array, batch_index: Array, images: int) -> None:
    if rois.ndim != 2 or rois.shape[1] != 4:
        raise InputError(f"rois has shape {rois.shape}; it must be (K, 4)")
    require_finite("rois", rois)
    require_shape("batch_index", batch_index, (len(rois),))
    valid = (batch_index >= 0) & (batch_index < images)
    require_all(valid, "batch_index", batch_index, f"it must be at least 0 and below {images}")
