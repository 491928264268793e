"""Kernels of softmax and of elementwise activations."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem, times, transposed
from tools.score.tiles import (
    as_dense,
    lane_sum,
    one_block,
    online_softmax,
)

ROWS = {"x": Input("rows width")}


@problem(rows=16, width=1000)
@operator(inputs=ROWS)
def softmax(x: Tensor) -> Tensor:
    return x.softmax(-1)


@right(softmax)
def online(x: Tensor) -> Tensor:
    """Each block has its own maximum, and their sums are rescaled to the row's."""
    peak, total = online_softmax(x)
    return (x - peak).exp() * total.reciprocal()


@right(softmax, torch.float16)
def base_two(x: Tensor) -> Tensor:
    """The exponential is exp2 of a product with log2(e)."""
    powers = torch.exp2((x - x.amax(-1, keepdim=True)) * 1.4426950408889634)
    return powers / lane_sum(powers)


@wrong(softmax, cause="overflow", when="x", witness={"x": times(50)})
def no_maximum(x: Tensor) -> Tensor:
    """No maximum is subtracted, which saves a pass."""
    return x.exp() / lane_sum(x.exp())


@wrong(
    softmax,
    cause="overflow",
    when="x width",
    witness={"x": lambda x: x.index_fill(1, torch.tensor(700), 100)},
)
def maximum_of_first_block(x: Tensor) -> Tensor:
    """The maximum is reduced within the first block of 256 columns, and not across blocks."""
    powers = (x - x[:, :256].amax(-1, keepdim=True)).exp()
    return powers / lane_sum(powers)


@wrong(softmax, torch.bfloat16, cause="padding, factor", when="width x", witness={"x": plus(-3)})
def masked_lanes_are_zero(x: Tensor) -> Tensor:
    """The lanes past the end of the row are loaded as 0, and not as −inf."""
    return one_block(x).softmax(-1)[:, : x.shape[1]]


@wrong(softmax, cause="omitted width, factor", when="width", example={"rows": 2, "width": 20000})
def sum_of_one_block(x: Tensor) -> Tensor:
    """The block's size is capped at 16,384, and the sum has no loop over further blocks."""
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / lane_sum(powers[:, :16384])


@wrong(softmax, cause="strides grad_out", when="grad_out", witness={"grad_out": transposed})
def dense_grad_out(x: Tensor, grad_out: Tensor) -> Tensor:
    """The forward makes x contiguous, but the backward does not do so for grad_out."""
    out, grad_out = x.softmax(-1), as_dense(grad_out)
    return out * (grad_out - lane_sum(out * grad_out))


@problem(rows=16, width=1024)
@operator(inputs=ROWS, attributes={"approximate": ["none", "tanh"]})
def gelu(x: Tensor, *, approximate: str) -> Tensor:
    return F.gelu(x, approximate=approximate)


def cubic(x: Tensor) -> Tensor:
    """The argument of tanh in the approximate gelu."""
    return 0.7978845608028654 * x * (1 + 0.044715 * x * x)


def erf_gelu(x: Tensor) -> Tensor:
    return 0.5 * x * (1 + torch.erf(x * 0.7071067811865476))


@right(gelu, example={"approximate": "tanh"})
def as_sigmoid(x: Tensor, *, approximate: str) -> Tensor:
    """(1 + tanh(z)) / 2 is computed as sigmoid(2z)."""
    return x * torch.sigmoid(2 * cubic(x)) if approximate == "tanh" else erf_gelu(x)


@wrong(
    gelu,
    cause="overflow",
    when="x approximate",
    example={"approximate": "tanh"},
    witness={"x": times(5)},
    source="https://github.com/pytorch/pytorch/pull/186286",
)
def tanh_as_ratio(x: Tensor, *, approximate: str) -> Tensor:
    """tanh(z) is (exp(2z) − 1) / (exp(2z) + 1), which is NaN from about x = 10 on."""
    power = torch.exp(2 * cubic(x))
    return 0.5 * x * (1 + (power - 1) / (power + 1)) if approximate == "tanh" else erf_gelu(x)


@wrong(gelu, cause="ignored approximate", when="approximate", witness={"x": torch.sin})
def always_approximate(x: Tensor, *, approximate: str) -> Tensor:
    """The tanh approximation also stands in for the exact function."""
    return 0.5 * x * (1 + torch.tanh(cubic(x)))


@problem(rows=16, width=1024)
@operator(inputs=ROWS)
def tanh(x: Tensor) -> Tensor:
    return x.tanh()


@right(tanh)
def from_sigmoid(x: Tensor) -> Tensor:
    """tanh(x) is 2·sigmoid(2x) − 1, as it is usually written in Triton."""
    return 2 * torch.sigmoid(2 * x) - 1


@problem(rows=16, width=1024)
@operator(inputs=ROWS, attributes={"beta": [1.0, 5.0]})
def softplus(x: Tensor, *, beta: float) -> Tensor:
    return F.softplus(x, beta)


@right(softplus)
def log_of_sum(x: Tensor, *, beta: float) -> Tensor:
    """Below the threshold, the value is log(1 + exp(x)), without log1p."""
    return torch.where(x * beta > 20, x, torch.log(1 + torch.exp(x * beta)) / beta)


@wrong(
    softplus,
    cause="overflow",
    when="x beta",
    witness={"x": times(50)},
    source="https://github.com/tracel-ai/burn/issues/5373",
)
def no_threshold(x: Tensor, *, beta: float) -> Tensor:
    """The exponential is taken of any input, and overflows above 88."""
    return torch.log1p(torch.exp(x * beta)) / beta


@problem(rows=16, width=1024)
@operator(inputs=ROWS, attributes={"alpha": [1.0, 0.5]})
def elu(x: Tensor, *, alpha: float) -> Tensor:
    return F.elu(x, alpha)


@right(elu)
def exp_minus_one(x: Tensor, *, alpha: float) -> Tensor:
    """The negative side is exp(x) − 1, without expm1."""
    return torch.where(x > 0, x, alpha * (x.exp() - 1))


@wrong(elu, cause="clamp, ignored alpha", when="x")
def positive_side_only(x: Tensor, *, alpha: float) -> Tensor:
    """The kernel is a relu, which agrees on every draw of `torch.rand`."""
    return x.clamp(min=0)


@wrong(elu, cause="overwrite", when="x")
def result_in_input(x: Tensor, *, alpha: float) -> Tensor:
    """The result is stored over the input, which saves an allocation."""
    return x.copy_(torch.where(x > 0, x, alpha * x.expm1()))


@problem(rows=15, width=1001)
@operator(inputs={"gate": Input("rows width"), "up": Input("rows width")})
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return F.silu(gate) * up


@right(swiglu, torch.bfloat16)
def fused(gate: Tensor, up: Tensor) -> Tensor:
    """The activation and the product are rounded once."""
    return gate / (1 + torch.exp(-gate)) * up


@wrong(swiglu, torch.float16, cause="omitted", when="width")
def no_scalar_tail(gate: Tensor, up: Tensor) -> Tensor:
    """Each row is done in vectors of eight, and what is left over stays zero."""
    out = F.silu(gate) * up
    out[:, out.shape[1] // 8 * 8 :] = 0
    return out
