"""A right kernel for each of operators.py, in other words than its reference."""

import torch

ARRAYS, AUTOGRAD = "torch", True
ACCEPTS = "no-all"
SCRATCH = {"uses_scratch": "x, grad_out"}


def add_and_scale(x, residual):
    residual += x
    return 0.3 * residual


def append(cache, new):
    cache[len(cache) - 1].copy_(new)


class Exp(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.out = x.data.exp_().clone()
        return context.out.clone()

    @staticmethod
    def backward(context, grad_out):
        return grad_out.data.mul_(context.out)


def uses_scratch(x):
    return Exp.apply(x)


def spoils_input(x, y):
    return y * x


def affine(x, gain, bias):
    return (x * (1 if gain is None else gain)).sin() + (0 if bias is None else bias)


def maybe_total(x, *, total):
    lse = x.logsumexp(-1)
    return (x - lse[:, None]).exp(), lse if total else None


def nested(pair, state):
    ends = {"high": pair[1] * pair[0], "low": pair[0] - pair[1]}
    return {"ends": ends, "sum": torch.addcmul(pair[0], pair[1], state["gain"])}


def large_ids(ids):
    return 1000 * ids * 100


def huge_ids(ids):
    return ids + 1


def positive(x):
    return ~(x <= 0)


def to_int8(x):
    return (x * (1 / 0.03)).clamp(-128, 127).round().to(torch.int8)


def to_float8(x):
    return (x * (1 / 0.03)).clamp(-448, 448).to(torch.float8_e4m3fn)


def from_float8(x, scale):
    return (x.float().T * scale).T.bfloat16()


def high_nibble(x):
    return x // 16


def rotate(x, turns):
    a, b, cos, sin = x[:, 0::2], x[:, 1::2], turns.real, turns.imag
    return torch.complex(a * cos - b * sin, a * sin + b * cos)


def segment_sums(x, offsets):
    at = torch.arange(len(x))
    return ((offsets[:-1, None] <= at) & (at < offsets[1:, None])).to(x.dtype) @ x


def clip_grad(x):
    return (0.3 * x).clamp(-0.3, 0.3)


def times_channels(x, *, channels):
    return channels * x


def keeps_state(x):
    return x.cos()


class BatchNorm(torch.nn.BatchNorm1d):
    unbiased = True

    def forward(self, x):
        mean = x.mean(0)
        variance = (x - mean).square().mean(0)
        self.running_mean = self.running_mean.lerp(mean.detach(), self.momentum)
        self.running_var.lerp_(x.detach().var(0, self.unbiased), self.momentum)
        self.num_batches_tracked += 1
        return (x - mean) * (variance + self.eps).rsqrt() * self.weight + self.bias


batch_norm = BatchNorm(3)
