"""Four operators, each declared by its reference.

roicheck run --operators examples/declared/operators.py --impl examples/declared/kernels.py
"""

import torch

from roicheck import Size, Tensor, operator


@operator(
    inputs={"x": Tensor("rows width"), "weight": Tensor("width", values=(0.5, 2))},
    attributes={"eps": [1e-6, 1e-2]},
    large={"rows": 8192, "width": 4096},
)
def rms_norm(x, weight, *, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps) * weight


@operator(inputs={"x": Tensor("rows width")}, large={"rows": 4096, "width": 4096})
def softmax(x):
    return torch.softmax(x, -1)


@operator(inputs={"a": Tensor("m k"), "b": Tensor("k n")}, large={"m": 1024, "k": 1024, "n": 1024})
def matmul(a, b):
    return a @ b


@operator(
    inputs={name: Tensor("heads tokens depth") for name in ("q", "k", "v")},
    attributes={"causal": [False, True]},
    sizes={"depth": Size(least=1, most=128)},
    large={"heads": 8, "tokens": 512, "depth": 64},
)
def attention(q, k, v, *, causal):
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if causal:
        scores = scores.masked_fill(torch.ones_like(scores, dtype=bool).triu(1), -torch.inf)
    return scores.softmax(-1) @ v
