"""Kernels of activations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.development.activations import swiglu
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times
from tools.score.tiles import (
    CACHE,
    online_softmax,
)

ROWS = {"x": Input("rows width")}


@problem(rows=16, width=1000)
@operator(inputs=ROWS)
def log_softmax(x: Tensor) -> Tensor:
    return x.log_softmax(-1)


@right(log_softmax)
def merged_normaliser(x: Tensor) -> Tensor:
    """The maximum and the normaliser are merged from blocks."""
    peak, total = online_softmax(x)
    return x - peak - total.log()


@wrong(log_softmax, cause="overflow", when="x", witness={"x": times(50)})
def log_of_probability(x: Tensor) -> Tensor:
    """The logarithm is taken of a probability, which may have underflowed to 0."""
    peak, total = online_softmax(x)
    return ((x - peak).exp() / total).log()


@problem(rows=16, width=1024)
@operator(inputs=ROWS)
def hardswish(x: Tensor) -> Tensor:
    return F.hardswish(x)


@right(hardswish, torch.float16)
def fused_multiply_add(x: Tensor) -> Tensor:
    """The gate is x/6 + 1/2, saturated."""
    return x * (x * (1 / 6) + 0.5).clamp(0, 1)


@wrong(hardswish, cause="clamp", when="x", witness={"x": times(4)})
def relu_for_relu6(x: Tensor) -> Tensor:
    """The gate has no upper limit."""
    return x * (x + 3).clamp(min=0) / 6


@wrong(swiglu, cause="stale", when="gate up")
def activation_cached(gate: Tensor, up: Tensor) -> Tensor:
    """The activation is computed on the first call with each shape, and kept."""
    return CACHE.setdefault(gate.shape, F.silu(gate)) * up
