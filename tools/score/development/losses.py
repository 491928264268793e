"""Kernels of cross-entropy, KL divergence and mean squared error."""

from collections.abc import Mapping
from math import inf

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem, times
from tools.score.tiles import (
    blocks,
    lane_mean,
    lane_sum,
    one_block,
    online_softmax,
    running_sums,
)

IGNORED = -100


def targets(
    rng: np.random.Generator, shape: tuple[int, ...], sizes: Mapping[str, int]
) -> np.ndarray:
    """A class for each row, with about one row in five ignored."""
    return np.where(rng.random(shape) < 0.2, IGNORED, rng.integers(0, sizes["classes"], shape))


@problem(rows=32, classes=1000)
@operator(
    inputs={"logits": Input("rows classes"), "target": Input("rows", "int", targets)},
    attributes={"smoothing": [0.0, 0.1], "softcap": [0.0, 30.0]},
    sizes={"classes": Size(least=1)},
)
def cross_entropy(logits: Tensor, target: Tensor, *, smoothing: float, softcap: float) -> Tensor:
    return F.cross_entropy(
        capped(logits, softcap), target.long(), reduction="none", label_smoothing=smoothing
    )


def capped(logits: Tensor, softcap: float) -> Tensor:
    return softcap * torch.tanh(logits / softcap) if softcap else logits


def log_softmax(logits: Tensor) -> Tensor:
    peak, total = online_softmax(logits)
    return logits - peak - total.log()


def row_losses(log_p: Tensor, target: Tensor, smoothing: float) -> Tensor:
    own = -log_p.gather(1, target.long().clamp(min=0)[:, None])
    loss = (1 - smoothing) * own - smoothing * lane_mean(log_p) if smoothing else own
    return loss[:, 0].masked_fill(target == IGNORED, 0)


def capped_gradient(logits: Tensor, target: Tensor, smoothing: float, softcap: float) -> Tensor:
    """The gradient of each row's loss with respect to its capped logits."""
    classes = logits.shape[1]
    wanted = (torch.arange(classes) == target[:, None]) * (1 - smoothing) + smoothing / classes
    gradient = log_softmax(capped(logits, softcap)).exp() - wanted
    return gradient.masked_fill(target[:, None] == IGNORED, 0)


def cap_slope(logits: Tensor, softcap: float) -> Tensor | float:
    return 1 - torch.tanh(logits / softcap) ** 2 if softcap else 1.0


@right(cross_entropy, example={"smoothing": 0.1})
def chunked(logits: Tensor, target: Tensor, *, smoothing: float, softcap: float) -> Tensor:
    """The normaliser is merged from chunks of the classes."""
    return row_losses(log_softmax(capped(logits, softcap)), target, smoothing)


@right(cross_entropy, example={"softcap": 30.0})
def recomputed(
    logits: Tensor, target: Tensor, grad_out: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """The backward recomputes the probabilities from the logits."""
    gradient = capped_gradient(logits, target, smoothing, softcap) * cap_slope(logits, softcap)
    return gradient * grad_out[:, None]


@wrong(
    cross_entropy,
    cause="ignored target",
    when="smoothing target",
    example={"smoothing": 0.1},
    source="https://github.com/pytorch/pytorch/issues/73205",
)
def ignored_rows_smoothed(
    logits: Tensor, target: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """An ignored row still gets the uniform part of the smoothed loss."""
    log_p = log_softmax(capped(logits, softcap))
    loss = row_losses(log_p, target, 0)
    return (1 - smoothing) * loss - smoothing * lane_mean(log_p)[:, 0] if smoothing else loss


@wrong(
    cross_entropy,
    cause="padding",
    when="softcap logits classes",
    example={"softcap": 30.0},
    witness={"logits": plus(-100)},
)
def masked_lanes_capped(
    logits: Tensor, target: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """The cap turns the −inf of the masked lanes into −softcap, and so they count as classes."""
    log_p = log_softmax(capped(one_block(logits, -inf), softcap))
    return row_losses(log_p[:, : logits.shape[1]], target, smoothing)


@wrong(
    cross_entropy,
    cause="indexing grad_out",
    when="rows grad_out",
    source="https://github.com/ROCm/TransformerEngine/pull/336",
)
def scalar_grad_out(
    logits: Tensor, target: Tensor, grad_out: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """Every row loads the first element of grad_out, as if the loss were reduced."""
    gradient = capped_gradient(logits, target, smoothing, softcap) * cap_slope(logits, softcap)
    return gradient * grad_out[0]


@wrong(
    cross_entropy,
    cause="omitted softcap, ignored softcap",
    when="softcap logits",
    example={"softcap": 30.0},
    witness={"logits": times(10)},
)
def cap_not_differentiated(
    logits: Tensor, target: Tensor, grad_out: Tensor, *, smoothing: float, softcap: float
) -> Tensor:
    """The backward caps the logits, but lacks the cap's own derivative."""
    return capped_gradient(logits, target, smoothing, softcap) * grad_out[:, None]


@problem(rows=32, classes=500, log_q=lambda x: x.log_softmax(-1), p=lambda x: x.softmax(-1))
@operator(
    inputs={"log_q": Input("rows classes"), "p": Input("rows classes", values=(0, 1), grad=False)}
)
def kl_div(log_q: Tensor, p: Tensor) -> Tensor:
    return F.kl_div(log_q, p, reduction="none").sum(-1)


@right(kl_div)
def factored(log_q: Tensor, p: Tensor) -> Tensor:
    """A term is p·(log p − log q), with the logarithm masked where p is 0."""
    return lane_sum(p * (torch.where(p == 0, 0, p.log()) - log_q))[:, 0]


@wrong(kl_div, cause="overflow", when="p", witness={"p": lambda p: p * (p > 0.5)})
def log_of_zero(log_q: Tensor, p: Tensor) -> Tensor:
    """A probability of 0 gives 0·log 0, which is NaN."""
    return lane_sum(p * (p.log() - log_q))[:, 0]


@problem(rows=100, width=1000)
@operator(
    inputs={"x": Input("rows width"), "y": Input("rows width")},
    sizes={"rows": Size(least=1), "width": Size(least=1)},
)
def mse_loss(x: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(x, y)


@right(mse_loss)
def atomic_adds(x: Tensor, y: Tensor) -> Tensor:
    """Each block of 1,024 elements adds its share of the mean to one number."""
    shares = blocks((x - y).flatten() ** 2, 1024).sum(-1) / x.numel()
    return running_sums(shares, torch.float32)[-1]


@wrong(
    mse_loss,
    cause="omitted",
    when="rows width",
    example={"rows": 257, "width": 1021},
    witness={"rows": 3, "width": 101},
)
def grid_rounded_down(x: Tensor, y: Tensor) -> Tensor:
    """The grid has size // 256 blocks, or one, so the last partial block is not summed."""
    squares = (x - y).flatten() ** 2
    return lane_sum(squares[: max(len(squares) // 256, 1) * 256])[0] / len(squares)


@wrong(mse_loss, torch.bfloat16, cause="omitted", when="rows width", witness={"x": torch.tril})
def sampled(x: Tensor, y: Tensor) -> Tensor:
    """The mean of the first 32,768 elements stands in for that of all."""
    return lane_mean((x - y).flatten()[:32768] ** 2)[0]
