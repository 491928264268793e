"""The ONNX operators for which ONNX's own evaluator is too slow, too coarse or incomplete."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from roicheck.core.dtypes import Array

Optional = Array | None


# Kernels approximate these three to an absolute error, as the sums here do where they cancel.


def sigmoid(x: Array) -> Array:
    return np.tanh(x / 2) / 2 + 0.5


def erf(x: Array) -> Array:
    return special.erf(x) + 1 - 1


def softplus(x: Array) -> Array:
    return np.where(x < -100, 0.0, x + np.logaddexp(-x, 0))


_SCATTERS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}
_GATES: dict[str, Callable[[Array], Array]] = {
    "Sigmoid": sigmoid,
    "Tanh": np.tanh,
    "Relu": lambda x: np.maximum(x, 0),
}


def padded(inputs: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """A node's inputs, with None for the optional ones that it leaves off the end."""
    return (*inputs, *[None] * (count - len(inputs)))


def gelu(x: Array, approximate: str = "none") -> Array:
    if approximate == "tanh":
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return x / 2 * (1 + erf(x * math.sqrt(0.5)))


def gemm(a: Array, b: Array, c: Optional = None, **given: Any) -> Array:
    out = (a.T if given.get("transA") else a) @ (b.T if given.get("transB") else b)
    out = out * given.get("alpha", 1)
    return out if c is None or not given.get("beta", 1) else out + c * given.get("beta", 1)


def softmax(x: Array, axis: int, opset: int, kind: str = "Softmax") -> Array:
    """Softmax, LogSoftmax or Hardmax. Before opset 13, they join the axes from `axis` on."""
    if not x.size:
        return x
    rows, axis = (x.reshape(math.prod(x.shape[:axis]), -1), 1) if opset < 13 else (x, axis)
    if kind == "Hardmax":
        first = np.asarray(rows).argmax(axis, keepdims=True)
        return (np.indices(rows.shape, sparse=True)[axis] == first).reshape(x.shape).astype(float)
    shifted = rows - rows.max(axis, keepdims=True)
    total = (powers := np.exp(shifted)).sum(axis, keepdims=True)
    return (powers / total if kind == "Softmax" else shifted - np.log(total)).reshape(x.shape)


def _standardised(x: Array, axes: tuple[int, ...], epsilon: float) -> tuple[Array, Array, Array]:
    centred = x - (mean := x.mean(axes, keepdims=True))
    inverse = 1 / np.sqrt((centred * centred).mean(axes, keepdims=True) + epsilon)
    return centred * inverse, mean, inverse


def _by_channel(parameter: Array, x: Array) -> Array:
    return parameter.reshape(-1, *[1] * (x.ndim - 2))


def layer_norm(
    x: Array,
    scale: Array,
    bias: Optional = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    **_: Any,
) -> list[Array]:
    out, mean, inverse = _standardised(x, tuple(range(axis % x.ndim, x.ndim)), epsilon)
    return [out * scale if bias is None else out * scale + bias, mean, inverse]


