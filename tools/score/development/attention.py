"""Kernels of attention, over all keys or a sliding window."""

from math import inf

import torch
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times
from tools.score.tiles import (
    blocks,
    dot,
    flash,
    joined,
    online_softmax,
    rounded,
)


@problem(heads=2, queries=128, keys=128, depth=64)
@operator(
    inputs={
        "q": Input("heads queries depth"),
        "k": Input("heads keys depth"),
        "v": Input("heads keys depth"),
    },
    attributes={"causal": [False, True]},
    sizes={"keys": Size(least=1), "depth": Size(least=1, most=256)},
)
def attention(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    return masked(logits(q, k), causal).softmax(-1) @ v


def logits(q: Tensor, k: Tensor) -> Tensor:
    return q @ k.mT * q.shape[-1] ** -0.5


def lags(scores: Tensor) -> Tensor:
    """How far each key lies before each query."""
    return torch.arange(scores.shape[-2])[:, None] - torch.arange(scores.shape[-1])


def masked(scores: Tensor, causal: bool) -> Tensor:
    return scores.masked_fill(lags(scores) < 0, -inf) if causal else scores


@right(attention, example={"causal": True})
def flash_attention(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The queries are scaled first, and the softmax is online."""
    return flash(masked(q * q.shape[-1] ** -0.5 @ k.mT, causal), v)


@right(attention, torch.bfloat16)
def flash_on_tensor_cores(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The weights are rounded to bfloat16 for their product with the values."""
    return flash(masked(logits(q, k), causal), v, torch.bfloat16)


@right(attention, example={"queries": 48, "keys": 80, "depth": 32})
def flash_backward(
    q: Tensor, k: Tensor, v: Tensor, grad_out: Tensor, *, causal: bool
) -> tuple[Tensor, ...]:
    """The weights are recomputed, and each row's correction is grad_out · out."""
    scores = masked(logits(q, k), causal)
    peak, total = online_softmax(scores)
    weights = (scores - peak).exp() / total
    delta = (grad_out * dot(weights, v)).sum(-1, keepdim=True)
    grad_scores = weights * (grad_out @ v.mT - delta) * q.shape[-1] ** -0.5
    return dot(grad_scores, k), dot(grad_scores.mT, q), dot(weights.mT, grad_out)


@wrong(
    attention,
    cause="shift, ignored causal",
    when="causal queries keys",
    example={"causal": True, "queries": 96},
)
def diagonal_at_bottom_right(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """With more keys than queries, the causal mask ends at the last key, not torch's way."""
    scores = logits(q, k)
    future = lags(scores) + max(k.shape[1] - q.shape[1], 0) < 0
    return flash(scores.masked_fill(future & causal, -inf), v)


@wrong(attention, torch.float16, cause="padding", when="keys causal queries", example={"keys": 120})
def masked_keys_score_zero(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The keys past the end of the last block are loaded as zeros, and their scores are kept."""
    k, v = (blocks(each.mT, 64).flatten(-2).mT for each in (k, v))
    return flash(masked(logits(q, k), causal), v, torch.float16)


@wrong(attention, torch.bfloat16, cause="carry", when="keys")
def output_not_rescaled(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """When the running maximum rises, the normaliser is rescaled but the output is not."""
    scores = masked(logits(q, k), causal)
    tiles = blocks(scores, 64, -inf)
    peaks = tiles.amax(-1).cummax(-1).values
    weights = joined((tiles - peaks[..., None]).exp(), k.shape[1])
    return rounded(weights, torch.bfloat16) @ v / online_softmax(scores)[1]


@wrong(attention, torch.bfloat16, cause="factor q, factor k", when="depth", example={"depth": 80})
def scale_of_depth_64(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The scale is the constant 1/8, which suits only heads of 64."""
    return flash(masked(q @ k.mT / 8, causal), v, torch.bfloat16)


@wrong(
    attention,
    cause="ignored causal",
    when="causal q k",
    example={"causal": True},
    witness={"q": times(100), "k": times(100)},
)
def finite_mask(q: Tensor, k: Tensor, v: Tensor, *, causal: bool) -> Tensor:
    """The mask subtracts 10,000, which a large enough score of a future key outweighs."""
    scores = logits(q, k)
    return flash(scores - 1e4 * ((lags(scores) < 0) & causal), v)


@problem(heads=2, tokens=160, depth=32, window=48)
@operator(
    inputs=dict.fromkeys(("q", "k", "v"), Input("heads tokens depth")),
    attributes={"window": [4, 1, 48]},
    sizes={"tokens": Size(most=2048), "depth": Size(least=1, most=256)},
)
def window_attention(q: Tensor, k: Tensor, v: Tensor, *, window: int) -> Tensor:
    return windowed(logits(q, k), window).softmax(-1) @ v


def windowed(scores: Tensor, window: int) -> Tensor:
    lag = lags(scores)
    return scores.masked_fill((lag < 0) | (lag >= window), -inf)


@right(window_attention, torch.float16)
def guarded_maximum(q: Tensor, k: Tensor, v: Tensor, *, window: int) -> Tensor:
    """The running maximum starts at the lowest finite number, so a masked block adds nothing."""
    return flash(windowed(logits(q, k), window), v, torch.float16)


@wrong(window_attention, torch.bfloat16, cause="shift window", when="window tokens")
def window_includes_both_ends(q: Tensor, k: Tensor, v: Tensor, *, window: int) -> Tensor:
    """A query sees `window` keys before its own, which is one too many."""
    return flash(windowed(logits(q, k), window + 1), v, torch.bfloat16)


@wrong(
    window_attention,
    cause="overflow",
    when="tokens window",
    source="https://github.com/pytorch/executorch/pull/10466",
)
def first_block_all_masked(q: Tensor, k: Tensor, v: Tensor, *, window: int) -> Tensor:
    """Where a query sees no key of the first block, exp(−inf − −inf) is NaN."""
    return flash(windowed(logits(q, k), window), v, start=-inf)
