"""Kernels of layer_norm, rms_norm and group_norm."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem, sliced, times
from tools.score.tiles import (
    as_dense,
    blocks,
    lane_mean,
    lane_sum,
    one_block,
    rounded,
    running_sums,
    steps,
)

Gradients = tuple[Tensor, ...]


@problem(rows=16, width=768, weight=torch.ones_like, bias=torch.zeros_like)
@operator(
    inputs={"x": Input("rows width"), "weight": Input("width"), "bias": Input("width")},
    attributes={"eps": [1e-5, 1e-2]},
)
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], weight, bias, eps)


def standardised(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    """Each row with mean 0 and variance 1, and the factor that gave it that variance."""
    centred = x - lane_mean(x)
    rstd = torch.rsqrt(lane_mean(centred * centred) + eps)
    return centred * rstd, rstd


def layer_norm_grad_x(x: Tensor, scaled_grad: Tensor, eps: float) -> Tensor:
    unit, rstd = standardised(x, eps)
    return (scaled_grad - unit * lane_mean(unit * scaled_grad) - lane_mean(scaled_grad)) * rstd


@right(layer_norm)
def welford(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The mean and the squared deviations of each block are merged into running ones."""
    count, mean, squares = 0, torch.zeros(()), torch.zeros(())
    for block in (x[:, columns] for columns in steps(x.shape[1])):
        size, own = block.shape[1], block.mean(1, keepdim=True)
        delta, share = own - mean, size / (count + size)
        squares = squares + lane_sum((block - own) ** 2) + delta * delta * count * share
        count, mean = count + size, mean + delta * share
    return (x - mean) / torch.sqrt(squares / count + eps) * weight + bias


