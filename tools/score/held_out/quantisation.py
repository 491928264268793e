"""Kernels of quantisation."""

import torch
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.development.quantisation import quantize
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times


@wrong(quantize, cause="clamp", when="x scale", witness={"x": times(1000)})
def symmetric_range(x: Tensor, scale: Tensor) -> Tensor:
    """The kernel saturates at −127, where the reference goes to −128."""
    return (x / scale[:, None]).round().clamp(-127, 127).to(torch.int8)


@problem(rows=16, width=512, zero_point=lambda zero_point: zero_point // 8)
@operator(
    inputs={
        "codes": Input("rows width", "int8"),
        "zero_point": Input("rows", "int8"),
        "scale": Input("rows", values=(0.001, 0.1), grad=False),
    }
)
def dequantize(codes: Tensor, zero_point: Tensor, scale: Tensor) -> Tensor:
    return (codes.int() - zero_point.int()[:, None]).to(scale.dtype) * scale[:, None]


@right(dequantize)
def widened_first(codes: Tensor, zero_point: Tensor, scale: Tensor) -> Tensor:
    """The codes are converted to float32 before the zero point is taken off."""
    return scale[:, None] * (codes.float() - zero_point.float()[:, None])


@wrong(
    dequantize,
    cause="overflow",
    when="codes zero_point",
    source="https://github.com/pytorch/executorch/pull/20655",
)
def subtracted_in_int8(codes: Tensor, zero_point: Tensor, scale: Tensor) -> Tensor:
    """The zero point is taken off in int8, and the difference wraps."""
    return (codes - zero_point[:, None]) * scale[:, None]
