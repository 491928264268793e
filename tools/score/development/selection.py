"""Kernels of argmax and top-k."""

from math import inf
from typing import Any

import torch
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.kernel import right, wrong
from tools.score.problem import plus, problem
from tools.score.tiles import (
    blocks,
)

ROWS = {"x": Input("rows width")}


@problem(rows=16, width=1000)
@operator(inputs=ROWS, sizes={"width": Size(least=1)})
def argmax(x: Tensor) -> Tensor:
    return x.argmax(-1)


@right(argmax)
def two_stages(x: Tensor) -> Tensor:
    """The first of the best blocks gives the first of its best columns."""
    tiles = blocks(x, 128, -inf)
    peaks, places = tiles.max(-1)
    block = peaks.argmax(-1, keepdim=True)
    return (block * tiles.shape[-1] + places.gather(1, block))[:, 0]


@wrong(
    argmax,
    cause="tie",
    when="x",
    witness={"x": torch.sign},
    source="https://github.com/pytorch/pytorch/issues/93630",
)
def last_of_equals(x: Tensor) -> Tensor:
    """The comparison is >=, so the last of equal maxima wins, where torch documents the first."""
    return x.shape[1] - 1 - x.flip(-1).argmax(-1)


@wrong(argmax, cause="clamp", when="x", witness={"x": plus(-10)})
def best_starts_at_zero(x: Tensor) -> Tensor:
    """The running maximum starts at 0, so a row of negative values gives index 0."""
    return x.clamp(min=0).argmax(-1)


SELECTS: dict[str, Any] = {
    "inputs": ROWS,
    "outputs": ["values", "indices"],
    "attributes": {"k": [4, 1]},
    "sizes": {"width": Size(least=4)},
}


def chosen(x: Tensor, values: Tensor, indices: Tensor) -> tuple[Tensor, ...]:
    """The values, and those at the indices. torch does not say which of equal values it takes."""
    return values, x.gather(1, indices)


def chosen_in_any_order(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(each.sort().values for each in chosen(*tensors))


@problem(rows=8, width=2048, canonical=chosen)
@operator(**SELECTS)
def topk(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k)
    return values, indices


@right(topk)
def merged_blocks(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    """Each block of 256 sorts its columns and offers its best k. Ties go to the lowest index."""
    tiles = blocks(x, 256, -inf)
    best, places = (each[..., :k] for each in tiles.sort(descending=True, stable=True))
    columns = places + tiles.shape[2] * torch.arange(tiles.shape[1])[:, None]
    values, order = (each[:, :k] for each in best.flatten(1).sort(descending=True, stable=True))
    return values, columns.flatten(1).gather(1, order)


@wrong(
    topk,
    cause="omitted",
    when="width k x",
    example={"width": 8192},
    witness={"x": lambda x: x.sort().values},
)
def one_candidate_per_block(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    """In a row of over 512, each warp's 32 columns offer only their best to the last stage."""
    size = 32 if x.shape[1] > 512 else 1
    peaks, places = blocks(x, size, -inf).max(-1)
    values, block = peaks.topk(k)
    return values, block * size + places.gather(1, block)


@wrong(
    topk,
    cause="omitted width, precision",
    when="width x",
    example={"width": 5000},
    witness={"x": lambda x: torch.linspace(1, 1.2, x.shape[1]).expand_as(x)},
)
def candidate_buffer_overflows(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    """A radix pass keeps only the first 4,096 values that are near enough to the top to count."""
    coarse = x.contiguous().view(torch.int32).bitwise_and(-(2**21)).view(torch.float32)
    is_candidate = ~(coarse < coarse.topk(k).values[:, -1:])
    values, indices = x.masked_fill(is_candidate.cumsum(1) > 4096, -inf).topk(k)
    return values, indices


@problem(rows=8, width=2048, canonical=chosen_in_any_order)
@operator(**SELECTS)
def unsorted_topk(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    values, indices = x.topk(k, sorted=False)
    return values, indices


@right(unsorted_topk)
def in_order_of_index(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    """The winners come in the order in which they lie in the row."""
    indices = x.topk(k).indices.sort().values
    return x.gather(1, indices), indices


@wrong(argmax, cause="overflow", when="width", example={"width": 100000})
def index_in_16_bits(x: Tensor) -> Tensor:
    """The index is packed into 16 bits beside the value, and wraps in a large vocabulary."""
    return x.argmax(1) & 0xFFFF
