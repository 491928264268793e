"""The same kernels, each with one fault that `allclose` on a small random input lets through."""

import kernels
import numpy as np


def softmax(x):
    # The maximum starts at 0, so a row far below that vanishes.
    powers = np.exp(x - x.max(-1, keepdims=True, initial=0))
    return powers / powers.sum(-1, keepdims=True)


def matmul(a, b):
    # After the first block, only full blocks are summed.
    summed = len(b) // kernels.BLOCK * kernels.BLOCK or len(b)
    return kernels.matmul(a[:, :summed], b[:summed])


def attention(q, k, v, *, causal):
    out = kernels.attention(q, k, v, causal=causal)
    # The mask is applied in the first block of queries only.
    out[:, kernels.BLOCK :] = kernels.attention(q, k, v, causal=False)[:, kernels.BLOCK :]
    return out
