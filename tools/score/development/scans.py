"""Kernels of a cumulative sum and of a linear recurrence."""

import torch
import torch.nn.functional as F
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


@problem(outer=2, length=3000, inner=4)
@operator(inputs={"x": Input("outer length inner")})
def cumsum(x: Tensor) -> Tensor:
    return x.cumsum(1)


def block_scans(x: Tensor, size: int) -> Tensor:
    """The scan within each block of the middle axis, which is moved to the end."""
    return blocks(x.mT, size).cumsum(-1)


def with_carries(scans: Tensor, carries: Tensor, length: int) -> Tensor:
    return joined(scans + shifted(carries)[..., None], length).mT.contiguous()


@right(cumsum)
def scan_then_propagate(x: Tensor) -> Tensor:
    """Each block is scanned alone, and then gets the total of those before it."""
    scans = block_scans(x, 256)
    return with_carries(scans, running_sums(scans[..., -1], torch.float32), x.shape[1])


@wrong(cumsum, cause="carry, omitted length", when="length")
def carry_of_last_block(x: Tensor) -> Tensor:
    """The carry is set to a block's total and not added to, so the third block of 1,024 is off."""
    scans = block_scans(x, 1024)
    return with_carries(scans, scans[..., -1], x.shape[1])


@wrong(
    cumsum,
    cause="omitted",
    when="inner",
    example={"outer": 1, "length": 2, "inner": 70000},
    source="https://github.com/PaddlePaddle/Paddle/pull/43722",
)
def grid_limit(x: Tensor) -> Tensor:
    """The inner axis is the grid's second, which ends at 65,535."""
    out = x.cumsum(1)
    out[..., 65535:] = 0
    return out


@wrong(
    cumsum,
    torch.float16,
    cause="precision, carry",
    when="length",
    example={"length": 16000, "inner": 1},
    witness={"x": lambda x: torch.full_like(x, 0.3)},
)
def carry_in_half(x: Tensor) -> Tensor:
    """The carry between warps of 32 is kept in float16."""
    scans = block_scans(x, 32)
    return with_carries(scans, running_sums(scans[..., -1], torch.float16), x.shape[1])


@problem(rows=8, length=512)
@operator(inputs={"decay": Input("rows length", values=(0, 1)), "x": Input("rows length")})
def linear_recurrence(decay: Tensor, x: Tensor) -> Tensor:
    """h[t] = decay[t]·h[t − 1] + x[t], by doubling the distance that each element has seen."""
    for step in (2**power for power in range((x.shape[1] - 1).bit_length())):
        x = x + decay * F.pad(x[:, :-step], (step, 0))
        decay = decay * F.pad(decay[:, :-step], (step, 0), value=1)
    return x.clone()


def serial(decay: Tensor, x: Tensor) -> Tensor:
    states = [x[..., 0]]
    for at in range(1, x.shape[-1]):
        states.append(decay[..., at] * states[-1] + x[..., at])
    return torch.stack(states, -1)


def by_chunks(decay: Tensor, x: Tensor) -> Tensor:
    """Run each chunk of 16 from zero, and add what the chunks before it leave."""
    if x.shape[-1] <= 16:
        return serial(decay, x)
    local, kept = serial(blocks(decay, 16), blocks(x, 16)), blocks(decay, 16).cumprod(-1)
    entering = shifted(by_chunks(kept[..., -1], local[..., -1]))
    return joined(local + kept * entering[..., None], x.shape[-1])


@right(linear_recurrence)
def chunked(decay: Tensor, x: Tensor) -> Tensor:
    """The states between chunks follow a recurrence of their own."""
    return by_chunks(decay, x)


@wrong(
    linear_recurrence,
    cause="carry, omitted length",
    when="length decay",
    witness={"decay": lambda a: 1 - a / 50},
)
def short_memory(decay: Tensor, x: Tensor) -> Tensor:
    """A chunk of 32 hears only from the one before it, since random decays forget the rest."""
    local, kept = serial(blocks(decay, 32), blocks(x, 32)), blocks(decay, 32).cumprod(-1)
    return joined(local + kept * shifted(local[..., -1])[..., None], x.shape[1])


@wrong(
    linear_recurrence,
    cause="overflow",
    when="length decay",
    example={"length": 48},
    witness={"decay": times(0.1)},
)
def divided_by_product(decay: Tensor, x: Tensor) -> Tensor:
    """The recurrence is a cumsum of x over the product of the decays, which underflows."""
    product = decay.cumprod(1)
    return product * (x / product).cumsum(1)
