"""Kernels of matrix products."""

import torch
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.development.matmul import linear, matmul
from tools.score.kernel import right, wrong
from tools.score.problem import problem
from tools.score.tiles import (
    cdiv,
    dot,
)


@wrong(matmul, cause="omitted", when="m n", example={"m": 160, "k": 64, "n": 96})
def last_group_of_tiles(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Tiles of 32 are walked in groups of up to four rows, and a short last one counts as full."""
    rows, columns = torch.arange(len(lhs)) // 32, torch.arange(rhs.shape[1]) // 32
    down, across = cdiv(len(rows), 32), cdiv(len(columns), 32)
    group, pid = min(down, 4), torch.arange(down * across)
    done = torch.zeros(down + group, across, dtype=torch.bool)
    done[pid // (group * across) * group + pid % group, pid % (group * across) // group] = True
    return torch.where(done[rows][:, columns], dot(lhs, rhs), 0)


@wrong(linear, cause="indexing bias", when="units", example={"units": 200})
def bias_of_the_first_tile(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The bias is read at a unit's place within its tile of 128, without the tile's offset."""
    return dot(x, weight.T) + bias[torch.arange(len(bias)) % 128]


@problem(batch=4, m=32, k=64, n=48)
@operator(inputs={"lhs": Input("batch m k"), "rhs": Input("batch k n")})
def bmm(lhs: Tensor, rhs: Tensor) -> Tensor:
    return torch.bmm(lhs, rhs)


@right(bmm, torch.float16)
def blocks_of_k(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The blocks of the shared axis are added up in float32."""
    return dot(lhs, rhs)


@wrong(bmm, cause="indexing rhs", when="batch m n")
def one_batch_stride(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Both operands step by m·k from one matrix to the next, which suits only square results."""
    offsets = torch.arange(len(rhs))[:, None] * lhs[0].numel() + torch.arange(rhs[0].numel())
    return dot(lhs, rhs.flatten()[offsets % rhs.numel()].view(rhs.shape))


@problem(m=16, k=256, n=32)
@operator(
    inputs={
        "lhs": Input("m k", "int8"),
        "rhs": Input("k n", "int8"),
        "scale": Input("n", values=(0.001, 0.01), grad=False),
    }
)
def int8_matmul(lhs: Tensor, rhs: Tensor, scale: Tensor) -> Tensor:
    return (lhs.to(scale.dtype) @ rhs.to(scale.dtype)) * scale


@right(int8_matmul)
def integer_accumulator(lhs: Tensor, rhs: Tensor, scale: Tensor) -> Tensor:
    """The products are added exactly, and scaled at the end."""
    return (lhs.double() @ rhs.double()).float() * scale


@wrong(int8_matmul, cause="indexing scale", when="n scale", example={"n": 192})
def scale_of_first_tile(lhs: Tensor, rhs: Tensor, scale: Tensor) -> Tensor:
    """The epilogue indexes the scales by the column within its tile of 128."""
    return (lhs.double() @ rhs.double()).float() * scale[torch.arange(len(scale)) % 128]
