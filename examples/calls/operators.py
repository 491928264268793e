"""Three operators whose calls are more than floating tensors in and out.

roicheck run --operators examples/calls/operators.py --impl examples/calls/kernels.py
"""

import numpy as np
import torch

from roicheck import Size, Tensor, operator


@operator(
    inputs={
        "x": Tensor("rows width"),
        "residual": Tensor("rows width", inplace=True),
        "weight": Tensor("width", values=(0.5, 2), optional=True),
    },
    attributes={"eps": [1e-6, 1e-2]},
    sizes={"width": Size(least=1)},
)
def add_rms_norm(x, residual, weight, *, eps):
    residual += x
    out = residual * torch.rsqrt(residual.square().mean(-1, keepdim=True) + eps)
    return out if weight is None else out * weight


def sequences(rng, batch, tokens):
    """The offsets of `batch` sequences that share the tokens. Some may be empty."""
    cuts = np.sort(rng.integers(0, tokens + 1, batch - 1))
    return {"offsets": np.concatenate([[0], cuts, [tokens]])}


@operator(
    inputs={
        **{name: Tensor("tokens depth") for name in ("q", "k", "v")},
        "offsets": Tensor("batch+1", "int"),
    },
    sizes={"batch": Size(least=1, most=64), "tokens": Size(most=300), "depth": Size(1, 128)},
    draw=sequences,
)
def varlen_attention(q, k, v, offsets):
    sequence = torch.searchsorted(offsets, torch.arange(len(q)), right=True)
    scores = q @ k.T / q.shape[-1] ** 0.5
    return scores.masked_fill(sequence[:, None] != sequence, -torch.inf).softmax(-1) @ v


@operator(
    inputs={
        "a": Tensor("m k", "int8"),
        "b": Tensor("k n", "int8"),
        "a_scale": Tensor("m", "float32", values=(0.001, 0.1), grad=False),
        "b_scale": Tensor("n", "float32", values=(0.001, 0.1), grad=False),
    },
)
def int8_matmul(a, b, a_scale, b_scale):
    return ((a.long() @ b.long()) * a_scale[:, None] * b_scale).half()
