"""Evaluating a NumPy reference in float64, with noise after each operation inside it."""

from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.views import View
from roicheck.references.estimation.calling import Function, not_an_output, several, unsupported
from roicheck.references.estimation.formats import NARROW
from roicheck.references.estimation.noise import Noise, longest, only_scales


def _named(names: str) -> frozenset[Any]:
    return frozenset(getattr(np, name) for name in names.split())


# Decisions never round. Basic ufuncs round once, so an exactly representable result stays exact.
_DECISIONS = _named(
    "absolute ceil copysign equal fabs floor fmax fmin greater greater_equal heaviside isfinite "
    "isinf isnan less less_equal maximum minimum negative not_equal positive rint sign signbit "
    "trunc"
)
_ADDITIONS = _named("add subtract")
_BASIC = _ADDITIONS | _named("multiply sqrt square")
# A kernel may compute these functions by a formula that cancels where their value is small.
_APPROXIMATED = _named("arcsinh arctanh expm1 log1p logaddexp sin sinh tanh")
_STEPS = _named("divmod floor_divide fmod modf power remainder")
# These functions compute without ufuncs. The rest either move data or are built on ufuncs.
_PRODUCTS = _named("bincount convolve correlate dot einsum inner tensordot vdot")
_CLOSED_MODULES = ("numpy.linalg", "numpy.fft")

_noise: ContextVar[Noise] = ContextVar("noise")


class Noisy(np.ndarray):
    """An array that stays in float64, and whose arithmetic is disturbed by the noise in force."""

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        noise, operands, options = _noise.get(), _plain(args), _options(kwargs)
        call = getattr(ufunc, method)
        if ufunc in _DECISIONS or ufunc.__name__ == "clip":
            operands = [noise.threshold(x) if type(x) is float else x for x in operands]
            return _noisy(call(*operands, **options))
        if method == "at":
            call(*operands)
            if _is_real(operands[0]):
                noise.perturb(operands[0], np.size(operands[-1]) / max(operands[0].size, 1))
            return None
        if ufunc.signature:
            return _noisy(_sum(call, operands, options, np.shape(operands[0])[-1]))
        if method in ("reduce", "accumulate", "reduceat"):
            axis, shape = options.get("axis", 0), np.shape(operands[0])
            terms = np.prod(shape if axis is None or not shape else np.take(shape, axis))
            return _noisy(_sum(call, operands, options, terms))
        return _noisy(_elementwise(ufunc, call, operands, options))

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if function in _PRODUCTS:
            operands, options = _plain(args), _options(kwargs)
            terms = _terms(operands, function(*operands, **{**options, **_no_out(options)}))
            return _noisy(_sum(function, operands, options, terms))
        if function.__module__.startswith(_CLOSED_MODULES) or function is np.interp:
            return _noisy(_closed(function, _plain(args), _options(kwargs)))
        kwargs = {**kwargs, "dtype": _wide(kwargs["dtype"])} if "dtype" in kwargs else kwargs
        return _noisy(super().__array_function__(function, types, args, kwargs))

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        if _wide(dtype) == dtype:
            return super().astype(dtype, *args, **kwargs)
        copy = np.array(self, _wide(dtype))
        _noise.get().store(copy, NARROW.get(np.dtype(dtype).name))
        return _noisy(copy)

    def dot(self, other: Any, out: Any = None) -> Any:
        return np.dot(self, other, out)

    def argpartition(self, *args: Any, **kwargs: Any) -> Any:
        return _noisy(self._untied().argpartition(*args, **kwargs))

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        stable = kwargs.get("stable") or kwargs.get("kind") in ("stable", "mergesort")
        return _noisy((np.asarray(self) if stable else self._untied()).argsort(*args, **kwargs))

    def _untied(self) -> Array:
        noise, array = _noise.get(), np.asarray(self)
        noise.selects = True
        if noise.ties and array.dtype == np.float64:
            noise.untie(array := array.copy())
        return array


def is_array(item: Any) -> bool:
    return isinstance(item, np.ndarray | np.generic | int | float)


def to_numpy(item: Any) -> Array:
    array = np.asarray(item)
    if array.dtype.name not in dtypes.ALL:
        raise unsupported(array.dtype.name)
    return array


def copied(array: Any) -> Array:
    """A plain copy, in C order."""
    return np.array(to_numpy(array), order="C")


from_numpy = np.array
as_complex = dtypes.as_complex
isolated = nullcontext


def as_parts(item: Any) -> Any:
    return dtypes.as_parts(np.asanyarray(item)) if np.iscomplexobj(item) else item


def leaves_of(outputs: Any) -> set[int]:
    """Return no leaves, since NumPy has no autograd."""
    return set()


def writes(array: Array) -> int:
    """Return 0, since NumPy does not count the writes to an array."""
    return 0


def replica(array: Array) -> Array:
    """A copy with the same strides."""
    if not array.size:
        return array.copy()
    start, end = np.lib.array_utils.byte_bounds(array)
    memory, offset = np.zeros(end - start, np.uint8), array.ctypes.data - start
    copy = np.ndarray(array.shape, array.dtype, memory, offset, array.strides)
    copy[...] = array
    return copy


def holding(array: Array, values: Array) -> Array:
    """A replica with other values."""
    copy = replica(array)
    copy[...] = values
    return copy


