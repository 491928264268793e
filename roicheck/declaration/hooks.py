"""The hooks of an operator whose reference is a user's function."""

from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Answer, Expected
from roicheck.core.model import Arrays, Attrs, Case, Cost, Operator
from roicheck.core.padding import Padding, tail
from roicheck.core.recipes import drawn_output_gradients, generator
from roicheck.core.specs import Chooser, Recipe
from roicheck.core.tensors import Size, Sizes, Spec
from roicheck.core.validation import revalidate
from roicheck.declaration import values
from roicheck.declaration.suite import Drawing, Suite
from roicheck.errors import InputError, Skip
from roicheck.estimation import Estimator, TooLarge
from roicheck.references.estimated import Rules

# An element goes through the reference many times, with noise.
_WORK_PER_ELEMENT = 100


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Declared(Operator):
    estimator: Estimator
    suite: Suite
    _specs: dict[Hashable, dict[str, Spec]] = field(default_factory=dict, init=False)

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        with self._naming(case):
            found = self.estimator.forward(self._arguments(case), case.attrs, **_how(rules, full))
            return _fitted(found, self.outputs(case))

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        outputs, wrt = list(self.returns), list(self.input_gradients.values())
        given = {outputs.index(of): case.inputs[name] for name, of in self.output_gradients.items()}
        with self._naming(case):
            arguments = self._arguments(case)
            found = self.estimator.backward(arguments, case.attrs, given, wrt, **_how(rules, full))
        return dict(zip(self.input_gradients, found, strict=True))

    def _arguments(self, case: Case) -> Arrays:
        """torch indexes by int64, whatever the kernel takes."""
        arrays = {name: case.inputs[name] for name in self.inputs}
        return {n: a.astype(np.int64) if a.dtype == np.int32 else a for n, a in arrays.items()}

    @contextmanager
    def _naming(self, case: Case) -> Iterator[None]:
        try:
            yield
        except TooLarge:
            raise Skip("too large for numerical gradients; declare gradient= to check it") from None
        except InputError as error:
            if str(error).startswith(f"{self.name} with "):
                raise
            sizes = self.measure(case.attrs, case.inputs) | case.attrs
            listed = ", ".join(f"{name}={value}" for name, value in sizes.items())
            raise InputError(
                f"{self.name} with {listed or 'no axes'}: {error}", error.details
            ) from None

    def returned(self, case: Case) -> list[Spec]:
        """The reference's own outputs."""
        with self._naming(case):
            found = self.estimator.specs(self._arguments(case), case.attrs)
            if len(found) != len(self.returns):
                raise InputError(
                    f"the reference returned {len(found)} array(s), but outputs= names "
                    + ", ".join(self.returns)
                )
        return [Spec(*spec) for spec in found]

    def outputs(self, case: Case) -> dict[str, Spec]:
        arrays = [case.inputs[name] for name in self.inputs]
        whole = (array.tobytes() for array in arrays if not dtypes.is_real(array.dtype))
        key = *(array.shape for array in arrays), case.dtype, *case.attrs.values(), hash((*whole,))
        if key not in self._specs:
            # In float32, since a CPU does not have every operation in 16 bits.
            inputs = {name: _at_least_single(case.inputs[name]) for name in self.inputs}
            found = zip(
                self.returns.items(), self.returned(case.with_inputs(**inputs)), strict=True
            )
            real = case.dtype if dtypes.is_real(case.dtype) else np.dtype(np.float32)
            self._specs[key] = {n: Spec(spec.shape, t.type_in(real)) for (n, t), spec in found}
        return dict(self._specs[key])

    def cost(self, case: Case) -> Cost:
        return Cost(_WORK_PER_ELEMENT * super().cost(case).work)

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Whole numbers may come in any integer type."""
        wanted = self.tensors[output].type_in(case.dtype)
        is_other = array.dtype != wanted and array.dtype.kind in "iu" and wanted.kind == "i"
        return array.astype(wanted) if is_other and (array.astype(wanted) == array).all() else array

    def paddings(self, case: Case) -> Iterator[Padding]:
        """Along the first output's first axis, if the reference shows its entries to be apart."""
        for axis in self.axes(case, next(iter(self.returns)))[:1]:
            size = self.constraints.get(axis, Size())
            if axis in self.suite.axes and not (size.most or size.one_of or size.is_derived):
                padding = Padding(axis, step=int(size.multiple))
                tried = (replace(padding, count=count * padding.step) for count in (1, 258))
                if all(self._is_idle(case, each) for each in tried):
                    yield padding

    def _is_idle(self, case: Case, padding: Padding) -> bool:
        for name, tensor in self.inputs.items():
            low, high = (1, 1) if callable(tensor.values) else tensor.values or (0, 1)
            if padding.axis in self.axes(case, name) and not low <= 0 < high:
                return False
        try:
            longer = revalidate(case.padded(padding))
            for target in self.targets[: 1 + case.has_output_gradients]:
                own, padded = (target.answer(c, Rules(), full=False) for c in (case, longer))
                for name, expected in own.items():
                    value, shape = padded[name].value, expected.value.shape
                    if value.shape != padding.shape(self.axes(case, name), shape):
                        return False
                    if not np.allclose(tail(value, shape), expected.value, 1e-9, 1e-12):
                        return False
        except (InputError, Skip):
            return False
        return True

    @property
    def allows_surrogate_gradient(self) -> bool:
        return self.estimator.arrays == "torch"  # by detach(), or a backward of its own

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        of = (self.input_gradients | self.output_gradients).get(array, array)
        rank = case.inputs[of].ndim if of in self.inputs else len(self.outputs(case)[of].shape)
        declared = super().axes(case, array)
        # An attribute such as keepdim can change the rank.
        return declared if len(declared) == rank else tuple(f"axis_{at}" for at in range(rank))

    def invent(self, shape: Shape, boxes: int, attrs: Attrs) -> Recipe:
        """The shape is that of the first input, or has a size for each axis."""
        first = next(iter(self.inputs.values())).dimensions
        axes = self.suite.axes if len(shape) == len(self.suite.axes) else first
        if len(shape) != len(axes):
            raise InputError(f"--shape must be {','.join(self.suite.axes)}, not {shape}")
        sizes = {
            axis: size for axis, size in zip(axes, shape, strict=True) if axis in self.suite.axes
        }
        return self.suite.by_hand(self.name, sizes | attrs)

    def draw(self, choose: Chooser) -> Recipe:
        return self.suite.chosen(choose)

    def varied(self, case: Case, turn: int) -> Case:
        """What the suite drew is drawn anew, since a sum or a maximum ignores the order of its
        terms. A user's own arrays are only moved: they may keep to rules that were not declared."""
        recipe = self.cases.get(case.id.removeprefix(f"{self.name}/"))
        moved = super().varied(case, turn)
        if not isinstance(recipe, Drawing):
            return self._redrawn(moved, turn)
        return self._redrawn(moved, turn, self.inputs.keys() - recipe.given.keys(), recipe.kind)

    def sizes(self, case: Case) -> Sizes:
        derived = [axis for axis, constraint in self.constraints.items() if constraint.equals]
        return {axis: size for axis, size in super().sizes(case).items() if axis not in derived}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """With any other axis that has to shrink in step."""
        wanted = self.measure(case.attrs, case.inputs)
        sizes = self.suite.drawing(wanted | {dimension: len(part)}, case.attrs).sizes
        smaller = replace(case, inputs={name: case.inputs[name] for name in self.inputs})
        for axis in self.suite.axes:
            start = part.start if axis == dimension else 0
            smaller = super().keep(smaller, axis, range(start, start + sizes[axis]))
        smaller = self._redrawn(smaller, 0)
        if not case.has_output_gradients:
            return smaller
        return smaller.with_inputs(**drawn_output_gradients(smaller, 0))

    def _redrawn(
        self, case: Case, seed: int, names: Collection[str] = (), kind: str = "ordinary"
    ) -> Case:
        """Those named, and each that has a function, which alone knows what values are valid."""
        sizes, rng = self.measure(case.attrs, case.inputs), generator(seed, "redrawn")
        drawn = {
            name: dtypes.cast(values.draw(name, t, rng, sizes, kind), case.inputs[name].dtype)
            for name, t in self.inputs.items()
            if name in names or callable(t.values)
        }
        return case.with_inputs(**drawn)


def _how(rules: Rules, full: bool) -> dict:
    return {"precision": rules.precision, "runs": rules.runs if full else None}


def _at_least_single(array: Array) -> Array:
    return array.astype(np.float32) if array.itemsize == 2 else array


def _fitted(found: list[Expected], specs: dict[str, Spec]) -> Answer:
    answer = dict(zip(specs, found, strict=True))
    for name, expected in answer.items():
        if expected.value.shape != specs[name].shape:
            raise InputError(
                f"the shape of {name} depends on floating values; pad it to a fixed size, "
                "since a kernel is handed its output"
            )
    return answer
