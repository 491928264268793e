"""A kernel with one fault for each of operators.py."""

import itertools

import right
import torch

ARRAYS, AUTOGRAD = "torch", True
ACCEPTS = "no-all"
SCRATCH = {"uses_scratch": "x"}  # but it overwrites grad_out too


def add_and_scale(x, residual):
    return 0.3 * (residual + x)


def append(cache, new):
    cache[0] = new


def uses_scratch(x):
    return right.uses_scratch(x)


def spoils_input(x, y):
    out = x.clone() * y.clone()
    y.data.zero_()
    return out


def affine(x, gain, bias):
    return right.affine(x, gain, None if bias is None else bias.detach())


def maybe_total(x, *, total):
    return x.softmax(-1), None


def nested(pair, state):
    return right.nested(pair[::-1], state)


def large_ids(ids):
    return (ids * 100_000).int()


def huge_ids(ids):
    return ids + 101


def positive(x):
    return x <= 0


def to_int8(x):
    return (x / 0.03).clamp(-128, 127).to(torch.int8)  # it truncates


def to_float8(x):
    bits = (x / 0.03).clamp(-448, 448).view(torch.int32)
    return (bits >> 20 << 20).view(torch.float32).to(torch.float8_e4m3fn)  # it truncates


def from_float8(x, scale):
    return right.from_float8(x, scale).half()


def high_nibble(x):
    return (x.view(torch.int8) >> 4).view(torch.uint8)  # it extends the sign


def rotate(x, turns):
    return right.rotate(x, turns.conj())


def segment_sums(x, offsets):
    return right.segment_sums(x, offsets + 1)


def clip_grad(x):
    return 0.3 * (x + (x.clamp(-1, 1) - x).detach())


def times_channels(x, *, channels):
    return x.shape[1] * x


_calls = itertools.count()


def keeps_state(x):
    return x.cos() + next(_calls) % 3 // 2


batch_norm = right.BatchNorm(3)
batch_norm.unbiased = False