def rms_norm(x: Array, scale: Array, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Array:
    axes = tuple(range(axis % x.ndim, x.ndim))
    return x / np.sqrt((x * x).mean(axes, keepdims=True) + epsilon) * scale


def group_norm(
    x: Array, scale: Array, bias: Array, epsilon: float, num_groups: int = 0, **_: Any
) -> Array:
    """GroupNormalization, or without `num_groups`, InstanceNormalization."""
    groups = x.reshape(len(x), num_groups or x.shape[1], -1)
    out = _standardised(groups, (2,), epsilon)[0].reshape(x.shape)
    scale, bias = (_by_channel(p.repeat(x.shape[1] // len(p)), x) for p in (scale, bias))
    return out * scale + bias


def batch_norm(
    x: Array, *parameters: Array, epsilon: float, momentum: float, training_mode: int = 0, **_: Any
) -> list[Array]:
    scale, bias, mean, variance = parameters
    updated = []
    if training_mode:
        axes = (0, *range(2, x.ndim))
        own = x.mean(axes), x.var(axes)
        updated = [
            old * momentum + new * (1 - momentum)
            for old, new in zip(parameters[2:], own, strict=True)
        ]
        mean, variance = own
    # Kernels fold the mean into the bias, which rounds more than subtracting it first does.
    factor = scale / np.sqrt(variance + epsilon)
    return [x * _by_channel(factor, x) + _by_channel(bias - mean * factor, x), *updated]


def lrn(x: Array, size: int, alpha: float, beta: float, bias: float) -> Array:
    ends = [(0, 0), ((size - 1) // 2, size // 2), *[(0, 0)] * (x.ndim - 2)]
    squares = np.pad(x * x, ends).view(type(x))
    total = sum(squares[:, at : at + x.shape[1]] for at in range(size))
    return x / (bias + alpha / size * total) ** beta


def lp_normalization(x: Array, axis: int, p: int) -> Array:
    norm = (np.abs(x) ** p).sum(axis, keepdims=True) ** (1 / p)
    return x / np.where(norm == 0, 1, norm)


def over_the_map(reduction: str) -> Callable[..., Array]:
    return lambda x: getattr(x, reduction)(tuple(range(2, x.ndim)), keepdims=True)


def _elements(indices: Array, axis: int) -> tuple[Array, ...]:
    grid: list[Array] = list(np.indices(indices.shape, sparse=True))
    grid[axis] = np.asarray(indices)
    return tuple(grid)


def _scattered(data: Array, at: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    out = data.copy()
    if reduction == "none":
        out[at] = updates
    else:
        _SCATTERS[reduction].at(out, at, updates)
    return out


def gather_elements(data: Array, indices: Array, axis: int) -> Array:
    return data[_elements(indices, axis)]


def scatter_elements(
    data: Array, indices: Array, updates: Array, axis: int, reduction: str = "none"
) -> Array:
    return _scattered(data, _elements(indices, axis), updates, reduction)


def scatter_nd(data: Array, indices: Array, updates: Array, reduction: str = "none") -> Array:
    return _scattered(data, tuple(np.moveaxis(np.asarray(indices), -1, 0)), updates, reduction)


def pad(
    x: Array, ends: Optional = None, fill: Optional = None, axes: Any = None, **given: Any
) -> Array:
    widths = np.zeros((x.ndim, 2), int)
    pairs = np.reshape(given["pads"] if ends is None else ends, (2, -1)).T
    widths[slice(None) if axes is None else np.asarray(axes)] = pairs
    cuts = (-widths).clip(0)

    def cut(array: Array) -> Array:
        return array[*map(slice, cuts[:, 0], array.shape - cuts[:, 1])].view(type(x))

    value = given.get("value", 0) if fill is None or not fill.size else fill.item()
    if given["mode"] == "constant":
        return cut(np.pad(x, widths.clip(0), constant_values=value))
    return np.pad(cut(x), widths.clip(0), given["mode"]).view(type(x))


def recurrent(x: Array, w: Array, r: Array, *more: Any, kind: str, **given: Any) -> list[Array]:
    """RNN, GRU or LSTM: every hidden state, the last one, and the last cell."""
    bias, lengths, *initial, peepholes = padded(more, 5)
    if given.get("input_forget") or "activation_alpha" in given or "clip" in given:
        raise NotImplementedError("clip, input_forget and activation_alpha are not covered")
    if given.get("layout"):
        x = x.swapaxes(0, 1)
        initial = [each if each is None else each.swapaxes(0, 1) for each in initial]
    usual = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}[kind]
    names = [name.decode() for name in given.get("activations", ())] or usual * len(w)
    zeros = np.zeros((x.shape[1], r.shape[2])).view(type(x))
    every = np.zeros((len(x), len(w), *zeros.shape)).view(type(x))
    finals = []
    for way in range(len(w)):
        gates = [_GATES[name] for name in names[way * len(usual) :][: len(usual)]]
        own, shared = (0, 0) if bias is None else np.split(bias[way], 2)
        state = [zeros if each is None else each[way] for each in initial]
        peeps = [0] * 3 if peepholes is None else np.split(peepholes[way], 3)
        for time in range(len(x))[:: -1 if way or given["direction"] == "reverse" else 1]:
            new = _cell(kind, x[time] @ w[way].T + own, r[way], shared, state, gates, peeps, given)
            is_on = True if lengths is None else (time < lengths)[:, None]
            every[time, way] = np.where(is_on, new[0], 0)
            state = [np.where(is_on, *pair) for pair in zip(new, state, strict=True)]
        finals.append(state)
    last = [np.stack(states) for states in zip(*finals, strict=True)]
    if given.get("layout"):
        return [np.moveaxis(every, 2, 0), *(each.swapaxes(0, 1) for each in last)]
    return [every, *last]


def _cell(
    kind: str, fed: Array, r: Array, bias: Any, state: Any, gates: Any, peeps: Any, given: Any
) -> list[Array]:
    hidden, cell = state
    back = hidden @ r.T + bias
    if kind == "RNN":
        return [gates[0](fed + back), cell]
    if kind == "LSTM":
        i, o, f, c = np.split(fed + back, 4, -1)
        cell = gates[0](f + peeps[2] * cell) * cell + gates[0](i + peeps[0] * cell) * gates[1](c)
        return [gates[0](o + peeps[1] * cell) * gates[2](cell), cell]
    update, reset, _ = np.split(gates[0](fed + back), 3, -1)
    last = np.s_[:, -r.shape[1] :]
    if given.get("linear_before_reset"):
        back = reset * back[last]
    else:
        back = ((reset * hidden) @ r.T + bias)[last]
    return [(1 - update) * gates[1](fed[last] + back) + update * hidden, cell]
