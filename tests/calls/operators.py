"""Operators with every form that a call can have. right.py and wrong.py have a kernel for each."""

import numpy as np
import torch

from roicheck import Size, Tensor, operator

ROWS, WIDTH = Tensor("rows width"), Tensor("width")
SOME = {"width": Size(least=1)}


@operator(inputs={"x": ROWS, "residual": Tensor("rows width", inplace=True)})
def add_and_scale(x, residual):
    residual.add_(x)
    return residual * 0.3


@operator(
    inputs={
        "cache": Tensor("slots width", inplace=True, grad=False),
        "new": Tensor("width", grad=False),
    },
    sizes={"slots": Size(least=1)},
)
def append(cache, new):
    cache[-1] = new


@operator(inputs={"x": ROWS})
def uses_scratch(x):
    return x.exp()


@operator(inputs={"x": ROWS, "y": ROWS})
def spoils_input(x, y):
    return x * y


@operator(
    inputs={
        "x": ROWS,
        "gain": Tensor("width", optional=True),
        "bias": Tensor("width", optional=True),
    }
)
def affine(x, gain, bias):
    x = x if gain is None else x * gain
    return x.sin() if bias is None else x.sin() + bias


@operator(inputs={"x": ROWS}, attributes={"total": [True, False]}, outputs="out, lse", sizes=SOME)
def maybe_total(x, *, total):
    return x.softmax(-1), x.logsumexp(-1) if total else None


@operator(inputs={"pair": (ROWS, ROWS), "state": {"gain": WIDTH}}, outputs="sum, low, high")
def nested(pair, state):
    a, b = pair
    return {"sum": a + b * state["gain"], "ends": {"low": a - b, "high": a * b}}


@operator(inputs={"ids": Tensor("n", "int64", values=(0, 50_000))})
def large_ids(ids):
    return ids * 100_000


@operator(inputs={"ids": Tensor("n", "int64", values=(2**60, 2**60 + 1000))})
def huge_ids(ids):
    return ids + 1


@operator(inputs={"x": Tensor("rows width", grad=False)})
def positive(x):
    return x > 0


@operator(inputs={"x": Tensor("rows width", grad=False)})
def to_int8(x):
    return (x / 0.03).round().clamp(-128, 127).to(torch.int8)


@operator(inputs={"x": Tensor("rows width", grad=False)})
def to_float8(x):
    return (x / 0.03).clamp(-448, 448).to(torch.float8_e4m3fn)


@operator(inputs={"x": Tensor("rows width", "float8_e5m2"), "scale": Tensor("rows", "float32")})
def from_float8(x, scale):
    return (x.float() * scale[:, None]).bfloat16()


@operator(inputs={"x": Tensor("rows width", "uint8")})
def high_nibble(x):
    return x >> 4


@operator(inputs={"x": Tensor("rows 2*width"), "turns": Tensor("rows width", "complex64")})
def rotate(x, turns):
    pairs = torch.complex(x[:, 0::2], x[:, 1::2])
    return pairs * turns


def segments(rng, sizes):
    lengths = rng.integers(0, 2 + sizes["tokens"] // max(sizes["batch"], 1), sizes["batch"])
    return {"offsets": np.r_[0, lengths.cumsum()], "x": rng.uniform(1, 2, lengths.sum())}


@operator(inputs={"x": Tensor("tokens"), "offsets": Tensor("batch+1", "int")}, draw=segments)
def segment_sums(x, offsets):
    owner = torch.arange(len(offsets) - 1).repeat_interleave(offsets.diff())
    return x.new_zeros(len(offsets) - 1).index_add(0, owner, x)


@operator(inputs={"x": ROWS})
def clip_grad(x):
    return x.clamp(-1, 1) * 0.3


@operator(
    inputs={"x": Tensor("n c h w", layout=True, grad=False)}, attributes={"channels": [11, 13]}
)
def times_channels(x, *, channels):
    return x * channels


@operator(inputs={"x": ROWS})
def keeps_state(x):
    return x.cos()


batch_norm = operator(inputs={"x": Tensor("rows 3")}, name="batch_norm")(torch.nn.BatchNorm1d(3))
