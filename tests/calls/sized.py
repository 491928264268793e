"""Operators whose kernels break only at real sizes, or on telling values."""

import torch
import torch.nn.functional as F

from roicheck import Size, Tensor, operator

ROWS = {"x": Tensor("rows width", grad=False)}
SOME = {"width": Size(least=1)}


@operator(inputs={"a": Tensor("m k", grad=False), "b": Tensor("k n", grad=False)})
def product(a, b):
    return a @ b


@operator(inputs=ROWS, sizes=SOME)
def top_index(x):
    return x.argmax(1)


@operator(inputs={"x": Tensor("rows length width", grad=False)})
def running_sum(x):
    return x.cumsum(1)


@operator(inputs=ROWS, large={"rows": 4, "width": 1536})
def shares(x):
    return x.softmax(1)


@operator(inputs=ROWS, sizes=SOME, attributes={"softcap": [0.0, 30.0]})
def capped_loss(x, *, softcap):
    logits = softcap * torch.tanh(x / softcap) if softcap else x
    return F.cross_entropy(logits, torch.zeros(len(x), dtype=torch.long), reduction="none")


@operator(inputs=ROWS, sizes=SOME)
def to_int8(x):
    return (x / (x.abs().amax(1, keepdim=True) / 127)).round().to(torch.int8)


@operator(inputs={"x": Tensor("tokens", grad=False)}, large={"tokens": 60_000})
def distances(x):
    return (x[:, None] - x).abs().sum(1)


@operator(inputs={"x": Tensor("tokens", grad=False)})
def ranks(x):
    values = x.tolist()
    return torch.tensor([sum(other < own for other in values) for own in values])
