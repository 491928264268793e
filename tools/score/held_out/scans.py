"""Kernels of scans."""

import torch
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.kernel import right, wrong
from tools.score.problem import problem, times
from tools.score.tiles import (
    blocks,
    joined,
    running_sums,
    shifted,
)

ROWS = {"x": Input("rows length")}


@problem(rows=8, length=1000)
@operator(inputs=ROWS)
def reverse_cumsum(x: Tensor) -> Tensor:
    return x.flip(1).cumsum(1).flip(1)


def suffix_sums(tiles: Tensor) -> Tensor:
    return tiles.flip(-1).cumsum(-1).flip(-1)


@right(reverse_cumsum)
def suffixes_of_blocks(x: Tensor) -> Tensor:
    """Each block sums its own suffixes, and gets the total of the later blocks."""
    local = suffix_sums(blocks(x, 64))
    later = shifted(local[..., 0].flip(-1).cumsum(-1)).flip(-1)
    return joined(local + later[..., None], x.shape[1])


@wrong(reverse_cumsum, cause="carry, omitted length", when="length")
def partial_block_not_carried(x: Tensor) -> Tensor:
    """A last block of fewer than 256 is scanned apart, and its total never joins the carry."""
    full = x.shape[1] // 256 * 256
    return torch.cat([suffix_sums(x[:, :full]), suffix_sums(x[:, full:])], 1)


@wrong(reverse_cumsum, torch.bfloat16, cause="precision", when="length", witness={"x": torch.abs})
def accumulator_of_input_type(x: Tensor) -> Tensor:
    """Each thread adds its run of up to 1,024 in bfloat16, and only the carries are float32."""
    local = running_sums(blocks(x.flip(1), 1024), torch.bfloat16)
    return joined(local + shifted(local[..., -1].cumsum(-1))[..., None], x.shape[1]).flip(1)


@problem(rows=8, length=1000)
@operator(inputs=ROWS)
def logcumsumexp(x: Tensor) -> Tensor:
    return x.logcumsumexp(1)


@right(logcumsumexp)
def doubling(x: Tensor) -> Tensor:
    """Each step joins an element with the one twice as far back."""
    for step in (2**power for power in range((x.shape[1] - 1).bit_length())):
        x = torch.cat([x[:, :step], torch.logaddexp(x[:, step:], x[:, :-step])], 1)
    return x.clone()


@wrong(logcumsumexp, cause="overflow", when="x", witness={"x": times(50)})
def maximum_of_whole_row(x: Tensor) -> Tensor:
    """The whole row's maximum is subtracted, so a prefix far below it underflows."""
    peak = x.amax(1, keepdim=True)
    return (x - peak).exp().cumsum(1).log() + peak
