"""Kernels for the declared operators, in NumPy, that work by blocks as fast ones do."""

import numpy as np

BLOCK = 32


def blocks(size):
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return powers / powers.sum(-1, keepdims=True)


def softmax_grad(x, grad_out):
    out = softmax(x)
    return out * (grad_out - (grad_out * out).sum(-1, keepdims=True))


def matmul(a, b):
    out = np.zeros((len(a), b.shape[1]), a.dtype)
    for block in blocks(len(b)):
        out += a[:, block] @ b[block]
    return out


def matmul_grad(a, b, grad_out):
    return matmul(grad_out, b.T), matmul(a.T, grad_out)


def scores_of(q, k, keys, causal):
    scores = q @ k[:, keys].mT / q.shape[-1] ** 0.5
    tokens = np.arange(q.shape[1])
    return np.where(causal & (tokens[keys] > tokens[:, None]), -np.inf, scores)


def attention(q, k, v, *, causal):
    """One pass over the keys, with a running maximum."""
    out, total = np.zeros_like(q), np.zeros_like(q[..., :1])
    peak = total - np.inf
    for keys in blocks(k.shape[1]):
        scores = scores_of(q, k, keys, causal)
        before, peak = peak, np.maximum(peak, scores.max(-1, keepdims=True))
        powers, decay = np.exp(scores - peak), np.exp(before - peak)
        total = total * decay + powers.sum(-1, keepdims=True)
        out = out * decay + powers @ v[:, keys]
    return out / total


def attention_grad(q, k, v, grad_out, *, causal):
    scores = scores_of(q, k, slice(None), causal)
    grad_scores = softmax_grad(scores, grad_out @ v.mT) / q.shape[-1] ** 0.5
    return grad_scores @ k, grad_scores.mT @ q, softmax(scores).mT @ grad_out
