"""The signature of a user's function, whose outputs' shapes come from calling it."""

from collections.abc import Hashable
from dataclasses import dataclass, field

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.model import Case
from roicheck.core.signature import Signature
from roicheck.core.tensors import Spec
from roicheck.declare.reference import DeclaredReference, require_updates
from roicheck.errors import InputError

_FLOAT32 = np.dtype(np.float32)


class FunctionSignature(Signature):
    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Accept any integer dtype for an int32 or int64 output, if the values fit."""
        tensor = self.tensors[output]
        if not (tensor.dtype in ("int", "int32", "int64") and array.dtype.kind in "iu"):
            return array
        converted = array.astype(tensor.type_in(case.dtype), copy=False)
        return converted if (converted == array).all() else array


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeclaredSignature(FunctionSignature):
    reference: DeclaredReference
    # A cache of the outputs' shapes, keyed by all that they may depend on. The signatures that lack
    # optional tensors share it.
    shapes: dict[Hashable, dict[str, Shape]] = field(default_factory=dict)

    def absent_outputs(self, case: Case) -> list[str]:
        optional = [n for n, t in self.returns.items() if t.optional and n not in self.updates]
        return [name for name in optional if name not in self._shapes(case)]

    def outputs(self, case: Case) -> dict[str, Spec]:
        shapes = self._shapes(case)
        for name in self.returns.keys() - shapes.keys():
            raise InputError(
                f"the reference of {case.op.name} returned no {name} in {case}; if it may, say "
                f'outputs={{"{name}": Tensor(..., optional=True)}}'
            )
        real = case.dtype if dtypes.is_real(case.dtype) else _FLOAT32
        return {name: Spec(shapes[name], t.type_in(real)) for name, t in self.returns.items()}

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        of = (self.input_gradients | self.output_gradients).get(array, array)
        rank = case.inputs[of].ndim if of in self.inputs else len(self.outputs(case)[of].shape)
        declared = super().axes(case, array)
        # An attribute such as keepdim can change the rank.
        return declared if len(declared) == rank else tuple(f"axis_{at}" for at in range(rank))

    def _shapes(self, case: Case) -> dict[str, Shape]:
        arrays = {name: case.inputs[name] for name in self.inputs}
        discrete = (a.tobytes() for a in arrays.values() if not dtypes.is_real(a.dtype))
        shapes = ((name, array.shape) for name, array in arrays.items())
        key = *shapes, *case.attrs.values(), hash((*discrete,))
        if key not in self.shapes:
            require_updates(case.op, run := self.reference.run(case))
            outputs = run.outputs | {output: arrays[name] for output, name in self.updates.items()}
            self.shapes[key] = {name: dtypes.as_parts(a).shape for name, a in outputs.items()}
        return self.shapes[key]
