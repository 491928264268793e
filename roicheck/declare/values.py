"""The values that a declared input is filled with."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.strategies import VALUES, signed
from roicheck.core.tensors import Sizes, Tensor
from roicheck.declare.patterns import PATTERNS, in_range
from roicheck.errors import InputError
from roicheck.references.estimation import backend
from roicheck.references.estimation.calling import blaming

# These distributions fill an input that may hold any number. Squares stay far inside float32, so
# that no kernel has to guard against overflow where its reference does not, but exponentials
# overflow and vanish.
DISTRIBUTIONS: dict[str, Callable[[Generator, int], Array]] = {
    "ordinary": signed,
    "negative": VALUES["negative"],
    "large": lambda rng, count: 100 * signed(rng, count),
    "large_negative": lambda rng, count: -110 - 10 * rng.random(count),
    "offset": lambda rng, count: 1000 + signed(rng, count),
    "tiny": lambda rng, count: signed(rng, count) / 8192,
    "tied": lambda rng, count: rng.choice([-0.7, 0.3, 1.1], count),
    "short": lambda rng, count: rng.integers(-8, 9, count) / 4,  # exactly representable
}
# Bytes hold quantised values, which fill their type. Other integers are small, as indices are.
_INTEGERS = {"int8": (-128, 128), "uint8": (0, 256)}


def draw(name: str, tensor: Tensor, rng: Generator, sizes: Sizes, distribution: str) -> Array:
    shape = tensor.shape(sizes)
    if callable(tensor.values):
        own = shape[:-1] if tensor.is_complex else shape
        drawn = as_array(_called(tensor.values, f"the values of {name}", sizes, rng, own))
        if drawn.shape != own:
            raise InputError(f"the values of {name} have shape {drawn.shape}; it must be {own}")
        return drawn.astype(complex) if tensor.is_complex else drawn
    if tensor.dtype == "bool":
        return np.asarray(rng.random(shape) < 0.7)
    if tensor.dtype in ("int", *dtypes.INTEGERS):
        low, high = map(math.ceil, tensor.values or _INTEGERS.get(tensor.dtype, (0, 10)))
        return np.asarray(rng.integers(low, high, shape, np.uint64 if high > 2**63 else np.int64))
    if tensor.dtype in dtypes.FLOAT8:
        info = dtypes.limits(dtypes.named(tensor.dtype, dtypes.FLOAT8))
        numbers = _numbers(tensor, rng, shape, distribution)
        numbers = numbers if info.min < 0 else np.abs(numbers)
        return np.clip(numbers, float(info.min), float(info.max))
    return _numbers(tensor, rng, shape, distribution)


def _numbers(tensor: Tensor, rng: Generator, shape: Shape, distribution: str) -> Array:
    if distribution in PATTERNS and isinstance(tensor.values, Sequence):
        return in_range(distribution, rng, shape, tensor.values)
    if distribution in PATTERNS:
        return PATTERNS[distribution](rng, shape)
    if tensor.values is None or callable(tensor.values):
        return DISTRIBUTIONS[distribution](rng, math.prod(shape)).reshape(shape)
    low_end, high_end = tensor.values
    share = rng.choice([0.2, 0.5, 0.9], shape) if distribution == "tied" else rng.random(shape)
    values = np.asarray(low_end + share * (high_end - low_end))
    quarters = np.round(values * 4) / 4
    is_inside = (low_end < quarters) & (quarters < high_end)
    return np.where((distribution == "short") & is_inside, quarters, values)


def as_array(given: Any) -> Array:
    """Convert a list, an array or a torch tensor to a NumPy array."""
    return backend("torch").to_numpy(given) if hasattr(given, "detach") else np.asarray(given)


def together(function: Callable[..., Any], rng: Generator, sizes: Mapping[str, Any]) -> Mapping:
    """The inputs that the function of `draw=` gives, by name."""
    drawn = _called(function, "draw=", sizes, rng)
    if not isinstance(drawn, Mapping):
        raise InputError(f"draw= must return a dict of inputs, not a {type(drawn).__name__}")
    return drawn


def _called(function: Callable[..., Any], what: str, sizes: Mapping[str, Any], *first: Any) -> Any:
    """Call a user's function with `first`, and the sizes as one mapping or by keyword."""
    rest = list(inspect.signature(function).parameters.values())[len(first) :]
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in rest)
    named = {p.name for p in rest} & sizes.keys()
    keywords = sizes if takes_all else {axis: sizes[axis] for axis in named}
    mapping = (sizes,) if rest and not keywords and rest[0].default is rest[0].empty else ()
    with blaming(function, what):
        return function(*first, *mapping, **keywords)
