"""Kernels of a matrix product and of a linear layer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from roicheck import Tensor as Input
from roicheck import operator
from tools.score.kernel import right, wrong
from tools.score.problem import parameter, problem, transposed
from tools.score.tiles import (
    CACHE,
    as_dense,
    blocks,
    cdiv,
    dot,
    rounded,
    running_sums,
    steps,
    tf32,
)


@problem(m=96, k=256, n=80)
@operator(inputs={"lhs": Input("m k"), "rhs": Input("k n")})
def matmul(lhs: Tensor, rhs: Tensor) -> Tensor:
    return lhs @ rhs


def partial_products(lhs: Tensor, rhs: Tensor, size: int) -> Tensor:
    """The product of each block of the shared axis, along a last axis."""
    return torch.einsum("mbk,nbk->mnb", blocks(lhs, size), blocks(rhs.T, size))


@right(matmul)
def split_k(lhs: Tensor, rhs: Tensor) -> Tensor:
    """Four programs share each sum, and take every fourth term."""
    return torch.stack([lhs[:, part::4] @ rhs[part::4] for part in range(4)]).sum(0)


@right(matmul, torch.bfloat16)
def float32_accumulator(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The blocks of the shared axis are added up in float32."""
    return dot(lhs, rhs)


@wrong(matmul, cause="omitted", when="m n", example={"m": 128, "k": 64, "n": 128})
def tile_numbers_both_modulo(lhs: Tensor, rhs: Tensor) -> Tensor:
    """A program's row and column of tiles are both pid % count, so some tiles have none."""
    rows, columns = torch.arange(len(lhs)) // 64, torch.arange(rhs.shape[1]) // 64
    done = torch.zeros(cdiv(len(rows), 64), cdiv(len(columns), 64), dtype=torch.bool)
    pid = torch.arange(done.numel())
    done[pid % done.shape[0], pid % done.shape[1]] = True
    return torch.where(done[rows][:, columns], dot(lhs, rhs), 0)


@wrong(matmul, cause="omitted k", when="k", example={"m": 8, "k": 16387, "n": 8})
def split_k_remainder(lhs: Tensor, rhs: Tensor) -> Tensor:
    """A sum of over 4,096 terms is split into eight equal parts, and the rest is lost."""
    k = len(rhs) // 8 * 8 if len(rhs) > 4096 else len(rhs)
    return dot(lhs[:, :k], rhs[:k])


@wrong(matmul, cause="precision", example={"k": 1024})
def tensor_cores_unasked(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The float32 operands are rounded to TF32, as `tl.dot` does by default."""
    return dot(tf32(lhs), tf32(rhs))


@wrong(matmul, cause="strides rhs", when="rhs", witness={"rhs": transposed})
def row_major_assumed(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The right operand is read as row-major, even when it is a transposed weight."""
    return dot(lhs, as_dense(rhs))


@wrong(
    matmul,
    torch.bfloat16,
    cause="omitted k",
    when="k",
    example={"m": 32, "k": 4104, "n": 32},
    witness={"k": 72},
)
def last_partial_block(lhs: Tensor, rhs: Tensor) -> Tensor:
    """After its first block of 32, the loop over the shared axis takes only full ones."""
    k = max(len(rhs) // 32, 1) * 32
    return dot(lhs[:, :k], rhs[:k])


@wrong(
    matmul,
    torch.float16,
    cause="precision",
    when="k",
    example={"m": 16, "k": 8192, "n": 16},
    witness={"lhs": torch.abs, "rhs": torch.abs},
)
def float16_accumulator(lhs: Tensor, rhs: Tensor) -> Tensor:
    """The accumulator is float16, and is rounded after every 16 terms."""
    return running_sums(partial_products(lhs, rhs, 16), torch.float16)[..., -1]


@problem(rows=32, features=256, units=64, weight=parameter, bias=parameter)
@operator(
    inputs={"x": Input("rows features"), "weight": Input("units features"), "bias": Input("units")}
)
def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.linear(x, weight, bias)


@right(linear)
def bias_first(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The accumulator starts at the bias."""
    return sum((x[:, part] @ weight[:, part].T for part in steps(x.shape[1], 32)), bias)


@wrong(linear, cause="factor bias", when="features bias", example={"features": 2048})
def bias_in_every_split(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Each split of 512 features runs the epilogue, and so adds the bias."""
    return (partial_products(x, weight.T, 512) + bias[:, None]).sum(-1)


@wrong(linear, cause="stale", when="weight")
def packed_weight_cached(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The weight is transposed once for each shape, and kept."""
    return dot(x, CACHE.setdefault(weight.shape, weight.T.clone())) + bias


@wrong(linear, cause="precision")
def half_inside(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """The float32 operands are cast to float16 for speed."""
    return dot(rounded(x, torch.float16), rounded(weight, torch.float16).T) + bias
