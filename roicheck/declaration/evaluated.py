"""An operator whose reference is a user's function, in a declaration or in `assert_matches`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, wraps
from typing import Any

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Arrays, Case, Convention, Cost, Operator
from roicheck.core.reference import Reference
from roicheck.core.tensors import Spec
from roicheck.errors import InputError, Skip
from roicheck.estimation import Estimator, TooLarge, backend
from roicheck.references.estimated import Estimated, Rules

# An element goes through the reference many times, with noise.
_WORK_PER_ELEMENT = 100

Named = dict[str, Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FunctionOperator(Operator):
    """Both functions take each input and attribute by name, as `arrays` says, and return a dict.

    `function` gives the outputs that are returned, and `gradient_function` the inputs' gradients.
    """

    function: Callable[..., Named]
    arrays: str
    gradient_function: Callable[..., Named] | None = None
    reference: Reference = field(default_factory=Estimated)
    conventions: Mapping[str, Convention] = field(
        default_factory=lambda: {"declared": Convention(Rules())}
    )

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        specs = self.outputs(case)
        found = self._estimator.forward(self.given(case), case.attrs, **_how(rules, full))
        return {n: _fitted(n, each, specs[n]) for n, each in zip(specs, found, strict=True)}

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        outputs, wrt = list(self.returns), list(self.input_gradients.values())
        seeds = {outputs.index(of): case.inputs[name] for name, of in self.output_gradients.items()}
        try:
            found = self._estimator.backward(
                self.given(case), case.attrs, seeds, wrt, **_how(rules, full)
            )
        except TooLarge:
            raise Skip("too large for numerical gradients; declare gradient= to check it") from None
        return dict(zip(self.input_gradients, found, strict=True))

    def given(self, case: Case) -> Arrays:
        """The reference's inputs. torch indexes by int64, whatever the kernel takes."""
        return {
            name: case.inputs[name].astype(np.int64) if tensor.dtype == "int" else case.inputs[name]
            for name, tensor in self.inputs.items()
        }

    def with_complex(self, given: Named) -> Named:
        """The arguments, with the parts of each complex tensor viewed as one."""
        names = (name for name in given if name in self.tensors and self.tensors[name].is_complex)
        return given | {name: backend(self.arrays).as_complex(given[name]) for name in names}

    @cached_property
    def _estimator(self) -> Estimator:
        def listing(function: Callable[..., Named], names: list[str]) -> Callable[..., list[Any]]:
            @wraps(function)
            def listed(**given: Any) -> list[Any]:
                outputs = function(**self.with_complex(given))
                outputs |= {output: given[name] for output, name in self.updates.items()}
                return [backend(self.arrays).as_parts(outputs.get(name)) for name in names]

            return listed

        written, seeds = self.gradient_function, {of: g for g, of in self.output_gradients.items()}
        return Estimator(
            listing(self.function, list(self.returns)),
            self.arrays,
            written and listing(written, list(self.input_gradients)),
            [seeds.get(name, name) for name in self.returns],
            tuple(self.updates.values()),
        )

    def cost(self, case: Case) -> Cost:
        return Cost(_WORK_PER_ELEMENT * super().cost(case).work)

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """In place of int32 or int64, any integer type will do."""
        tensor = self.tensors[output]
        if not (tensor.dtype in ("int", "int32", "int64") and array.dtype.kind in "iu"):
            return array
        converted = array.astype(tensor.type_in(case.dtype), copy=False)
        return converted if (converted == array).all() else array

    @property
    def allows_surrogate_gradient(self) -> bool:
        return self.arrays == "torch"  # by detach(), or a backward of its own


class Writes:
    """Tells which of some arrays, of a backend's kind, are written to after it is made."""

    def __init__(self, arrays: Named, kind: str) -> None:
        self._arrays, self._backend = arrays, backend(kind)
        self._before = {name: self._state(array) for name, array in arrays.items()}

    def written(self) -> list[str]:
        return [name for name, a in self._arrays.items() if self._state(a) != self._before[name]]

    def _state(self, array: Any) -> tuple[int, int]:
        return self._backend.writes(array), hash(self._backend.to_numpy(array).tobytes())


def _how(rules: Rules, full: bool) -> dict[str, Any]:
    return {"precision": rules.precision, "runs": rules.runs if full else None}


def _fitted(name: str, expected: Expected, spec: Spec) -> Expected:
    value = expected.value
    if value.shape != spec.shape:
        raise InputError(
            f"the shape of {name} depends on floating values; pad it to a fixed size, "
            "since a kernel is handed its output"
        )
    if spec.dtype.kind in "iu" and (dtypes.cast(value, spec.dtype) != value).any():
        raise InputError(
            f"{name} does not fit in {spec.dtype}; give its type, as in "
            f'outputs={{"{name}": Tensor(..., "int64")}}'
        )
    return expected
