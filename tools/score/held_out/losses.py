"""Kernels of losses."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.development.losses import (
    IGNORED,
    cap_slope,
    capped_gradient,
    cross_entropy,
    log_softmax,
    row_losses,
    targets,
)
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times
from tools.score.tiles import (
    lane_mean,
    lane_sum,
)


@wrong(cross_entropy, cause="overwrite")
def gradient_in_logits(
    logits: Tensor, target: Tensor, grad_out: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """The gradient is stored over the logits, which saves memory but is not declared."""
    gradient = capped_gradient(logits, target, smoothing, softcap) * cap_slope(logits, softcap)
    return logits.copy_(gradient * grad_out[:, None]).clone()


@problem(rows=64, classes=500)
@operator(
    inputs={"logits": Input("rows classes"), "target": Input("rows", "int", targets)},
    sizes={"rows": Size(least=1), "classes": Size(least=1)},
)
def mean_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    total = F.cross_entropy(logits, target.long(), reduction="sum")
    return total / (target != IGNORED).sum().clamp(min=1)


@right(mean_cross_entropy)
def divided_in_each_row(logits: Tensor, target: Tensor) -> Tensor:
    """Each row's loss is divided by the count of rows that are kept, and then they are added."""
    count = max(int((target != IGNORED).sum()), 1)
    return lane_sum(row_losses(log_softmax(logits), target, 0) / count)[0]


@wrong(
    mean_cross_entropy,
    torch.bfloat16,
    cause="factor",
    when="target",
    source="https://github.com/ROCm/TransformerEngine/pull/336",
)
def ignored_rows_counted(logits: Tensor, target: Tensor) -> Tensor:
    """The mean is over all rows, with the ignored ones as zeros."""
    return lane_mean(row_losses(log_softmax(logits), target, 0))[0]


@problem(rows=32, width=500)
@operator(
    inputs={"logits": Input("rows width"), "target": Input("rows width", values=(0, 1), grad=False)}
)
def binary_cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, target, reduction="none")


@right(binary_cross_entropy)
def by_magnitude(logits: Tensor, target: Tensor) -> Tensor:
    """The loss is max(x, 0) − x·t + log(1 + exp(−|x|))."""
    return logits.clamp(min=0) - logits * target + torch.log(1 + torch.exp(-logits.abs()))


@wrong(
    binary_cross_entropy,
    cause="clamp, precision, cancellation",
    when="logits",
    witness={"logits": times(10)},
)
def clamped_probability(logits: Tensor, target: Tensor) -> Tensor:
    """The probability is kept 1e-7 away from 0 and 1, so no loss exceeds about 16."""
    p = logits.sigmoid().clamp(1e-7, 1 - 1e-7)
    return -(target * p.log() + (1 - target) * (1 - p).log())


@problem(rows=32, width=500)
@operator(
    inputs={"x": Input("rows width"), "y": Input("rows width")}, attributes={"beta": [1.0, 0.25]}
)
def smooth_l1_loss(x: Tensor, y: Tensor, *, beta: float) -> Tensor:
    return F.smooth_l1_loss(x, y, reduction="none", beta=beta)


@wrong(smooth_l1_loss, cause="factor", when="beta", example={"beta": 0.25})
def huber_instead(x: Tensor, y: Tensor, *, beta: float) -> Tensor:
    """The formula is Huber's, which is beta times as large."""
    gap = (x - y).abs()
    return torch.where(gap < beta, 0.5 * gap * gap, beta * (gap - 0.5 * beta))