def viewed(array: Array, view: View) -> Array:
    """A copy with the strides of a view."""
    memory = np.zeros(view.span(array.shape), array.dtype)[view.start :]
    strides = [stride * array.itemsize for stride in view.strides]
    copy = np.lib.stride_tricks.as_strided(memory, array.shape, strides)
    copy[...] = array
    return copy


def forward(
    function: Function,
    inputs: Mapping[str, Array],
    noise: Noise | None,
    inplace: Collection[str] = (),
) -> list[Array]:
    """The outputs in float64 with `noise`, or for None, in the inputs' own dtypes."""
    if noise is None:
        return [*map(_output, several(function(**{n: a.copy() for n, a in inputs.items()})))]
    arrays = {name: _noisy(noise.received(array)) for name, array in inputs.items()}
    token = _noise.set(noise)
    try:
        returned = several(function(**arrays))
    finally:
        _noise.reset(token)
    outputs = [_output(item) for item in returned]
    for at, (item, output) in enumerate(zip(returned, outputs, strict=True)):
        if dtypes.is_real(output.dtype) and not isinstance(item, Noisy):
            # The output escaped the noise, through np.asarray, Python numbers or compiled code.
            noise.escaped = True
            terms = longest(array.shape for array in inputs.values())
            if output.dtype != np.float64:
                noise.casts.add(output.dtype.name)
            if noise.sign or noise.coarse_sign:
                outputs[at] = noise.perturbed(output.astype(np.float64), terms)
    return outputs


def _output(item: Any) -> Array:
    if not is_array(item):
        raise not_an_output(item, "a NumPy array")
    return to_numpy(item)


def _elementwise(ufunc: np.ufunc, call: Function, operands: list[Any], options: Any) -> Any:
    noise = _noise.get()
    operands = [noise.constant(x) if type(x) is float else x for x in operands]
    if ufunc not in _BASIC and ufunc is not np.divide:
        operands = _perturbed(operands)
    result = _arrays(call(*operands, **options))
    for array in filter(_is_real, several(result)):
        if ufunc is np.divide and call == ufunc.__call__:
            noise.divided(array, *operands)
        elif ufunc is np.multiply and any(map(only_scales, operands)):
            noise.rounds = True
        else:
            noise.perturb(array, exact=ufunc in _BASIC or ufunc in _STEPS)
        if ufunc in _APPROXIMATED:
            noise.approximate(array)
    if ufunc in _ADDITIONS and call == ufunc.__call__ and isinstance(operands[0], np.ndarray):
        noise.cancel(result, operands[0])
    return result


def _sum(call: Function, operands: list[Any], options: Any, terms: float) -> Any:
    result = _arrays(call(*_perturbed(operands, terms), **options))
    if _is_real(result):
        noise = _noise.get()
        noise.terms = max(noise.terms, result.size * terms)
        noise.perturb(result, terms)
    return result


def _closed(call: Function, operands: list[Any], options: Any) -> Any:
    result = _arrays(call(*_perturbed(operands), **options))
    terms = longest(x.shape for x in operands if isinstance(x, np.ndarray))
    for array in filter(_is_real, several(result)):
        _noise.get().perturb(array, terms)
    return result


def _terms(operands: list[Any], result: Any) -> float:
    """Estimate the terms in each element of a contraction: k for an m×k by k×n product."""
    sizes = [x.size for x in operands if isinstance(x, np.ndarray)]
    return (np.prod(sizes, dtype=float) / max(np.size(result), 1)) ** (1 / max(len(sizes), 1))


def _perturbed(operands: list[Any], terms: float = 1) -> list[Any]:
    noise = _noise.get()
    return [noise.perturbed(x, terms) if noise.sign and _is_real(x) else x for x in operands]


def _is_real(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype.kind in "fc"


def _wide(dtype: Any) -> Any:
    """Widen a narrower floating dtype to float64 or complex128, and record the cast."""
    if dtype is not None and np.dtype(dtype) == np.complex64:
        _noise.get().casts.add("float32")
        return np.dtype(np.complex128)
    if dtype is None or not dtypes.is_real(np.dtype(dtype)) or np.dtype(dtype) == np.float64:
        return dtype
    _noise.get().casts.add(np.dtype(dtype).name)
    return np.dtype(np.float64)


def _options(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _wide(item) if key == "dtype" else _plain(item) for key, item in kwargs.items()}


def _no_out(options: Mapping[str, Any]) -> dict[str, None]:
    return {"out": None} if "out" in options else {}


def _mapped(convert: Callable[[Any], Any], item: Any) -> Any:
    if not isinstance(item, tuple | list):
        return convert(item)
    items = [_mapped(convert, each) for each in item]
    return getattr(type(item), "_make", type(item))(items)


def _plain(item: Any) -> Any:
    return _mapped(lambda x: np.asarray(x) if isinstance(x, Noisy) else x, item)


def _arrays(item: Any) -> Any:
    """Turn floating scalars into 0-d arrays, which can carry the noise on."""
    return _mapped(lambda x: np.asarray(x) if isinstance(x, np.inexact) else x, item)


def _noisy(item: Any) -> Any:
    if (noise := _noise.get(None)) and isinstance(item, np.ndarray):
        noise.count(item.size)
    return _mapped(lambda x: x.view(Noisy) if type(x) is np.ndarray else x, _arrays(item))
