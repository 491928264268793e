"""The cases of a declared operator, which follow from its axes and from trying its reference."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from roicheck.core import dtypes
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array, Shape
from roicheck.core.limits import DEFAULT_LIMITS
from roicheck.core.model import Case, Operator
from roicheck.core.padding import Padding, tail
from roicheck.core.reference import Cost
from roicheck.core.samples import Chooser, Samples, Strategy
from roicheck.core.strategies import build_case, drawn_output_gradients, generator
from roicheck.core.tensors import Size, Sizes, Tensor
from roicheck.core.validation import normal, revalidate
from roicheck.core.variants import Role
from roicheck.declare import values
from roicheck.declare.design import Design, role_of
from roicheck.declare.generator import SampleGenerator
from roicheck.declare.reference import DeclaredReference, require_updates
from roicheck.declare.suite import Suite
from roicheck.errors import InputError, Refused, Skip
from roicheck.references.estimated import Rules


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DeclaredSamples(Samples):
    name: str
    suite: Suite
    reference: DeclaredReference
    design: Design

    @property
    def standard(self) -> Mapping[str, Strategy]:
        return {**self.cases, **{n: s for n, s in self.design.cases.items() if n not in self.cases}}

    def role_of(self, case_id: str) -> Role:
        name = case_id.rpartition("/")[2]
        is_designed = name not in (*self.cases, *self.roles) and name in self.design.cases
        return role_of(self.design.cases[name]) if is_designed else super().role_of(case_id)

    def untried(self) -> Iterable[str]:
        return self.design.untried()

    def demand(self, strategy: Strategy) -> Cost:
        if isinstance(strategy, SampleGenerator):
            return self.design.forecast.cost(strategy)
        return super().demand(strategy)

    def refused(self, op: Operator) -> dict[str, str]:
        drawn = {
            name: sampler
            for name, sampler in self.standard.items()
            if isinstance(sampler, SampleGenerator) and not sampler.by_hand
            if DEFAULT_LIMITS.allows(self.demand(sampler))
        }
        errors = {n: error for n, s in drawn.items() if (error := self._refusal(op, n, s))}
        # Empty cases do not count: an operator such as a maximum has no answer for a size of 0.
        counted = [n for n, sampler in drawn.items() if n in self.cases and not sampler.is_empty]
        if len(refused := [name for name in counted if name in errors]) > len(counted) / 2:
            first = errors[refused[0]]
            raise InputError(
                f"the reference refuses {len(refused)} of the {len(counted)} drawn cases; say what "
                f"it takes with sizes= and values=. {first}",
                first.details,
            )
        return {name: str(error).splitlines()[0] for name, error in errors.items()}

    def _refusal(self, op: Operator, name: str, sampler: SampleGenerator) -> InputError | None:
        try:
            case = build_case(f"{op.name}/{name}", op, sampler, seed=0, compact=True)
            # The shapes of the outputs may be known from another case, which had other values.
            require_updates(op, self.reference.run(case))
            for target in case.op.targets if sampler.is_empty else ():
                target.compute(case, op.reference.default_convention)
        except InputError as error:
            if isinstance(error, Refused) or sampler.is_empty:
                return error
            raise
        except Skip:
            pass
        return None

    def paddings(self, case: Case) -> Iterator[Padding]:
        """Pad the first output's first axis, if trials show its entries to be independent."""
        signature = case.signature
        for axis in signature.axes(case, next(iter(signature.returns)))[:1]:
            size = signature.constraints.get(axis, Size())
            if axis in self.suite.axes and not (size.most or size.one_of or size.is_derived):
                padding = Padding(axis, step=int(size.multiple))
                tried = (replace(padding, count=count * padding.step) for count in (1, 258))
                if all(self._is_idle(case, each) for each in tried):
                    yield padding

    def _is_idle(self, case: Case, padding: Padding) -> bool:
        for name, tensor in case.signature.inputs.items():
            low, high = (1, 1) if callable(tensor.values) else tensor.values or (0, 1)
            if padding.axis in case.signature.axes(case, name) and not low <= 0 < high:
                return False
        try:
            longer = revalidate(case.padded(padding))
            for target in case.op.targets[: 1 + case.has_output_gradients]:
                own, padded = (target.answer(c, Rules(), full=False) for c in (case, longer))
                for name, expected in own.items():
                    value, shape = padded[name].value, expected.value.shape
                    if value.shape != padding.shape(case.signature.axes(case, name), shape):
                        return False
                    if not np.allclose(tail(value, shape), expected.value, 1e-9, 1e-12):
                        return False
        except (InputError, Skip):
            return False
        return True

    def invent(self, shape: Shape, count: int, attrs: Attrs) -> Strategy:
        """A strategy for a random case. `shape` is the first input's, or has each axis's size."""
        first = next(iter(self.suite.inputs.values())).dimensions
        axes = self.suite.axes if len(shape) == len(self.suite.axes) else first
        if len(shape) != len(axes):
            raise InputError(f"--shape must be {','.join(self.suite.axes)}, not {shape}")
        sizes = {axis: n for axis, n in zip(axes, shape, strict=True) if axis in self.suite.axes}
        return self.suite.by_hand(self.name, sizes | attrs)

    def draw(self, choose: Chooser) -> Strategy:
        return self.suite.chosen(choose)

    def varied(self, case: Case, turn: int) -> Case:
        """Redraw the inputs that the suite drew, and rotate a user's own arrays.

        Rotating alone would not change a sum or a maximum. A user's arrays are not redrawn, because
        they may follow rules that were not declared.
        """
        name = case.id.removeprefix(f"{case.op.name}/")
        strategy = self.cases.get(name) or self.design.cases.get(name)
        moved = super().varied(case, turn)
        if not isinstance(strategy, SampleGenerator):
            return self._redrawn(moved, turn)
        drawn = case.signature.inputs.keys() - strategy.given.keys()
        return self._redrawn(moved, turn, drawn, strategy.distribution_of)

    def sizes(self, case: Case) -> Sizes:
        derived = [axis for axis, size in case.signature.constraints.items() if size.equals]
        return {axis: size for axis, size in super().sizes(case).items() if axis not in derived}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """Keep a part of one dimension, and shrink any other axis that depends on it."""
        before = case.signature.measure(case.attrs, case.inputs)
        wanted = self.suite.cycled(2) | before | {dimension: len(part)}
        sampler = replace(self.suite.sampler(wanted, case.attrs), absent=case.signature.absent)

        def cut(name: str, tensor: Tensor) -> Array:
            starts = (part.start * (axis == dimension) for axis in tensor.dimensions)
            ends = zip(starts, tensor.shape(sampler.sizes), strict=True)
            kept = tuple(slice(start, start + size) for start, size in ends)
            return np.asarray(case.inputs[name][kept])

        if self.suite.joint:
            # A part of a ragged input is not valid, so the whole case is drawn anew.
            dtype = case.dtype.name if dtypes.is_real(case.dtype) else "float32"
            smaller = build_case(
                case.id, case.op.whole, lambda rng: replace(sampler(rng), dtype=dtype), seed=0
            )
            after = case.signature.measure(smaller.attrs, smaller.inputs)
            if sum(after.values()) >= sum(before.values()):
                raise InputError("the inputs that were drawn anew are no smaller")
        else:
            inputs = {name: cut(name, tensor) for name, tensor in case.signature.inputs.items()}
            smaller = self._redrawn(replace(case, inputs=inputs), 0)
        if not case.has_output_gradients:
            return smaller
        return smaller.with_inputs(**drawn_output_gradients(smaller, 0))

    def _redrawn(
        self,
        case: Case,
        seed: int,
        names: Collection[str] = (),
        distribution: Callable[[str], str] = lambda name: "ordinary",
    ) -> Case:
        """Redraw the inputs in `names`, and every input that a function draws."""
        signature, joint = case.signature, self.suite.joint
        sizes = signature.measure(case.attrs, case.inputs)
        rng = generator(seed, "redrawn")
        drawn = {
            name: values.draw(name, t, rng, sizes, distribution(name))
            for name, t in signature.inputs.items()
            if (name in names or callable(t.values)) and not (joint and t.values is joint)
        }
        if joint:
            wanted = self.suite.sampler(self.suite.cycled(2) | sizes, case.attrs)
            arrays, attrs = wanted.together(rng)
            arrays = {name: array for name, array in arrays.items() if name in signature.inputs}
            shapes = (dtypes.as_parts(a).shape == case.inputs[n].shape for n, a in arrays.items())
            if all(shapes) and attrs == case.attrs:
                drawn |= arrays
        inputs = {n: normal(n, signature.inputs[n], a, case.dtype) for n, a in drawn.items()}
        return case.with_inputs(**inputs)
