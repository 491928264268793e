"""The reference of a user's function, whose bound is estimated from noisy runs."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Arrays
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Case, Target
from roicheck.core.reference import Convention, Cost, Reference, Stage
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec
from roicheck.errors import InputError, Skip
from roicheck.references.estimation import FEW, MANY, Estimator, TooLarge, Work, backend

Named = dict[str, Any]

# An element goes through the reference many times, with noise.
WORK_PER_ELEMENT = 100


@dataclass(frozen=True)
class Rules:
    """How to estimate a bound. These are the rules of a declared operator's one convention."""

    precision: str | None = None
    runs: int = FEW


class Estimated(Reference):
    """A reference that runs a user's function with noise to estimate its bounds.

    `function` gives the outputs that are returned, and `gradient_function` the inputs' gradients.
    Both take inputs and attributes by name, in the library that `arrays` names, and return a dict.
    """

    # Among a million elements, one run overrates some bound up to 3.5 times, and two up to 2.7.
    stages = (Stage(1, 1 / 5), Stage(FEW, 1 / 3), Stage(MANY, 1))
    remark = " (estimated)"
    has_proven_gradient = False
    has_quantised_integers = True

    def __init__(
        self,
        function: Callable[..., Named],
        arrays: str,
        gradient_function: Callable[..., Named] | None = None,
        is_eager_accurate: bool = True,
    ) -> None:
        """Without `is_eager_accurate`, the function's own 16-bit errors excuse no kernel's."""
        super().__init__({"declared": Convention(Rules())})
        self.is_eager_accurate = is_eager_accurate
        self.function, self.arrays, self.gradient_function = function, arrays, gradient_function
        self.allows_surrogate_gradient = arrays == "torch"  # by detach(), or a backward of its own
        self._estimators: dict[Signature, Estimator] = {}

    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        return target.answer(case, Rules(precision, runs))

    def least_answer(
        self, target: Target, case: Case, convention: str, precision: str | None
    ) -> Answer:
        return self.answer(target, case, convention, precision, runs=0)

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        specs, estimator = case.signature.outputs(case), self._estimator(case.signature)
        found = estimator.forward(reference_inputs(case), case.attrs, **_how(rules, full))
        return {n: _fitted(n, each, specs[n]) for n, each in zip(specs, found, strict=True)}

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        signature = case.signature
        outputs, wrt = list(signature.returns), list(signature.input_gradients.values())
        seeds = {outputs.index(of): case.inputs[g] for g, of in signature.output_gradients.items()}
        try:
            found = self._estimator(signature).backward(
                reference_inputs(case), case.attrs, seeds, wrt, **_how(rules, full)
            )
        except TooLarge:
            raise Skip("too large for numerical gradients; declare gradient= to check it") from None
        return dict(zip(signature.input_gradients, found, strict=True))

    def cost(self, case: Case) -> Cost:
        return Cost(WORK_PER_ELEMENT * super().cost(case).work)

    def work(self, case: Case) -> Work:
        """Measure the work of the forward, by running it."""
        return self._estimator(case.signature).work(reference_inputs(case), case.attrs)

    def with_complex(self, signature: Signature, given: Named) -> Named:
        """The arguments, with the parts of each complex tensor viewed as one."""
        tensors = signature.tensors
        names = (name for name in given.keys() & tensors if tensors[name].is_complex)
        return given | {name: backend(self.arrays).as_complex(given[name]) for name in names}

    def _estimator(self, signature: Signature) -> Estimator:
        def listing(function: Callable[..., Named], names: list[str]) -> Callable[..., list[Any]]:
            @wraps(function)
            def listed(**given: Any) -> list[Any]:
                outputs = function(**self.with_complex(signature, given))
                outputs |= {output: given[name] for output, name in signature.updates.items()}
                return [backend(self.arrays).as_parts(outputs.get(name)) for name in names]

            return listed

        if signature not in self._estimators:
            written = self.gradient_function
            seeds = {of: name for name, of in signature.output_gradients.items()}
            self._estimators[signature] = Estimator(
                listing(self.function, list(signature.returns)),
                self.arrays,
                written and listing(written, list(signature.input_gradients)),
                [seeds.get(name, name) for name in signature.returns],
                tuple(signature.updates.values()),
                self.is_eager_accurate,
            )
        return self._estimators[signature]


def reference_inputs(case: Case) -> Arrays:
    """The inputs for a user's function. torch indexes by int64, whatever a kernel takes."""
    return {
        name: case.inputs[name].astype(np.int64) if tensor.dtype == "int" else case.inputs[name]
        for name, tensor in case.signature.inputs.items()
    }


class Writes:
    """Watches arrays, and tells which have been written to since the watch began."""

    def __init__(self, arrays: Named, library: str) -> None:
        self._arrays, self._backend = arrays, backend(library)
        self._before = {name: self._state(array) for name, array in arrays.items()}

    def written(self) -> list[str]:
        return [name for name, a in self._arrays.items() if self._state(a) != self._before[name]]

    def _state(self, array: Any) -> tuple[int, int]:
        values = dtypes.bits(self._backend.to_numpy(array).ravel("K"))
        return self._backend.writes(array), zlib.crc32(values.data)


def _how(rules: Rules, full: bool) -> dict[str, Any]:
    return {"precision": rules.precision, "runs": rules.runs if full else None}


class Misfit(InputError):
    """The reference gave an output another shape than the case has for it."""

    def __init__(self, output: str, shape: tuple[int, ...] = ()) -> None:
        super().__init__(output)
        self.output, self.shape = output, shape

    def __str__(self) -> str:
        return (
            f"the shape of {self.output} depends on floating values; pad it to a fixed size, "
            "since a kernel is handed its output"
        )


def _fitted(name: str, expected: Expected, spec: Spec) -> Expected:
    value = expected.value
    if value.shape != spec.shape:
        raise Misfit(name, value.shape)
    if spec.dtype.kind in "iu" and (dtypes.cast(value, spec.dtype) != value).any():
        raise InputError(
            f"{name} does not fit in {spec.dtype}; give its type, as in "
            f'outputs={{"{name}": Tensor(..., "int64")}}'
        )
    return expected
