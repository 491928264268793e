"""Kernels that normalise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.development.norms import layer_norm, rms_norm, standardised
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem, times
from tools.score.tiles import (
    lane_mean,
    lane_sum,
    one_block,
    rounded,
)


@right(rms_norm)
def backward_from_dot(
    x: Tensor, weight: Tensor, grad_out: Tensor, *, eps: float
) -> tuple[Tensor, ...]:
    """The correction is one dot product for each row, times the square of the factor."""
    rstd, scaled = torch.rsqrt(lane_mean(x * x) + eps), grad_out * weight
    grad_x = rstd * (scaled - rstd * rstd * lane_mean(scaled * x) * x)
    return grad_x, lane_sum((grad_out * x * rstd).T)[:, 0]


@wrong(
    rms_norm,
    cause="ignored eps",
    when="eps",
    example={"eps": 1e-2},
    source="https://github.com/amd/IRON/pull/139",
)
def constant_eps(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """eps is compiled in, at its default."""
    return x * torch.rsqrt(lane_mean(x * x) + 1e-6) * weight


@wrong(
    rms_norm,
    torch.bfloat16,
    cause="padding, factor",
    when="width",
    example={"width": 1000},
    witness={"width": 40},
)
def divided_by_block(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """The sum of squares is divided by the block's size, and not by the width."""
    return x * torch.rsqrt(lane_mean(one_block(x * x)) + eps) * weight


@wrong(
    layer_norm,
    cause="omitted width",
    when="width",
    example={"rows": 4, "width": 5120},
    source="https://github.com/facebookresearch/xformers/issues/785",
)
def statistics_of_one_block(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The mean and the variance come from the first block of 4,096 columns."""
    variance, mean = torch.var_mean(x[:, :4096], 1, correction=0, keepdim=True)
    return (x - mean) * torch.rsqrt(variance + eps) * weight + bias


@wrong(layer_norm, cause="ignored weight", when="weight")
def weight_not_in_backward(
    x: Tensor, weight: Tensor, bias: Tensor, grad_out: Tensor, *, eps: float
) -> tuple[Tensor, ...]:
    """The gradient of x is that of a layer without a weight."""
    unit, rstd = standardised(x, eps)
    grad_x = (grad_out - unit * lane_mean(unit * grad_out) - lane_mean(grad_out)) * rstd
    return grad_x, (grad_out * unit).sum(0), grad_out.sum(0)


@problem(batch=2, channels=4, length=4096)
@operator(
    inputs={"x": Input("batch channels length")},
    sizes={"channels": Size(least=1), "length": Size(least=2)},
)
def instance_norm(x: Tensor) -> Tensor:
    return F.instance_norm(x)


@right(instance_norm, torch.float16)
def shifted_moments(x: Tensor) -> Tensor:
    """The first element is taken off before the mean, and the statistics are float32."""
    return standardised(x - x[..., :1], 1e-5)[0]


@wrong(
    instance_norm,
    torch.float16,
    cause="overflow, precision",
    when="x length",
    witness={"x": plus(20)},
)
def sum_stored_as_half(x: Tensor) -> Tensor:
    """The plane's sum passes through a float16 buffer, and overflows above 65,504."""
    centred = x - rounded(lane_sum(x), torch.float16) / x.shape[-1]
    return centred * torch.rsqrt(lane_mean(centred * centred) + 1e-5)


@problem(rows=32, width=384)
@operator(inputs={"x": Input("rows width")}, attributes={"eps": [1e-12, 1e-3]})
def l2_normalize(x: Tensor, *, eps: float) -> Tensor:
    return F.normalize(x, dim=-1, eps=eps)


@right(l2_normalize)
def floor_on_squares(x: Tensor, *, eps: float) -> Tensor:
    """The floor is put on the sum of squares, before a reciprocal root."""
    return x * torch.rsqrt(lane_sum(x * x).clamp(min=eps * eps))


@wrong(
    l2_normalize, cause="ignored eps, factor eps, clamp", when="x eps", witness={"x": times(1e-8)}
)
def eps_under_root(x: Tensor, *, eps: float) -> Tensor:
    """The floor is eps on the sum of squares, where it should be eps on the norm."""
    return x * torch.rsqrt(lane_sum(x * x).clamp(min=eps))
