"""The moves of a tiled GPU kernel, made for all of its programs at once."""

from collections.abc import Iterator
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

# What a kernel keeps between calls. Each new launcher empties it.
CACHE: dict[Any, Tensor] = {}
LOWEST = torch.finfo(torch.float32).min


def cdiv(count: int, size: int) -> int:
    return -(-count // size)


def next_power_of_2(count: int) -> int:
    return 1 << (count - 1).bit_length()


def blocks(x: Tensor, size: int, other: float = 0.0) -> Tensor:
    """Load the last axis in blocks of at most `size`, with `other` in the masked lanes."""
    size = min(size, next_power_of_2(x.shape[-1]))
    return F.pad(x, (0, -x.shape[-1] % size), value=other).unflatten(-1, (-1, size))


def one_block(x: Tensor, other: float = 0.0) -> Tensor:
    """Load the last axis as one block, whose size is a power of two."""
    return blocks(x, next_power_of_2(x.shape[-1]), other).squeeze(-2)


def joined(tiles: Tensor, length: int) -> Tensor:
    """Store blocks as one axis, without their masked lanes."""
    return tiles.flatten(-2)[..., :length]


def steps(count: int, least: int = 64) -> Iterator[slice]:
    """The blocks of a loop. They grow with a long axis, so that there are at most 16."""
    size = max(least, next_power_of_2(count) // 16)
    return (slice(start, start + size) for start in range(0, count, size))


def shifted(x: Tensor, first: float = 0.0) -> Tensor:
    """Move the last axis up by one, as an exclusive scan does."""
    return F.pad(x, (1, 0), value=first)[..., :-1]


def lane_sum(x: Tensor) -> Tensor:
    """Sum the last axis as 128 threads do: each adds its own elements, and then they reduce."""
    return blocks(x, 128).sum(-2).sum(-1, keepdim=True)


def lane_mean(x: Tensor) -> Tensor:
    return lane_sum(x) / x.shape[-1]


def running_sums(parts: Tensor, dtype: torch.dtype) -> Tensor:
    """The values of an accumulator of this type, as it adds up the last axis one by one."""
    sums = [torch.zeros(parts.shape[:-1], dtype=dtype)]
    for part in parts.to(dtype).unbind(-1):
        sums.append(sums[-1] + part)
    return torch.stack(sums[1:], -1).float()


def online_softmax(x: Tensor) -> tuple[Tensor, Tensor]:
    """The maximum of the last axis and the sum of exp(x − maximum), merged from blocks."""
    tiles = blocks(x, 256, -inf)
    peaks = tiles.amax(-1).clamp(min=LOWEST)
    sums = (tiles - peaks[..., None]).exp().sum(-1)
    peak = peaks.amax(-1, keepdim=True)
    return peak, (sums * (peaks - peak).exp()).sum(-1, keepdim=True)


def flash(
    scores: Tensor, v: Tensor, dtype: torch.dtype = torch.float32, start: float = LOWEST
) -> Tensor:
    """softmax(scores) @ v in one pass over the keys, with weights rounded to `dtype` for the dot.

    The running maximum begins at `start`.
    """
    peak, total, out = torch.tensor(start), torch.zeros(()), torch.zeros(())
    for keys in steps(scores.shape[-1]):
        old, peak = peak, torch.maximum(peak, scores[..., keys].amax(-1, keepdim=True))
        weights, rescale = (scores[..., keys] - peak).exp(), (old - peak).exp()
        total = total * rescale + weights.sum(-1, keepdim=True)
        out = out * rescale + rounded(weights, dtype) @ v[..., keys, :]
    return out / total


def dot(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, with a float32 accumulator over blocks of the shared axis."""
    products = (a[..., part] @ b[..., part, :] for part in steps(a.shape[-1], 32))
    return sum(products, torch.zeros(()))


def windows(x: Tensor, stride: int, dilation: int = 1) -> Tensor:
    """The 3×3 windows of padded planes, along two more axes."""
    span = 2 * dilation + 1
    return x.unfold(2, span, stride).unfold(3, span, stride)[..., ::dilation, ::dilation]


def rounded(x: Tensor, dtype: torch.dtype) -> Tensor:
    return x.to(dtype).to(x.dtype)


def tf32(x: Tensor) -> Tensor:
    """Round float32 to the 11 significant bits that a tensor core multiplies."""
    return ((x.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


def as_dense(x: Tensor) -> Tensor:
    """What a kernel reads that takes a pointer and no strides. It wraps at the end of the view."""
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
    return x.as_strided((span,), (1,))[torch.arange(x.numel()) % span].view(x.shape)
