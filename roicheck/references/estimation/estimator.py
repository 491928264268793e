"""A user's function as a reference: its values, its gradients and their estimated bounds."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.errors import InputError, Unavailable, unknown
from roicheck.references.estimation import differences
from roicheck.references.estimation.calling import Function, blaming, counting_lines
from roicheck.references.estimation.formats import Arithmetic
from roicheck.references.estimation.noise import Noise, longest
from roicheck.references.estimation.runs import FEW, MANY, Evaluation, Inputs, Runs, real_types

_BACKENDS = {"torch": "in_torch", "numpy": "in_numpy"}

Attributes = Mapping[str, Any]


class Work(NamedTuple):
    """The work of one evaluation of a reference."""

    elements: float  # of the largest array
    terms: float  # of the largest product of arrays
    steps: float  # the number of operations
    lines: float  # of the user's Python, whose loops may do no operation on an array

    def exceeds(self, most: "Work") -> bool:
        return any(own > limit for own, limit in zip(self, most, strict=True))

    def grown(self, earlier: "Work", times: int) -> "Work":
        """The work after it has grown a few more times as it did since an `earlier` case."""
        pairs = zip(self, earlier, strict=True)
        return Work(*(now * max(now / max(then, 1), 1) ** times for now, then in pairs))


@dataclass(frozen=True)
class Estimator:
    """Estimates the values and bounds of a user's function. NumPy arrays go in and come out.

    `function(**inputs, **attributes)` returns one output or a tuple, and takes arrays of the
    library that `arrays` names. A NumPy function may come with
    `gradient(**inputs, grad_out=..., **attributes)`, which returns the gradients of `wrt`.
    `seeds` names each output's gradient there. Whatever either raises becomes an InputError.

    In the methods, `precision` is None or one of NARROW, and `runs` is the most noisy runs to
    make. With 0, a bound has only its last term, so it is the least that any runs could give. With
    None, there are only values. The same arguments always give the same result.
    """

    function: Function
    arrays: str = "torch"
    gradient: Function | None = None
    seeds: Sequence[str] = ("grad_out",)
    inplace: Collection[str] = ()  # the inputs that the function writes to
    # Whether a kernel may be as far off as the function is, run eagerly on 16-bit inputs.
    is_eager_accurate: bool = True

    def forward(
        self,
        inputs: Inputs,
        attrs: Attributes,
        *,
        precision: str | None = None,
        runs: int | None = MANY,
    ) -> list[Expected]:
        """Each output in float64, with a bound for each element. Integers have none."""
        function = partial(self.function, **attrs)
        evaluate = partial(self.backend.forward, function, inputs, inplace=self.inplace)
        return self._estimate(self.function, evaluate, inputs, precision, runs)

    def backward(
        self,
        inputs: Inputs,
        attrs: Attributes,
        grad_outputs: Mapping[int, Array],
        wrt: Sequence[str],
        *,
        precision: str | None = None,
        runs: int | None = MANY,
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
            return self._estimate(
                self.function, evaluate, inputs, precision, runs, is_gradient=True
            )
        if not self.gradient:
            return self._by_differences(inputs, attrs, grad_outputs, wrt, precision, runs)
        given = {**inputs, **{self.seeds[at]: g for at, g in grad_outputs.items()}}
        evaluate = partial(self.backend.forward, partial(self.gradient, **attrs), given)
        found = self._estimate(self.gradient, evaluate, given, precision, runs, is_gradient=True)
        for name, expected in zip(wrt, found, strict=True):
            if (shape := expected.value.shape) != inputs[name].shape:
                raise InputError(
                    f"gradient= returned shape {shape} for {name}, {inputs[name].shape}"
                )
        return found

    def work(self, inputs: Inputs, attrs: Attributes) -> Work:
        """The work of one evaluation. Where noise cannot see it, it is taken to be quadratic."""
        evaluate = partial(self.backend.forward, partial(self.function, **attrs), inputs)
        made, lines = counting_lines(partial(Runs, self.function, evaluate, inputs, None))
        clean, axis = made.clean, longest(array.shape for array in inputs.values())
        terms = max(clean.terms, made.size * axis * clean.escaped)
        return Work(max(clean.elements, made.size), terms, clean.steps, lines)

    def _estimate(
        self,
        function: Function,
        evaluation: Evaluation,
        inputs: Inputs,
        precision: str | None,
        runs: int | None,
        is_gradient: bool = False,
    ) -> list[Expected]:
        made = Runs(function, evaluation, inputs, precision)
        if runs is None:
            return [Expected(value) for value in made.values]
        # An eager run can be slow in 16 bits, so it waits until a few runs have not been enough.
        is_narrow = any(dtype.itemsize == 2 for dtype in real_types(inputs))
        return made.expected(runs, is_gradient, self.is_eager_accurate and is_narrow and runs > FEW)

    def _by_differences(
        self,
        inputs: Inputs,
        attrs: Attributes,
        grad_outputs: Mapping[int, Array],
        wrt: Sequence[str],
        precision: str | None,
        runs: int | None,
    ) -> list[Expected]:
        differences.require_small(inputs, list(grad_outputs.values()), wrt)
        arithmetic = Arithmetic.of(inputs.values(), precision)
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
    widest = max(real_types(inputs), key=lambda dtype: dtype.itemsize, default=returned)
    accidental = returned == np.float64 or (returned == np.float32 and arrays == "numpy")
    return widest if accidental and widest.itemsize < returned.itemsize else returned
