"""A user's function as a reference: its values, its gradients and their estimated bounds."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.errors import InputError, Unavailable, unknown
from roicheck.references.estimation import differences
from roicheck.references.estimation.calling import RANDOM, Function, blaming
from roicheck.references.estimation.noise import Arithmetic, Noise
from roicheck.references.estimation.spread import Spread

# A run is two evaluations of the reference, with equal and opposite noise.
FEW, MANY = 2, 32

# Large cases get fewer runs: about this many elements in all, but not under _FEWEST.
_BUDGET = 2**25
_FEWEST = 4
_REPEATED_UP_TO = 2**20
_BACKENDS = {"torch": "in_torch", "numpy": "in_numpy"}

Inputs = Mapping[str, Array]
Attributes = Mapping[str, Any]
Evaluation = Callable[[Noise], list[Array]]
Runs = int | None


@dataclass(frozen=True)
class Estimator:
    """Estimates the values and bounds of a user's function. NumPy arrays go in and come out.

    `function(**inputs, **attributes)` returns one output or a tuple, and takes arrays of the
    library that `arrays` names. A NumPy function may come with
    `gradient(**inputs, grad_out=..., **attributes)`, which returns the gradients of `wrt`.
    `seeds` names each output's gradient there. Whatever either raises becomes an InputError.

    In the methods, `precision` is None or one of PRECISIONS, and `runs` is the most noisy runs to
    make. With 0, a bound has only its last term, so it is the least that any runs could give. With
    None, there are only values. The same arguments always give the same result.
    """

    function: Function
    arrays: str = "torch"
    gradient: Function | None = None
    seeds: Sequence[str] = ("grad_out",)
    inplace: Collection[str] = ()  # the inputs that the function writes to

    def forward(
        self, inputs: Inputs, attrs: Attributes, *, precision: str | None = None, runs: Runs = MANY
    ) -> list[Expected]:
        """Each output in float64, with a bound for each element. Integers have none."""
        function = partial(self.function, **attrs)
        evaluate = partial(self.backend.forward, function, inputs, inplace=self.inplace)
        return _estimate(self.function, evaluate, inputs, precision, runs)

    def backward(
        self,
        inputs: Inputs,
        attrs: Attributes,
        grad_outputs: Mapping[int, Array],
        wrt: Sequence[str],
        *,
        precision: str | None = None,
        runs: Runs = MANY,
    ) -> list[Expected]:
        """The gradient of each input named in `wrt`, given those of the outputs by position.

        A NumPy function without `gradient` is differentiated numerically, and raises TooLarge if
        that would take long.
        """
        if self.arrays == "torch":
            function = partial(self.function, **attrs)
            evaluate = partial(
                self.backend.backward, function, inputs, grad_outputs, wrt, inplace=self.inplace
            )
            return _estimate(self.function, evaluate, inputs, precision, runs, is_gradient=True)
        if not self.gradient:
            return self._by_differences(inputs, attrs, grad_outputs, wrt, precision, runs)
        given = {**inputs, **{self.seeds[at]: g for at, g in grad_outputs.items()}}
        evaluate = partial(self.backend.forward, partial(self.gradient, **attrs), given)
        found = _estimate(self.gradient, evaluate, given, precision, runs, is_gradient=True)
        for name, expected in zip(wrt, found, strict=True):
            if (shape := expected.value.shape) != inputs[name].shape:
                raise InputError(
                    f"gradient= returned shape {shape} for {name}, {inputs[name].shape}"
                )
        return found

    def _by_differences(
        self,
        inputs: Inputs,
        attrs: Attributes,
        grad_outputs: Mapping[int, Array],
        wrt: Sequence[str],
        precision: str | None,
        runs: Runs,
    ) -> list[Expected]:
        differences.require_small(inputs, list(grad_outputs.values()), wrt)
        arithmetic = Arithmetic.of(_working(inputs), precision)
        answer = self.forward(inputs, attrs, precision=precision, runs=runs)
        bounds = [np.zeros(e.value.shape) if e.bound is None else e.bound for e in answer]
        function, noise = partial(self.function, **attrs), Noise(arithmetic)

        def joined(arrays: Any) -> Array:
            return np.concatenate([arrays[at].reshape(-1) for at in grad_outputs])

        def by(name: str) -> Expected:
            return differences.differentiate(
                lambda x: joined(self.backend.forward(function, {**inputs, name: x}, noise)),
                inputs[name],
                joined(grad_outputs).astype(np.float64),
                joined(bounds),
                arithmetic,
            )

        with blaming(self.function), np.errstate(all="ignore"):
            return [by(name) for name in wrt]

    @property
    def backend(self) -> Any:
        return backend(self.arrays)


def backend(arrays: str) -> Any:
    """The module that handles the arrays of a library, "torch" or "numpy"."""
    if arrays not in _BACKENDS:
        raise unknown("kind of arrays", arrays, _BACKENDS)
    try:
        return import_module(f"roicheck.references.estimation.{_BACKENDS[arrays]}")
    except ModuleNotFoundError as error:
        raise Unavailable(f"a torch reference needs {error.name}: pip install torch") from None


def kernel_type(returned: np.dtype, inputs: Inputs, arrays: str) -> np.dtype:
    """The dtype that a kernel must return, where its reference returns `returned`.

    A float64 result is narrowed to the widest floating input's dtype. So is a float32 result in
    NumPy, where constants and `np.zeros` widen a result by accident.
    """
    widest = max(_real_types(inputs), key=lambda dtype: dtype.itemsize, default=returned)
    accidental = returned == np.float64 or (returned == np.float32 and arrays == "numpy")
    return widest if accidental and widest.itemsize < returned.itemsize else returned


def _estimate(
    function: Function,
    evaluation: Evaluation,
    inputs: Inputs,
    precision: str | None,
    runs: Runs,
    is_gradient: bool = False,
) -> list[Expected]:
    clean = Noise(Arithmetic.of(_working(inputs), precision))
    with blaming(function), np.errstate(all="ignore"):
        values = [_widened(value) for value in evaluation(clean)]
    if runs is None:
        return [Expected(value) for value in values]
    # A reference that computes in float32 cannot ask a float64 kernel for more.
    arithmetic = Arithmetic.of(np.dtype(np.float32), precision) if clean.casts else clean.arithmetic
    if clean.autocast and not precision:
        arithmetic = Arithmetic.mixed(clean.autocast)
    arithmetic = replace(arithmetic, closed=clean.escaped)
    size = max(array.size for array in (*inputs.values(), *values))
    runs = min(runs, max(_BUDGET // max(size, 1), _FEWEST))

    def evaluate(**disturbance: int) -> list[Array] | None:
        """Evaluate with noise. Return None if that changed a shape or made an input invalid."""
        with suppress(InputError), blaming(function):
            found = evaluation(Noise(arithmetic, **disturbance))
            if [array.shape for array in found] == [value.shape for value in values]:
                return [_widened(array) for array in found]
        return None

    with np.errstate(all="ignore"):
        spreads = [Spread(value, arithmetic) for value in values]
        for seed in range(runs):
            up, down = evaluate(seed=seed, sign=1), evaluate(seed=seed, sign=-1)
            may_be_random = not seed and size <= _REPEATED_UP_TO and not _cancel(up, down, values)
            if may_be_random and not _agree(evaluate(), values):
                raise InputError(RANDOM)
            _add_pair(spreads, up, down)
            del up, down
        for seed in range(runs if clean.selects else 0):
            changed = [_add_untied(spreads, evaluate(seed=seed, ties=way)) for way in (1, -1)]
            if not seed and not any(changed):
                break

        computes = clean.rounds or clean.escaped or arithmetic.lowered
        types = {*_real_types(inputs), *map(dtypes.named, clean.casts), arithmetic.working}
        underflow = _underflow(inputs, arithmetic)
        return [
            spread.bounded(underflow, is_gradient)
            if spread.is_real and (computes or is_gradient or not _fits(spread, types))
            else spread.exact(clean.sorted_axes)
            for spread in spreads
        ]


def _add_pair(spreads: list[Spread], up: list[Array] | None, down: list[Array] | None) -> None:
    if up and down:
        for spread, *pair in zip(spreads, up, down, strict=True):
            spread.add_pair(*pair)


def _add_untied(spreads: list[Spread], run: list[Array] | None) -> bool:
    return sum(s.add_untied(array) for s, array in zip(spreads, run or (), strict=False)) > 0


def _real_types(inputs: Inputs) -> list[np.dtype]:
    return [array.dtype for array in inputs.values() if dtypes.is_real(array.dtype)]


def _working(inputs: Inputs) -> np.dtype:
    doubles = {dtype == np.float64 for dtype in _real_types(inputs)} == {True}
    return np.dtype(np.float64 if doubles else np.float32)


def _widened(array: Array) -> Array:
    """Widen computed values to float64, and quantised ones to float32 to mark them as discrete."""
    quantised = np.float32 if dtypes.is_float8(array.dtype) else None
    return np.asarray(array, np.float64 if dtypes.is_real(array.dtype) else quantised, order="C")


def _fits(spread: Spread, types: set[np.dtype]) -> bool:
    """True if no noise changed the values, and each of the dtypes holds them exactly."""
    value = spread.value
    same = (np.array_equal(dtypes.cast(value, t).astype(float), value, True) for t in types)
    return not spread.norm.any() and all(same)


def _cancel(up: list[Array] | None, down: list[Array] | None, values: list[Array]) -> bool:
    """True if the values lie midway between opposite runs, as a random reference's would not."""
    if up is None or down is None:
        return False
    return _agree([a / 2 + b / 2 for a, b in zip(up, down, strict=True)], values)


def _agree(again: list[Array] | None, values: list[Array]) -> bool:
    """True if two evaluations differ by no more than the order of a threaded sum explains."""

    def close(a: Array, b: Array) -> bool:
        return np.allclose(a, b, 1e-6, 1e-6 * _largest(b), equal_nan=True)

    return again is not None and all(
        a.tobytes() == b.tobytes() or close(a, b) for a, b in zip(again, values, strict=True)
    )


def _largest(array: Array) -> float:
    return float(np.max(np.abs(array), initial=0, where=np.isfinite(array)))


def _underflow(inputs: Inputs, arithmetic: Arithmetic) -> float:
    """The error of a result that is flushed to zero, and then multiplied by an input."""
    largest = [_largest(array) for array in inputs.values() if dtypes.is_real(array.dtype)]
    return arithmetic.tiny * min(max([1.0, *largest]), 2.0**24)
