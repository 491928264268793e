"""ONNX's quantised operators, and onnxruntime's: dequantise, compute, and quantise again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from roicheck.commands.audit.onnx_reference import formulas, windows
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.hints import Fault

Optional = Array | None

# The wrong ways to round, as functions of the scaled value and the zero point.
_ROUNDINGS: dict[str, Callable[[Array, Array], Array]] = {
    "truncates toward zero": lambda x, zero: np.trunc(x) + zero,
    "truncates toward minus infinity": lambda x, zero: np.floor(x) + zero,
    "truncates after adding the zero point": lambda x, zero: np.trunc(x + zero),
    "rounds up": lambda x, zero: np.ceil(x) + zero,
    "rounds halves away from zero": lambda x, zero: np.trunc(x + np.copysign(0.5, x)) + zero,
    "rounds halves up": lambda x, zero: np.floor(x + 0.5) + zero,
}
_WRAPS = "wraps around where it should saturate"


# Where each operator that requantises has the scale of its output. The zero point comes next.
OUTPUT_SCALES = {
    "QLinearConcat": 0,
    "QuantizeLinear": 1,
    "QGemm": 7,
    **{f"QLinear{name}": 6 for name in ("Add", "Conv", "MatMul", "Mul")},
    **{
        f"QLinear{name}": 3 for name in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid")
    },
}


def _fault(slip: str, remark: str = "") -> Fault:
    summary = f"the requantiser {slip}{remark}"
    return Fault(slip, "rounding", summary, before=lambda case: case.with_attrs(slip=slip))


FAULTS = (
    *(_fault(slip, ", where it should round to nearest even") for slip in _ROUNDINGS),
    _fault(_WRAPS),
    *(_fault(f"{slip}, and {_WRAPS}") for slip in _ROUNDINGS if slip.startswith("truncates")),
)


def _spread(parameter: Optional, like: Array, axis: int, block_size: int = 0) -> Any:
    """A scale or a zero point, for the whole tensor, each channel or each block, in float64."""
    if parameter is None:
        return 0.0
    parameter = parameter if parameter.dtype == float else np.asarray(parameter, float)
    if block_size:
        return parameter.repeat(block_size, axis).take(range(like.shape[axis]), axis)
    if parameter.size == 1:
        return parameter.reshape(())
    return (
        parameter.reshape(-1, *[1] * (like.ndim - 1 - axis % like.ndim))
        if parameter.ndim == 1
        else parameter
    )


def _centred(x: Array, zero: Optional, axis: int = 1, block_size: int = 0) -> Array:
    return np.asarray(x, float) - _spread(zero, x, axis, block_size)


def dequantize(
    x: Array, scale: Array, zero: Optional = None, axis: int = 1, block_size: int = 0, **_: Any
) -> Array:
    return _centred(x, zero, axis, block_size) * _spread(scale, x, axis, block_size)


def quantize(
    x: Array,
    scale: Array,
    zero: Optional = None,
    *,
    dtype: np.dtype,
    axis: int = 1,
    block_size: int = 0,
    saturate: int = 1,
    slip: str = "",
    **_: Any,
) -> Array:
    step, offset = (_spread(each, x, axis, block_size) for each in (scale, zero))
    # Dividing by a plain power of two is exact, so a half is then a true tie.
    scaled = x / (float(step) if np.size(step) == 1 else step)
    if "float" in dtype.name:
        most = float(dtypes.limits(dtype).max) if saturate else np.inf
        return np.asarray(scaled + offset).clip(-most, most).astype(dtype)
    rounding = _ROUNDINGS.get(slip.partition(",")[0], lambda x, zero: np.rint(x) + zero)
    bits, is_signed = int(dtype.name.lstrip("uint")), dtype.name[0] == "i"
    # A kernel may shift the value into the dtype's range first, where it rounds more coarsely.
    whole = np.asarray(rounding(scaled + 2.0**bits - 2.0**bits, offset))
    low = -(2 ** (bits - 1)) * is_signed
    whole = (whole - low) % 2**bits + low if _WRAPS in slip else whole.clip(low, low + 2**bits - 1)
    return np.asarray(whole, np.int64)


def dynamic_quantize(x: Array, slip: str = "") -> list[Array]:
    low, high = x.min(initial=0), x.max(initial=0)
    scale = (high - low) / 255 if high > low else np.ones(()).view(type(x))
    zero = np.asarray(np.rint(-low / scale).clip(0, 255), np.int64)
    return [quantize(x, scale, zero, dtype=np.dtype(np.uint8), slip=slip), scale, zero]


def conv_integer(
    x: Array, w: Array, x0: Optional = None, w0: Optional = None, **given: Any
) -> Array:
    return windows.conv(_centred(x, x0), _centred(w, w0, 0), **given).astype(np.int64)


def matmul_integer(a: Array, b: Array, a0: Optional = None, b0: Optional = None) -> Array:
    return (_centred(a, a0, -2) @ _centred(b, b0, -1)).astype(np.int64)


def conv(*inputs: Any, dtype: np.dtype, slip: str = "", **given: Any) -> Array:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = formulas.padded(inputs, 9)
    bias = None if bias is None else bias * x_scale * w_scale
    out = windows.conv(
        dequantize(x, x_scale, x_zero), dequantize(w, w_scale, w_zero, 0), bias, **given
    )
    return quantize(out, scale, zero, dtype=dtype, slip=slip)


def matmul(*inputs: Any, dtype: np.dtype, slip: str = "") -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = inputs
    out = dequantize(a, a_scale, a_zero, -2) @ dequantize(b, b_scale, b_zero, -1)
    return quantize(out, scale, zero, dtype=dtype, slip=slip)


def gemm(*inputs: Any, dtype: np.dtype, slip: str = "", alpha: float = 1.0, **given: Any) -> Array:
    a, a_scale, a_zero, b, b_scale, b_zero, bias, scale, zero = formulas.padded(inputs, 9)
    b = dequantize(b, b_scale, b_zero, 0 if given.get("transB") else 1)
    bias = None if bias is None else bias * a_scale * b_scale
    out = formulas.gemm(dequantize(a, a_scale, a_zero), b, bias, alpha=alpha, beta=alpha, **given)
    return out if scale is None else quantize(out, scale, zero, dtype=dtype, slip=slip)


def concat(
    scale: Array, zero: Array, *inputs: Any, axis: int, dtype: np.dtype, slip: str = ""
) -> Array:
    parts = [dequantize(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantize(np.concatenate(parts, axis), scale, zero, dtype=dtype, slip=slip)


def around(function: Callable[..., Array], operands: int = 1) -> Callable[..., Array]:
    """The quantised form of a function. Each operand comes with its scale and its zero point."""

    def quantised(*inputs: Any, dtype: np.dtype, slip: str = "", **given: Any) -> Array:
        real = [dequantize(*inputs[3 * at : 3 * at + 3]) for at in range(operands)]
        if is_last := given.pop("channels_last", 0):
            real = [np.moveaxis(x, -1, 1) for x in real]
        out = function(*real, **given)
        out = np.moveaxis(out, 1, -1) if is_last else out
        return quantize(out, *inputs[3 * operands :], dtype=dtype, slip=slip)

    return quantised
