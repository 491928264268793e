"""The hooks of a declared operator, which follow from its axes and from trying its reference."""

from collections.abc import Collection, Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Answer
from roicheck.core.model import Arrays, Attrs, Case
from roicheck.core.padding import Padding, tail
from roicheck.core.recipes import build_case, drawn_output_gradients, generator
from roicheck.core.specs import Chooser, Recipe
from roicheck.core.tensors import Size, Sizes, Spec, Tensor
from roicheck.core.validation import normal, revalidate
from roicheck.declaration import values
from roicheck.declaration.evaluated import FunctionOperator, Writes
from roicheck.declaration.suite import Drawing, Suite
from roicheck.errors import InputError, Refused, Skip
from roicheck.estimation import backend
from roicheck.estimation.calling import blaming, not_an_output
from roicheck.references.estimated import Rules

_FLOAT32 = np.dtype(np.float32)


class Run(NamedTuple):
    """What the reference did when it was called as it is."""

    outputs: Arrays  # those that it returned, and that are not None
    written: list[str]  # the inputs that it wrote to


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Declared(FunctionOperator):
    suite: Suite
    # The outputs' shapes, by whatever they may depend on. Cuts of the operator share it.
    shapes: dict[Hashable, dict[str, Shape]] = field(default_factory=dict)

    def forward(self, case: Case, rules: Rules, full: bool) -> Answer:
        self.outputs(case)  # it names the case in an error of its own
        with self._naming(case):
            return super().forward(case, rules, full)

    def gradient(self, case: Case, rules: Rules, full: bool) -> Answer:
        with self._naming(case):
            return super().gradient(case, rules, full)

    @contextmanager
    def _naming(self, case: Case) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            sizes = self.measure(case.attrs, case.inputs) | case.attrs
            listed = ", ".join(f"{name}={value}" for name, value in sizes.items())
            message = f"{self.name} with {listed or 'no axes'}: {error}"
            raise type(error)(message, error.details) from None

    def run(self, case: Case) -> Run:
        """Call the reference in float32, since a CPU does not have every operation in 16 bits."""
        arrays, given = backend(self.arrays), {}
        for name, array in self.given(case).items():
            tensor = self.inputs[name]
            single = dtypes.cast(array, tensor.type_in(_FLOAT32)) if tensor.is_real else array
            with arrays.isolated():
                given[name] = arrays.from_numpy(single)
        writes = Writes(given, self.arrays)
        with self._naming(case):
            with blaming(self.function), np.errstate(all="ignore"), arrays.isolated():
                returned = self.function(**self.with_complex(given), **case.attrs)
            present = {name: item for name, item in returned.items() if item is not None}
            for item in (item for item in present.values() if not arrays.is_array(item)):
                raise not_an_output(item, f"a {self.arrays} array")
        return Run({name: arrays.to_numpy(a) for name, a in present.items()}, writes.written())

    def require_updates(self, run: Run) -> None:
        for name in (name for name in run.written if not self.inputs[name].inplace):
            raise InputError(
                f"the reference of {self.name} writes to its input {name}; declare that with "
                "Tensor(..., inplace=True), or write to a copy"
            )

    def _shapes(self, case: Case) -> dict[str, Shape]:
        arrays = {name: case.inputs[name] for name in self.inputs}
        whole = (array.tobytes() for array in arrays.values() if not dtypes.is_real(array.dtype))
        shapes = ((name, array.shape) for name, array in arrays.items())
        key = *shapes, *case.attrs.values(), hash((*whole,))
        if key not in self.shapes:
            self.require_updates(run := self.run(case))
            outputs = run.outputs | {output: arrays[name] for output, name in self.updates.items()}
            self.shapes[key] = {name: dtypes.as_parts(a).shape for name, a in outputs.items()}
        return self.shapes[key]

    def absent_outputs(self, case: Case) -> list[str]:
        optional = [n for n, t in self.returns.items() if t.optional and n not in self.updates]
        return [name for name in optional if name not in self._shapes(case)]

    def outputs(self, case: Case) -> dict[str, Spec]:
        shapes = self._shapes(case)
        for name in self.returns.keys() - shapes.keys():
            raise InputError(
                f"the reference of {self.name} returned no {name} in {case}; if it may, say "
                f'outputs={{"{name}": Tensor(..., optional=True)}}'
            )
        real = case.dtype if dtypes.is_real(case.dtype) else _FLOAT32
        return {name: Spec(shapes[name], t.type_in(real)) for name, t in self.returns.items()}

    @property
    def suites(self) -> dict[str, Mapping[str, Recipe]]:
        standard = {name: recipe for name, recipe in self.cases.items() if name not in self.refused}
        return super().suites | {"standard": standard}

    @cached_property
    def refused(self) -> dict[str, str]:
        drawn = {n: d for n, d in self.cases.items() if isinstance(d, Drawing) and not d.by_hand}
        errors = {n: error for n, d in drawn.items() if (error := self._refusal(n, d))}
        # A size of 0 is no mistake of an operator that has no answer for it, such as a maximum.
        counted = [name for name, drawing in drawn.items() if not drawing.is_empty]
        if len(refused := [name for name in counted if name in errors]) > len(counted) / 2:
            first = errors[refused[0]]
            raise InputError(
                f"the reference refuses {len(refused)} of the {len(counted)} drawn cases; say what "
                f"it takes with sizes= and values=. {first}",
                first.details,
            )
        return {name: str(error).splitlines()[0] for name, error in errors.items()}

    def _refusal(self, name: str, drawing: Drawing) -> InputError | None:
        try:
            case = build_case(f"{self.name}/{name}", self, drawing, seed=0, compact=True)
            assert isinstance(case.op, Declared)
            # The shapes of the outputs may be known from another case, which had other values.
            self.require_updates(case.op.run(case))
            for target in case.op.targets if drawing.is_empty else ():
                target.compute(case, self.default_convention)
        except InputError as error:
            if isinstance(error, Refused) or drawing.is_empty:
                return error
            raise
        except Skip:
            pass
        return None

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
        before = self.measure(case.attrs, case.inputs)
        wanted = self.suite.cycled(2) | before | {dimension: len(part)}
        drawing = replace(self.suite.drawing(wanted, case.attrs), absent=self.absent)

        def cut(name: str, tensor: Tensor) -> Array:
            starts = (part.start * (axis == dimension) for axis in tensor.dimensions)
            ends = zip(starts, tensor.shape(drawing.sizes), strict=True)
            kept = tuple(slice(start, start + size) for start, size in ends)
            return np.asarray(case.inputs[name][kept])

        if self.suite.joint:
            # A part of a ragged input is not valid, so the whole case is drawn anew.
            dtype = case.dtype.name if dtypes.is_real(case.dtype) else "float32"
            smaller = build_case(
                case.id, self.whole, lambda rng: replace(drawing(rng), dtype=dtype), seed=0
            )
            if sum(self.measure(smaller.attrs, smaller.inputs).values()) >= sum(before.values()):
                raise InputError("the inputs that were drawn anew are no smaller")
        else:
            inputs = {name: cut(name, tensor) for name, tensor in self.inputs.items()}
            smaller = self._redrawn(replace(case, inputs=inputs), 0)
        if not case.has_output_gradients:
            return smaller
        return smaller.with_inputs(**drawn_output_gradients(smaller, 0))

    def _redrawn(
        self, case: Case, seed: int, names: Collection[str] = (), kind: str = "ordinary"
    ) -> Case:
        """Redraw the inputs in `names`, and every input that a function draws."""
        sizes, rng = self.measure(case.attrs, case.inputs), generator(seed, "redrawn")
        joint = self.suite.joint
        drawn = {
            name: values.draw(name, t, rng, sizes, kind)
            for name, t in self.inputs.items()
            if (name in names or callable(t.values)) and not (joint and t.values is joint)
        }
        if joint:
            wanted = self.suite.drawing(self.suite.cycled(2) | sizes, case.attrs)
            arrays, attrs = wanted.together(rng)
            arrays = {name: array for name, array in arrays.items() if name in self.inputs}
            shapes = (dtypes.as_parts(a).shape == case.inputs[n].shape for n, a in arrays.items())
            if all(shapes) and attrs == case.attrs:
                drawn |= arrays
        return case.with_inputs(
            **{name: normal(name, self.inputs[name], a, case.dtype) for name, a in drawn.items()}
        )
