"""The operator and the case that one call of a reference amounts to."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.expected import Answer
from roicheck.core.hints import Hints
from roicheck.core.model import Case, Operator, Target
from roicheck.core.samples import Samples
from roicheck.core.tensors import Sizes, Spec, Tensor
from roicheck.core.validation import normal
from roicheck.declare.signature import FunctionSignature
from roicheck.errors import InputError
from roicheck.matching.arguments import Sides
from roicheck.mutants.declared import of_precision, of_updates
from roicheck.references.estimated import Estimated, Writes
from roicheck.references.estimation import kernel_type
from roicheck.references.estimation.calling import blaming, not_an_output


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _CallSignature(FunctionSignature):
    """The signature of one call: each tensor has a fixed dtype and shape, and unnamed axes."""

    own_types: Mapping[str, np.dtype]  # the outputs' dtypes, as the reference returns them

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Accept an output in a wider dtype than is needed, if the reference returns that dtype."""
        tensor = self.tensors[output]
        if tensor.is_real and output in self.own_types and array.dtype == self.own_types[output]:
            return dtypes.cast(array, dtypes.named(tensor.dtype, dtypes.ALL))
        return super().from_kernel(case, output, array)

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        return tuple(f"dim-{at} index" for at in range(len(self.tensors[array].dimensions)))

    def element(self, case: Case, array: str, index: Index) -> str:
        if self.tensors[array].is_complex:
            return f"{array}{list(index[:-1]) or ''}.{('real', 'imag')[index[-1]]}"
        return f"{array}{list(index) or ''}"


class _CallSamples(Samples):
    def sizes(self, case: Case) -> Sizes:
        shapes = ((name, case.inputs[name].shape) for name in case.signature.inputs)
        return {f"{name}.shape[{at}]": n for name, shape in shapes for at, n in enumerate(shape)}


class _CallReference(Estimated):
    """A reference that remembers its answer to the call, which also holds for views."""

    def __init__(self, sides: Sides, inputs: Arrays) -> None:
        super().__init__(sides.call_reference, sides.arguments.library)
        self._inputs = inputs
        self._known: dict[tuple[bool, str | None], tuple[int, Answer]] = {}

    def answer(
        self, target: Target, case: Case, convention: str, precision: str | None, runs: int
    ) -> Answer:
        estimate = partial(super().answer, target, case, convention, precision, runs)
        if any(array is not self._inputs.get(name) for name, array in case.inputs.items()):
            return estimate()
        key = target.gradient, precision
        if key not in self._known or self._known[key][0] < runs:
            self._known.pop(key, None)  # to free its memory first
            self._known[key] = runs, estimate()
        return self._known[key][1]


class Described(NamedTuple):
    case: Case
    outputs: Arrays  # the reference's outputs, in the inputs' own dtypes
    unchecked: int  # the number of tensors that get a gradient and are not among the inputs


def describe(name: str, sides: Sides, earlier: Case | None = None) -> Described:
    """Call the reference once as it is, to see what it returns, updates and differentiates.

    The outputs get the gradients of an `earlier` case, where those fit.
    """
    backend, library = sides.backend, sides.arguments.library
    arrays = {key: backend.to_numpy(array) for key, array in sides.arrays.items()}
    given, leaves = sides.copies()
    writes = Writes(given, library)
    with blaming(sides.reference), np.errstate(all="ignore"):
        returned = sides.call_reference(**given)
    sides.expect_updates(written := writes.written())
    for item in returned.values() if returned or written else [None]:
        if not backend.is_array(item):
            raise not_an_output(item, "an array of its inputs' kind")
    returned |= {f"updated_{key}": given[key] for key in written}
    outputs = {key: backend.to_numpy(item) for key, item in returned.items()}
    inputs = {key: np.asarray(dtypes.as_parts(array), order="C") for key, array in arrays.items()}

    def output(key: str, array: Array) -> Tensor:
        dtype = kernel_type(dtypes.as_parts(array).dtype, inputs, library)
        dtype = dtypes.complex_of(dtype) if array.dtype.kind == "c" else dtype
        return _tensor(Spec(array.shape, dtype), getattr(returned[key], "requires_grad", False))

    tensors = {key: _tensor(Spec(a.shape, a.dtype), key in leaves) for key, a in arrays.items()}
    signature = _CallSignature(
        inputs={key: replace(tensor, inplace=key in written) for key, tensor in tensors.items()},
        returns={key: output(key, array) for key, array in outputs.items()},
        nested=sides.arguments.nested,
        own_types={key: array.dtype for key, array in outputs.items()},
    )
    for key in signature.inputs.keys() & {*signature.input_gradients, *signature.output_gradients}:
        raise InputError(f"{key} is the name of an input and of a gradient; rename the parameter")
    inputs |= _output_gradients(signature, earlier)
    others = backend.leaves_of(returned.values()) - set(map(id, leaves.values()))
    reference = _CallReference(sides, inputs)
    hints = Hints(faults=(*of_updates(signature), *of_precision()))
    op = Operator(name, signature, reference, _CallSamples(), hints, file=Path())
    return Described(Case(name, op, {}, inputs), outputs, len(others))


def _output_gradients(signature: _CallSignature, earlier: Case | None) -> Arrays:
    tensors = {name: signature.tensors[name] for name in signature.output_gradients}
    if earlier and tensors.items() <= earlier.signature.tensors.items():
        return {name: earlier.inputs[name] for name in tensors}
    # Avoid the stream of a small seed, from which callers draw their inputs.
    rng = np.random.default_rng([0, 1, 2])
    return {
        name: normal(name, tensor, rng.standard_normal(tensor.shape({})), np.dtype(float))
        for name, tensor in tensors.items()
    }


def _tensor(spec: Spec, has_gradient: bool) -> Tensor:
    return Tensor(spec.shape, spec.dtype.name, grad=has_gradient)
