"""Kernels of attention and of its position encoding."""

import torch
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.development.attention import attention, logits, masked
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem, sliced, times
from tools.score.tiles import (
    as_dense,
    flash,
    steps,
)


@wrong(
    attention,
    torch.bfloat16,
    cause="carry",
    when="keys",
    example={"queries": 4, "keys": 1024},
    witness={"q": times(3)},
)
def splits_averaged(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """Decoding splits the keys by 256, and averages the splits without their normalisers."""
    scores = masked(logits(q, k), causal)
    if causal or q.shape[1] > 16:
        return flash(scores, v)
    parts = steps(k.shape[1], 256)
    return torch.stack([scores[..., part].softmax(-1) @ v[:, part] for part in parts]).mean(0)


@wrong(attention, cause="overflow, clamp", when="q k", witness={"q": plus(5), "k": plus(-5)})
def maximum_starts_at_zero(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The running maximum starts at 0, so a row of very negative scores gives 0 / 0."""
    return flash(masked(logits(q, k), causal), v, start=0.0)


@wrong(attention, cause="factor grad_k", when="depth", example={"queries": 48, "keys": 48})
def key_gradient_unscaled(
    q: Tensor, k: Tensor, v: Tensor, grad_out: Tensor, *, causal: bool
) -> tuple[Tensor, ...]:
    """The scale is folded into the keys, and their gradient never gets it."""
    weights, grad_weights = masked(logits(q, k), causal).softmax(-1), grad_out @ v.mT
    grad_scores = weights * (grad_weights - (weights * grad_weights).sum(-1, keepdim=True))
    return grad_scores @ (k * k.shape[-1] ** -0.5), grad_scores.mT @ q, weights.mT @ grad_out


@problem(heads=8, groups=2, queries=32, keys=128, depth=32)
@operator(
    inputs={
        "q": Input("heads queries depth"),
        "k": Input("groups keys depth"),
        "v": Input("groups keys depth"),
    },
    sizes={
        "groups": Size(least=1, most=8),
        "heads": Size(least=1, multiple="groups"),
        "keys": Size(least=1),
        "depth": Size(least=1, most=256),
    },
)
def grouped_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    k, v = (each.repeat_interleave(len(q) // len(each), 0) for each in (k, v))
    return logits(q, k).softmax(-1) @ v


@right(grouped_attention, torch.float16)
def heads_packed_as_queries(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The heads of a group are more rows of one flash attention."""
    return flash(logits(q.reshape(len(k), -1, q.shape[2]), k), v, torch.float16).view(q.shape)


@wrong(grouped_attention, cause="indexing", when="heads groups")
def group_by_remainder(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """A head's group is head % groups, where it should be head // heads per group."""
    group = torch.arange(len(q)) % len(k)
    return flash(logits(q, k[group]), v[group])


@problem(tokens=64, heads=4, half=32)
@operator(
    inputs={
        "x": Input("tokens heads 2*half"),
        "cos": Input("tokens half"),
        "sin": Input("tokens half"),
    }
)
def rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[1]
    turned = torch.cat([-x[..., half:], x[..., :half]], -1)
    return x * cos.repeat(1, 2)[:, None] + turned * sin.repeat(1, 2)[:, None]


def rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    (first, second), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


@right(rotary, torch.bfloat16)
def both_halves(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """One program turns both halves of a head, and rounds once."""
    return rotated(x, cos, sin)


@wrong(
    rotary, cause="strides cos, strides sin", when="cos sin", witness={"cos": sliced, "sin": sliced}
)
def dense_tables(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """The strides of x are passed, but the tables, often halves of one cache, are read as dense."""
    return rotated(x, as_dense(cos), as_dense(sin))
