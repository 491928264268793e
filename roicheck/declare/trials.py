"""Finding the outputs of a declared function, by trying it on a few small cases."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays
from roicheck.core.limits import DEFAULT_LIMITS
from roicheck.core.model import Operator
from roicheck.core.strategies import build_case
from roicheck.core.tensors import Sizes, Tensor
from roicheck.declare.generator import SampleGenerator
from roicheck.declare.reference import DeclaredReference, Run, require_updates
from roicheck.declare.suite import Suite
from roicheck.errors import InputError, Refused
from roicheck.references.estimation import kernel_type

_SIZES = ((3, 5, 7, 2, 4, 6, 8), (4, 2, 3, 5, 6, 7, 9))


class Trial(NamedTuple):
    sampler: SampleGenerator
    inputs: Arrays
    sizes: Sizes
    run: Run


class Trials:
    """Calls of a reference on small cases: one per attribute value and set of absent inputs."""

    def __init__(self, op: Operator, suite: Suite, reference: DeclaredReference) -> None:
        self._op, self._suite, self._reference = op, suite, reference
        self._refusals: list[Refused] = []
        starts = [suite.sampler(suite.cycled(*sizes)) for sizes in _SIZES]
        others = (sampler for sampler in suite.standard().values() if not sampler.is_empty)
        if not (first := next(self._tried(chain(starts, others)), None)):
            raise self._refusals[0]
        self.first = start = first.sampler
        settings = [suite.sampler(start.sizes, attrs) for _, attrs in suite.other_attributes()]
        settings += [replace(start, absent=absent) for _, absent in suite.absences()]
        self._trials = [first, *self._tried(settings)]

    @property
    def written(self) -> set[str]:
        return {name for trial in self._trials for name in trial.run.written}

    def returns(self, op: Operator, stated: Mapping[str, Tensor | None]) -> dict[str, Tensor]:
        """The outputs that the function returns, and then the inputs that it updates."""
        returns = {}
        for trial in self._trials:
            require_updates(op, trial.run)
        for name, tensor in stated.items():
            showing = [trial for trial in self._trials if name in trial.run.outputs]
            if not showing and list(stated) == ["out"] and op.signature.updates:
                continue  # the function only works in place
            if not showing:
                raise InputError(f"the reference of {op.name} returned None or nothing for {name}")
            if tensor:
                _require_type(name, tensor, showing[0].run.outputs[name].dtype)
            tensor = tensor or self._inferred(name, showing[0])
            is_optional = tensor.optional or len(showing) < len(self._trials)
            returns[name] = replace(tensor, optional=is_optional)
        for output, name in op.signature.updates.items():
            returns[output] = replace(op.signature.inputs[name], values=None, inplace=False)
        if not returns:
            raise InputError(f"{op.name} has no output, and no input with inplace=True")
        return returns

    def _tried(self, samplers: Iterable[SampleGenerator]) -> Iterator[Trial]:
        for sampler in samplers:
            if 8 * sampler.elements > DEFAULT_LIMITS.bytes:
                raise InputError(
                    f"the smallest case of {self._op.name} has {sampler.elements:.3g} elements; "
                    "allow smaller sizes, and give the real ones as large="
                )
            try:
                case = build_case(self._op.name, self._op, sampler, seed=0)
                sizes = case.signature.measure(case.attrs, case.inputs)
                yield Trial(sampler, case.inputs, sizes, self._reference.run(case))
            except Refused as error:
                self._refusals.append(error)

    def _inferred(self, name: str, first: Trial) -> Tensor:
        """Infer an output's Tensor. An axis takes the name of the input axis it always equals."""
        suite, start = self._suite, first.sampler

        def resized(*choices: Sizes) -> Iterator[Trial]:
            samplers = (suite.sampler(start.sizes | sizes, start.attrs) for sizes in choices)
            others = (replace(s, absent=start.absent) for s in samplers if s.sizes != start.sizes)
            return islice((t for t in self._tried(others) if name in t.run.outputs), 1)

        trials = [first, *resized(suite.cycled(*_SIZES[1]))]
        for axis in suite.axes:
            size = start.sizes[axis]
            trials += resized({axis: size + 1}, {axis: 2 * size}, {axis: size // 2})
        if first.run.outputs[name].dtype == np.int64:
            trials += resized(suite.all_long)  # enough values to show whether they fit in int32
        arrays = [trial.run.outputs[name] for trial in trials]
        names = {tuple(t.sizes[axis] for t in trials): axis for axis in reversed(first.sizes)}
        lengths = zip(*(array.shape for array in arrays), strict=False)
        axes = [names.get(sizes, f"axis_{at}") for at, sizes in enumerate(lengths)]
        return Tensor(axes, self._dtype(arrays, first.inputs))

    def _dtype(self, arrays: list[Array], inputs: Arrays) -> str:
        dtype = dtypes.as_parts(arrays[0]).dtype
        if dtype.name in ("int32", "int64"):
            # torch gives every index and count as int64, and kernels mostly as int32.
            return "int" if all((a.astype(np.int32) == a).all() for a in arrays) else "int64"
        signature = self._op.signature
        has_floats = any(tensor.is_real for tensor in signature.inputs.values())
        if dtype == np.float64 and not has_floats:
            dtype = np.dtype(np.float32)
        dtype = kernel_type(dtype, inputs, self._reference.arrays)
        follows = signature.inputs[signature.leading_input].dtype in ("float", "coordinate")
        is_complex = arrays[0].dtype.kind == "c"
        if follows and dtype == np.float32:
            return "complex" if is_complex else "float"
        return (dtypes.complex_of(dtype) if is_complex else dtype).name


def _require_type(name: str, tensor: Tensor, dtype: np.dtype) -> None:
    if dtypes.is_float8(dtype) or tensor.dtype in dtypes.FLOAT8:
        fits = tensor.dtype == dtype.name
    else:
        is_complex = dtype.kind == "c"
        is_floating = dtypes.is_real(dtype) or is_complex
        fits = tensor.is_real == is_floating and tensor.is_complex == is_complex
    if not fits:
        raise InputError(f"{name} is declared as {tensor.dtype}, but is {dtype}")
