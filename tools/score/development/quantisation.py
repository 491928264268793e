"""Kernels that quantise to int8, with a given scale or with each row's own."""

import torch
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times
from tools.score.tiles import (
    blocks,
)


@problem(rows=16, width=1024, scale=lambda scale: torch.full_like(scale, 0.01))
@operator(
    inputs={
        "x": Input("rows width", grad=False),
        "scale": Input("rows", values=(0.001, 2), grad=False),
    }
)
def quantize(x: Tensor, scale: Tensor) -> Tensor:
    return (x / scale[:, None]).round().clamp(-128, 127).to(torch.int8)


@right(quantize)
def magic_number(x: Tensor, scale: Tensor) -> Tensor:
    """Adding and subtracting 1.5·2²³ rounds to the nearest whole number, with ties to even."""
    return ((x / scale[:, None]).clamp(-128, 127) + 12582912 - 12582912).to(torch.int8)


@wrong(
    quantize,
    cause="tie, rounding",
    when="x scale",
    witness={"x": lambda x: x.round() + 0.5, "scale": torch.ones_like},
)
def ties_away_from_zero(x: Tensor, scale: Tensor) -> Tensor:
    """The kernel calls roundf, where the reference rounds a tie to even."""
    steps = (x / scale[:, None]).clamp(-128, 127)
    return (steps.trunc() + steps.sign() * (steps.frac().abs() >= 0.5)).to(torch.int8)


@wrong(quantize, cause="overflow, clamp", when="x scale", witness={"x": times(100)})
def no_saturation(x: Tensor, scale: Tensor) -> Tensor:
    """A value outside the range of int8 wraps round."""
    return (x / scale[:, None]).round().to(torch.int32).to(torch.int8)


@problem(rows=16, width=1024)
@operator(inputs={"x": Input("rows width", grad=False)}, sizes={"width": Size(least=1)})
def fake_quantize(x: Tensor) -> Tensor:
    return snapped(x, x.abs().amax(-1, keepdim=True).clamp(min=1e-10))


def snapped(x: Tensor, largest: Tensor) -> Tensor:
    """Quantise with the scale at which `largest` is 127, and convert back."""
    scale = largest / 127
    return (x / scale).round().clamp(-127, 127) * scale


@wrong(
    fake_quantize,
    cause="overflow, clamp",
    when="x",
    witness={"x": lambda x: x.index_fill(0, torch.tensor(3), 0)},
    source="https://github.com/pytorch/ao/issues/4713",
)
def scale_without_floor(x: Tensor) -> Tensor:
    """A row of zeros, as padding is, gets a scale of 0 and becomes NaN."""
    return snapped(x, blocks(x, 128).abs().amax((-1, -2))[:, None])


@wrong(fake_quantize, cause="clamp", when="x")
def maximum_without_abs(x: Tensor) -> Tensor:
    """The scale comes from the largest value, and not from the largest magnitude."""
    return snapped(x, x.amax(-1, keepdim=True).clamp(min=1e-10))
