"""Kernels for the declared operators, in NumPy, that work by blocks as fast ones do."""

import numpy as np

BLOCK = 32


def blocks(size):
    return [slice(start, start + BLOCK) for start in range(0, size, BLOCK)]


def wide(tensor):
    """16-bit tensors are computed on in float32, and only the results are rounded."""
    return tensor.astype(np.promote_types(tensor.dtype, np.float32), copy=False)


def softmax(x):
    powers = np.exp(wide(x) - x.max(-1, keepdims=True, initial=-np.inf))
    return (powers / powers.sum(-1, keepdims=True)).astype(x.dtype, copy=False)


def softmax_grad(x, grad_out):
    out = softmax(wide(x))
    return (out * (grad_out - (grad_out * out).sum(-1, keepdims=True))).astype(x.dtype, copy=False)


def matmul(a, b):
    out = np.zeros((len(a), b.shape[1]), wide(a).dtype)
    for block in blocks(len(b)):
        out += wide(a[:, block]) @ b[block]
    return out.astype(a.dtype, copy=False)


def matmul_grad(a, b, grad_out):
    return matmul(grad_out, b.T), matmul(a.T, grad_out)


def scores_of(q, k, keys, causal):
    scores = wide(q) @ k[:, keys].mT / q.shape[-1] ** 0.5
    tokens = np.arange(q.shape[1])
    return np.where(causal & (tokens[keys] > tokens[:, None]), -np.inf, scores)


def attention(q, k, v, *, causal):
    """One pass over the keys, with a running maximum."""
    out = np.zeros_like(wide(q))
    total = np.zeros_like(out[..., :1])
    peak = total - np.inf
    for keys in blocks(k.shape[1]):
        scores = scores_of(q, k, keys, causal)
        before, peak = peak, np.maximum(peak, scores.max(-1, keepdims=True))
        powers, decay = np.exp(scores - peak), np.exp(before - peak)
        total = total * decay + powers.sum(-1, keepdims=True)
        out = out * decay + powers @ v[:, keys]
    return (out / total).astype(q.dtype, copy=False)


def attention_grad(q, k, v, grad_out, *, causal):
    scores = scores_of(q, k, slice(None), causal)
    grad_scores = softmax_grad(scores, wide(grad_out) @ v.mT) / q.shape[-1] ** 0.5
    grads = grad_scores @ k, grad_scores.mT @ q, softmax(scores).mT @ grad_out
    return tuple(grad.astype(q.dtype, copy=False) for grad in grads)
