"""The values that a declared input is filled with."""

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array, Shape
from roicheck.core.recipes import VALUES, signed
from roicheck.core.tensors import Sizes, Tensor
from roicheck.errors import InputError
from roicheck.estimation.calling import blaming

# For an input that may hold any number. Squares stay far inside float32, so that no kernel has to
# guard against overflow where its reference does not, but exponentials overflow and vanish.
KINDS: dict[str, Callable[[Generator, int], Array]] = {
    "ordinary": signed,
    "negative": VALUES["negative"],
    "large": lambda rng, count: 100 * signed(rng, count),
    "large_negative": lambda rng, count: -110 - 10 * rng.random(count),
    "offset": lambda rng, count: 1000 + signed(rng, count),
    "tiny": lambda rng, count: signed(rng, count) / 8192,
    "tied": lambda rng, count: rng.choice([-0.7, 0.3, 1.1], count),
    "short": lambda rng, count: rng.integers(-8, 9, count) / 4,
}
_INTEGERS = (0, 10)


def draw(name: str, tensor: Tensor, rng: Generator, sizes: Sizes, kind: str) -> Array:
    shape = tensor.shape(sizes)
    if callable(tensor.values):
        return _from_function(name, tensor.values, rng, shape, sizes)
    if tensor.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.7)
    if not tensor.is_real:
        low, high = map(math.ceil, tensor.values or _INTEGERS)
        return np.asarray(rng.integers(low, high, shape))
    if tensor.values is None:
        return KINDS[kind](rng, math.prod(shape)).reshape(shape)
    low_end, high_end = tensor.values
    share = rng.choice([0.2, 0.5, 0.9], shape) if kind == "tied" else rng.random(shape)
    values = np.asarray(low_end + share * (high_end - low_end))
    short = np.round(values * 4) / 4
    return np.where((kind == "short") & (low_end < short) & (short < high_end), short, values)


def as_array(given: Any) -> Array:
    """From a list, an array or a torch tensor."""
    return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)


def _from_function(
    name: str, function: Callable[..., Any], rng: Generator, shape: Shape, sizes: Sizes
) -> Array:
    """It may take the sizes as one mapping, or name those that it wants."""
    rest = list(inspect.signature(function).parameters.values())[2:]
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest)
    named = {p.name for p in rest} & sizes.keys()
    keywords = sizes if takes_all else {axis: sizes[axis] for axis in named}
    mapping = (sizes,) if rest and not keywords and rest[0].default is rest[0].empty else ()
    with blaming(function, f"the values of {name}"):
        values = as_array(function(rng, shape, *mapping, **keywords))
    if values.shape != shape:
        raise InputError(f"the values of {name} have shape {values.shape}; it must be {shape}")
    return values
