"""Kernels for operators.py. They are in torch, so that autograd gives their gradients."""

from itertools import pairwise

import torch

ARRAYS, AUTOGRAD = "torch", True
ACCEPTS = "all, no-invalid"
SCRATCH = {"add_rms_norm": "x"}

BLOCK = 32


def wide(tensor):
    """16-bit tensors are computed on in float32, and only the results are rounded."""
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32), copy=True)


def add_rms_norm(x, residual, weight, *, eps):
    total = wide(x) + wide(residual)
    residual.copy_(total)
    out = total / (total.square().sum(-1, keepdim=True) / x.shape[-1] + eps).sqrt()
    out = (out if weight is None else out * wide(weight)).to(x.dtype)
    x.detach().copy_(out.detach())  # as kernels do that leave their result where x was
    return out


def varlen_attention(q, k, v, offsets):
    """One sequence at a time, so that no score between two sequences is computed."""
    parts = []
    for start, stop in pairwise(offsets.tolist()):
        queries, keys, values = (wide(tensor[start:stop]) for tensor in (q, k, v))
        parts.append((queries @ keys.T / q.shape[-1] ** 0.5).softmax(-1) @ values)
    return torch.cat(parts).to(q.dtype)


def int8_matmul(a, b, a_scale, b_scale):
    sums = torch.zeros(len(a), b.shape[1], dtype=torch.int32)
    for start in range(0, len(b), BLOCK):
        sums += a[:, start : start + BLOCK].int() @ b[start : start + BLOCK].int()
    return (sums * torch.outer(a_scale, b_scale)).half()
