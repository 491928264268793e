"""Kernels that select."""

from math import inf

import torch
from torch import Tensor

from roicheck import Size, operator
from roicheck import Tensor as Input
from tools.score.development.selection import topk
from tools.score.kernel import right, wrong
from tools.score.problem import problem


@wrong(topk, cause="tie", when="x k", witness={"x": torch.round})
def masked_by_value(x: Tensor, *, k: int) -> tuple[Tensor, Tensor]:
    """Each round masks every element that equals its maximum, so repeated values are lost."""
    rounds = []
    for _ in range(k):
        rounds.append(best := x.max(1, keepdim=True))
        x = x.masked_fill(x == best.values, -inf)
    return torch.cat([r.values for r in rounds], 1), torch.cat([r.indices for r in rounds], 1)


@problem(rows=8, width=1000)
@operator(inputs={"x": Input("rows width")}, sizes={"width": Size(least=1)})
def argmin(x: Tensor) -> Tensor:
    return x.argmin(-1)


@right(argmin, torch.bfloat16)
def lowest_matching_index(x: Tensor) -> Tensor:
    """One pass finds the minimum, and another the lowest index that holds it."""
    is_least = (x == x.amin(1, keepdim=True)) | x.isnan()
    return torch.where(is_least, torch.arange(x.shape[1]), x.shape[1]).amin(1)


@wrong(argmin, cause="indexing, omitted width", when="width", example={"width": 20000})
def block_offset_forgotten(x: Tensor) -> Tensor:
    """The second pass over blocks of 2,048 gives the winner's index within its block."""
    return x.argmin(1) % 2048