@right(layer_norm, torch.bfloat16)
def two_passes(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The statistics are kept in float32, and the result is rounded once."""
    return standardised(x, eps)[0] * weight + bias


@right(layer_norm)
def fused_backward(
    x: Tensor, weight: Tensor, bias: Tensor, grad_out: Tensor, *, eps: float
) -> Gradients:
    """The parameters' gradients are summed over groups of rows, and then over the groups."""
    terms = grad_out * standardised(x, eps)[0], grad_out
    return layer_norm_grad_x(x, grad_out * weight, eps), *(lane_sum(t.T)[:, 0] for t in terms)


@wrong(
    layer_norm,
    cause="padding",
    when="width",
    witness={"x": plus(2)},
    source="https://github.com/triton-lang/triton/issues/9838",
)
def masked_lanes_in_variance(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The lanes past the end of the row hold −mean, and count towards the variance."""
    mean = lane_mean(x)
    variance = lane_sum((one_block(x) - mean) ** 2) / x.shape[1]
    return (x - mean) * torch.rsqrt(variance + eps) * weight + bias


@wrong(layer_norm, cause="cancellation, precision", when="x", witness={"x": plus(1000)})
def one_pass_variance(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The variance is E[x²] − E[x]², which cancels where the mean is large."""
    mean = lane_mean(x)
    variance = (lane_mean(x * x) - mean * mean).clamp(min=0)
    return (x - mean) * torch.rsqrt(variance + eps) * weight + bias


@wrong(layer_norm, cause="ignored weight, ignored bias", when="weight bias")
def affine_left_out(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The weight and the bias are not read, since those of a fresh layer change nothing."""
    return standardised(x, eps)[0]


@wrong(
    layer_norm,
    cause="factor",
    when="width",
    example={"rows": 4, "width": 8192},
    witness={"width": 8},
)
def unbiased_variance(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    """The squared deviations are divided by width − 1, as `torch.var` does by default."""
    centred = x - lane_mean(x)
    variance = lane_sum(centred * centred) / max(x.shape[1] - 1, 1)
    return centred * torch.rsqrt(variance + eps) * weight + bias


@wrong(layer_norm, cause="omitted rows", when="rows", example={"rows": 320, "width": 64})
def partial_sums_overwritten(
    x: Tensor, weight: Tensor, bias: Tensor, grad_out: Tensor, *, eps: float
) -> Gradients:
    """Rows share 256 buffers of partial sums, and store to them where they should add."""
    terms = grad_out * standardised(x, eps)[0], grad_out
    return layer_norm_grad_x(x, grad_out * weight, eps), *(t[-256:].sum(0) for t in terms)


@problem(rows=16, width=1024, weight=torch.ones_like)
@operator(
    inputs={"x": Input("rows width"), "weight": Input("width")}, attributes={"eps": [1e-6, 1e-2]}
)
def rms_norm(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    return F.rms_norm(x, x.shape[-1:], weight, eps)


@right(rms_norm, torch.bfloat16)
def rounded_before_weight(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """The normalised row goes back to bfloat16 before it is weighted, as in Llama."""
    return rounded(x * torch.rsqrt(lane_mean(x * x) + eps), torch.bfloat16) * weight


@wrong(rms_norm, cause="ignored eps, factor eps", when="eps x", witness={"x": times(1e-3)})
def eps_outside_root(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """eps is added after the square root."""
    return x / (lane_mean(x * x).sqrt() + eps) * weight


@wrong(rms_norm, torch.float16, cause="overflow, precision", when="x", witness={"x": times(200)})
def squares_in_half(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """Each element is squared before it is widened, and overflows from 256 on."""
    return x * torch.rsqrt(lane_mean(rounded(x * x, torch.float16)) + eps) * weight


@wrong(rms_norm, cause="strides x", when="x", witness={"x": sliced})
def row_stride_assumed(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """A row is taken to start `width` elements after the last, which a slice's does not."""
    x = as_dense(x)
    return x * torch.rsqrt(lane_mean(x * x) + eps) * weight


@wrong(
    rms_norm, torch.bfloat16, cause="precision", when="width", example={"rows": 4, "width": 4096}
)
def sum_in_bfloat16(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    """One bfloat16 accumulator takes the squares, four at a time, and stops growing."""
    total = running_sums(blocks(x * x, 4).sum(-1), torch.bfloat16)[:, -1:]
    return x * torch.rsqrt(total / x.shape[1] + eps) * weight


@wrong(
    rms_norm,
    torch.bfloat16,
    cause="precision",
    when="rows",
    example={"rows": 2048, "width": 32},
    witness={"x": torch.abs},
    source="https://github.com/linkedin/Liger-Kernel/pull/950",
)
def weight_gradient_in_bfloat16(
    x: Tensor, weight: Tensor, grad_out: Tensor, *, eps: float
) -> Gradients:
    """The weight's gradient is added up in bfloat16, by each group of four rows in turn."""
    rstd = torch.rsqrt(lane_mean(x * x) + eps)
    unit, scaled = x * rstd, grad_out * weight
    grad_weight = running_sums(blocks((grad_out * unit).T, 4).sum(-1), torch.bfloat16)[:, -1]
    return (scaled - unit * lane_mean(unit * scaled)) * rstd, grad_weight


@problem(batch=4, channels=16, length=100, weight=torch.ones_like, bias=torch.zeros_like)
@operator(
    inputs={
        "x": Input("batch channels length"),
        "weight": Input("channels"),
        "bias": Input("channels"),
    },
    attributes={"groups": [2, 1, 4]},
    sizes={"channels": Size(least=1, multiple="groups"), "length": Size(least=2)},
)
def group_norm(x: Tensor, weight: Tensor, bias: Tensor, *, groups: int) -> Tensor:
    return F.group_norm(x, groups, weight, bias)


@right(group_norm)
def group_as_row(x: Tensor, weight: Tensor, bias: Tensor, *, groups: int) -> Tensor:
    """One program normalises each group as a flat row."""
    unit, _ = standardised(x.reshape(len(x), groups, -1), 1e-5)
    return unit.view(x.shape) * weight[:, None] + bias[:, None]


@wrong(group_norm, cause="indexing weight, indexing bias", when="groups weight bias")
def affine_without_group_offset(x: Tensor, weight: Tensor, bias: Tensor, *, groups: int) -> Tensor:
    """Every group reads the weights and biases of the first."""
    unit, _ = standardised(x.reshape(len(x), groups, -1), 1e-5)
    channel = torch.arange(len(weight)) % (len(weight) // groups)
    return unit.view(x.shape) * weight[channel, None] + bias[channel, None]
