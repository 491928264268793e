"""An operator, a case of it, a way to get it wrong, and a direction to test."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from roicheck.core import dtypes, trees
from roicheck.core.attributes import Attribute
from roicheck.core.dtypes import Array, Shape
from roicheck.core.expected import Answer, Expected
from roicheck.core.padding import Padding, after_zeros
from roicheck.core.reference import Reference
from roicheck.core.roles import Role
from roicheck.core.specs import Chooser, Recipe
from roicheck.core.tensors import Size, Sizes, Spec, Tensor, axes_of, measure_sizes
from roicheck.errors import InputError

Attrs = dict[str, Any]
Arrays = dict[str, Array]
Index = tuple[int, ...]
Dependence = Literal["linear", "maximum", "smooth"]


class Cost(NamedTuple):
    """What the reference needs for a case, roughly."""

    work: float  # arithmetic operations
    scratch: float = 0  # bytes


@dataclass(frozen=True)
class Convention:
    """One framework's reading of an operator. The rules are the operator's own to interpret."""

    rules: Any
    summary: str = ""
    gradient_rules: Any = None  # where the gradient does not follow the forward


@dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Inputs and attributes in their one normal form. It serves an operator and its gradient."""

    id: str
    op: Operator
    attrs: Attrs
    inputs: Arrays
    expected: Arrays = field(default_factory=dict)
    convention: str | None = None  # the one that `expected` followed
    source: str = ""
    atol: float = 0.0
    cast: bool = False  # whether the inputs were rounded anew since `expected` was made
    trusted: bool = True  # whether a kernel is held to `expected`
    variants: frozenset[str] = frozenset()  # the kinds of input to try on it; not in its hash

    def __repr__(self) -> str:
        return self.id

    @property
    def dtype(self) -> np.dtype:
        return self.inputs[self.op.leading_input].dtype

    @property
    def working(self) -> np.dtype:
        return dtypes.working(self.dtype)

    @property
    def has_output_gradients(self) -> bool:
        return self.op.has_gradient and self.op.output_gradients.keys() <= self.inputs.keys()

    def with_inputs(self, /, **inputs: Array) -> Case:
        return replace(self, inputs=self.inputs | inputs, expected={})

    def with_attrs(self, /, **attrs: Any) -> Case:
        return replace(self, attrs=self.attrs | attrs, expected={})

    def padded(self, padding: Padding) -> Case:
        def pad(name: str, array: Array) -> Array:
            shape = padding.shape(self.op.axes(self, name), array.shape)
            return after_zeros(padding.renumbered(name, array), shape)

        return self.with_inputs(**{name: pad(name, a) for name, a in self.inputs.items()})

    def as_fixture(self) -> Case:
        """Without the recorded values that its inputs no longer account for."""
        unfounded = () if self.has_output_gradients else self.op.input_gradients
        expected = {name: array for name, array in self.expected.items() if name not in unfounded}
        return replace(self, expected={} if self.cast else expected, cast=False)


@dataclass
class Store:
    """A kernel's last step: a right result, and the memory that it can reach."""

    result: Array
    into: Array
    inputs: Arrays
    state: dict[Any, Array]  # kept between calls


@dataclass(frozen=True)
class Fault:
    """A wrong kernel: other rules, altered inputs, an altered output, or a careless store."""

    name: str
    kind: str
    summary: str
    only: Literal["forward", "gradient"] | None = None
    rules: Mapping[str, Any] = field(default_factory=dict)
    before: Callable[[Case], Case] | None = None
    after: Callable[[Case, Array], Array] | None = None
    output: str | None = None  # the one that `after` alters, if not the first
    store: Callable[[Store], None] | None = None
    spans_planes: bool = False  # whether its rules make one plane depend on another
    by_freedom: bool = False  # whether its rules allow other values, besides changing some
    may_be_harmless: bool = False  # whether it was written without knowing the operator
    # Whether a careless store goes wrong on this case, given the right first output.
    shows_on: Callable[[Case, Array], bool] = lambda case, right: right.size > 0

    def answer(self, target: Target, case: Case, rules: Any, full: bool = True) -> Answer:
        with np.errstate(all="ignore"):
            seen = self.before(case) if self.before else case
            answer = target.answer(seen, replace(rules, **self.rules), full)
            if not self.after:
                return answer
            name = self.output or next(iter(answer))
            if name not in answer:
                return answer
            bound = answer[name].bound
            if bound is not None:
                # The bound has to follow its element wherever the fault moves or scales it.
                moved = self.after(case, bound) - self.after(case, np.zeros_like(bound))
                bound = np.fmax(bound, np.abs(moved))
            return answer | {name: Expected(self.after(case, answer[name].value), bound)}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Operator:
    """All that the checks, the reports and the commands know about an operator.

    The fields are its declaration, and the methods are hooks. Only the reference has to be
    written: what the others need follows from the named axes, unless an operator knows better.
    """

    name: str
    inputs: Mapping[str, Tensor]
    returns: Mapping[str, Tensor]
    attributes: tuple[Attribute, ...]
    constraints: Mapping[str, Size]  # by axis
    conventions: Mapping[str, Convention]  # the first is the default
    cases: Mapping[str, Recipe]  # the standard suite
    workloads: Mapping[str, Recipe]  # the large suite
    faults: Sequence[Fault]
    reference: Reference
    huge: Mapping[str, Recipe] = field(default_factory=dict)  # the huge suite
    roles: Mapping[str, Role] = field(default_factory=dict)  # of its own cases, by name
    file: Path | None = None  # where a user declared it
    # The arguments that hold several inputs, each as a tree of their names.
    nested: Mapping[str, Any] = field(default_factory=dict)
    # A case that lacks optional tensors has an operator without them, cut from this one.
    cut_from: Operator | None = None
    _cuts: dict[frozenset[str], Operator] = field(default_factory=dict, init=False)

    def __repr__(self) -> str:
        return self.name

    @cached_property
    def leading_input(self) -> str:
        """The input whose type is the type of a case."""

        def rank(name: str) -> tuple[bool, ...]:
            tensor = self.inputs[name]
            kind = tensor.dtype == "float", tensor.dtype == "coordinate", tensor.is_real
            return *kind, not tensor.optional

        return max(self.inputs, key=rank)

    @property
    def whole(self) -> Operator:
        """The operator as it was declared, with every optional tensor."""
        return self.cut_from or self

    @property
    def absent(self) -> frozenset[str]:
        declared = self.whole.inputs.keys() | self.whole.returns.keys()
        return frozenset(declared - self.inputs.keys() - self.returns.keys())

    def without(self, names: Iterable[str]) -> Operator:
        """The whole operator less some optional tensors, so that no check need know of those."""
        whole, absent = self.whole, frozenset(names)
        absent |= {output for output, name in whole.updates.items() if name in absent}
        if absent and absent not in whole._cuts:
            inputs = {name: t for name, t in whole.inputs.items() if name not in absent}
            returns = {name: t for name, t in whole.returns.items() if name not in absent}
            whole._cuts[absent] = replace(whole, inputs=inputs, returns=returns, cut_from=whole)
        return whole._cuts[absent] if absent else whole

    @cached_property
    def updates(self) -> dict[str, str]:
        """The outputs that are the final values of in-place inputs, each with its input."""
        return {f"updated_{name}": name for name, t in self.inputs.items() if t.inplace}

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """A Python function's arguments for some arrays: nested, and None for an absent input."""
        flat = dict.fromkeys(self.whole.inputs) | dict(arrays)
        return trees.mapped(lambda _, name: flat.pop(name), dict(self.nested)) | flat

    @cached_property
    def axis_names(self) -> list[str]:
        return axes_of(self.inputs)

    @cached_property
    def input_gradients(self) -> dict[str, str]:
        """What a gradient kernel returns, each with the input that it belongs to."""
        return {f"grad_{name}": name for name, t in self.inputs.items() if t.has_gradient}

    @cached_property
    def output_gradients(self) -> dict[str, str]:
        """What a gradient kernel takes after the inputs, each with its output."""
        names = [name for name, tensor in self.whole.returns.items() if tensor.has_gradient]
        named = {"grad_out" if len(names) == 1 else f"grad_{name}": name for name in names}
        return {key: of for key, of in named.items() if of in self.returns and self.input_gradients}

    @property
    def has_gradient(self) -> bool:
        return bool(self.output_gradients)

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """The declaration of every array that a kernel takes or returns."""
        own = {**self.inputs, **self.returns}
        gradients = self.input_gradients | self.output_gradients if self.has_gradient else {}
        plain = partial(replace, values=None, inplace=False)
        return own | {name: plain(own[of]) for name, of in gradients.items()}

    @property
    def targets(self) -> tuple[Target, ...]:
        return (Target(self), Target(self, gradient=True))[: 1 + self.has_gradient]

    @property
    def suites(self) -> dict[str, Mapping[str, Recipe]]:
        return {"standard": self.cases, "large": self.workloads, "huge": self.huge}

    @property
    def refused(self) -> Mapping[str, str]:
        """The drawn cases that the standard suite leaves out, each with the reference's error."""
        return {}

    def role_of(self, case_id: str) -> Role:
        """The role that the operator gave its own case of this id. Fixtures do not store roles."""
        return self.roles.get(case_id.rpartition("/")[2], Role())

    @property
    def default_convention(self) -> str:
        return next(iter(self.conventions))

    def convention_or_default(self, name: str | None) -> str:
        """A framework that has no convention of its own here means the default."""
        return name if name and name in self.conventions else self.default_convention

    # The reference. Without `full`, only values are needed, not bounds or freedom.

    def forward(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    def gradient(self, case: Case, rules: Any, full: bool) -> Answer:
        raise NotImplementedError

    # Input rules

    def measure(self, attrs: Attrs, inputs: Arrays) -> Sizes:
        """The size of each named axis of the inputs, and the whole-number attributes."""
        known = {name: value for name, value in attrs.items() if type(value) is int}
        return measure_sizes(self.inputs, {name: inputs[name].shape for name in self.inputs}, known)

    def complete(self, attrs: Attrs, inputs: Arrays) -> Attrs:
        """Check the inputs, and return the attributes with the derived ones filled in."""
        sizes = self.measure(attrs, inputs)
        for axis, constraint in self.constraints.items():
            try:
                allowed = constraint.nearest(sizes[axis], sizes)
            except KeyError:
                if not self.absent:
                    raise
                continue  # it speaks of an axis of an absent input
            if allowed != sizes[axis]:
                raise InputError(f"{axis} cannot be {sizes[axis]}; the nearest size is {allowed}")
        return attrs

    def absent_outputs(self, case: Case) -> Iterable[str]:
        """The optional outputs that a case does not have."""
        return ()

    def outputs(self, case: Case) -> dict[str, Spec]:
        sizes = self.measure(case.attrs, case.inputs)
        return {n: Spec(t.shape(sizes), t.type_in(case.dtype)) for n, t in self.returns.items()}

    def cost(self, case: Case) -> Cost:
        outputs = sum(math.prod(spec.shape) for spec in self.outputs(case).values())
        return Cost(outputs + sum(array.size for array in case.inputs.values()))

    # Other forms of the same arrays

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Bring what frameworks save in other forms to the declared one, in place."""

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Likewise for what a kernel returned."""
        return array

    def takes_layout(self, array: str) -> bool:
        return self.tensors[array].layout

    def paddings(self, case: Case) -> Iterable[Padding]:
        """The ways to make a case longer that leave the answer for its own entries as it is."""
        return ()

    def allows_write_races(self, case: Case) -> bool:
        """Whether several inputs go to one element, and any of them may be the one that stays."""
        return False

    # For finite differences. A plane is a part of an input that no output shares with another.

    def dependence(self, case: Case, input: str) -> Dependence:
        """How the outputs depend on an input: "maximum" means a maximum of linear functions."""
        return "smooth"

    @property
    def allows_surrogate_gradient(self) -> bool:
        """Whether its gradient may be, on purpose, something other than the derivative."""
        return False

    def planes(self, case: Case, input: str, array: Array) -> Array:
        """A view of an array like the input, whose first two axes pick the plane."""
        return array[None, None]

    def plane_sums(self, case: Case, input: str, like_out: Array) -> Array:
        """The sum of the outputs that depend on each plane."""
        view = self.planes(case, input, like_out)
        return view.sum(tuple(range(2, view.ndim)))

    # For diagnosis

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        """What each axis of an input or output counts."""
        declared = self.tensors[array].dimensions
        return tuple(axis if isinstance(axis, str) else "position" for axis in declared)

    def element(self, case: Case, array: str, index: Index) -> str:
        """The name of an element, in the operator's terms."""
        axes = zip(self.axes(case, array), index, strict=True)
        return f"{array} at {', '.join(f'{axis} {at}' for axis, at in axes)}" if index else array

    def explain(self, case: Case, output: str, index: Index) -> str:
        """What lies behind one element of an output."""
        return ""

    def explain_error(self, case: Case, output: str, index: Index, got: Array, value: Array) -> str:
        """The same, where more can be said from the kernel's output and the right one."""
        return self.explain(case, output, index)

    def facts(self, case: Case) -> Mapping[str, Array | bool]:
        """What may set a failing case apart, in words such as "a box is inverted".

        Each holds or not for the whole case, or is an array over the output's leading axes.
        """
        return {}

    def variations(self) -> Iterable[Fault]:
        """More ways to be wrong, which diagnosis tries but `selftest` does not plant."""
        return ()

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        """A cheaper case that computes the same element, and its index there."""
        return case, index

    def outlines(self, case: Case, output: str, index: Index) -> Array:
        """The boxes to draw over the plane that holds an element, in its pixels."""
        return np.empty((0, 4))

    # For making and shrinking cases

    def invent(self, shape: Shape, boxes: int, attrs: Attrs) -> Recipe:
        """A random case of a given size."""
        raise NotImplementedError

    def draw(self, choose: Chooser) -> Recipe:
        """A case for fuzzing, biased to the edges."""
        raise NotImplementedError

    def varied(self, case: Case, turn: int) -> Case:
        """Other values in the same shapes, as valid as the old. Boxes and points move whole."""
        moved = {}
        for name, array in case.inputs.items():
            tensor = self.tensors[name]
            if tensor.is_real:
                by_rows = tensor.dtype == "coordinate" and array.ndim > 1
                moved[name] = np.roll(array, turn * (array.shape[-1] if by_rows else 1))
        return case.with_inputs(**moved)

    def sizes(self, case: Case) -> Sizes:
        """The dimensions that `keep` can cut."""
        sizes = self.measure(case.attrs, case.inputs)
        return {axis: size for axis, size in sizes.items() if axis not in case.attrs}

    def keep(self, case: Case, dimension: str, part: range) -> Case:
        """The case with only a part of one dimension."""
        kept = slice(part.start, part.stop)

        def cut(name: str) -> Array:
            axes = self.tensors[name].dimensions
            return case.inputs[name][..., *(kept if a == dimension else slice(None) for a in axes)]

        return case.with_inputs(**{name: cut(name) for name in case.inputs})

    def simplifications(self, case: Case) -> Iterator[Case]:
        """Cases of the same size that are easier to work by hand."""
        return iter(())


@dataclass(frozen=True)
class Target:
    """An operator or its gradient: what one kernel computes."""

    op: Operator
    gradient: bool = False

    @property
    def name(self) -> str:
        return self.op.name + ("_grad" if self.gradient else "")

    @property
    def inputs(self) -> tuple[str, ...]:
        return (*self.op.inputs, *(self.op.output_gradients if self.gradient else ()))

    @property
    def output_names(self) -> tuple[str, ...]:
        return tuple(self.op.input_gradients if self.gradient else self.op.returns)

    @property
    def updates(self) -> dict[str, str]:
        """The outputs that a kernel leaves in its inputs. A gradient kernel has none."""
        return {} if self.gradient else self.op.updates

    @property
    def returned(self) -> tuple[str, ...]:
        """The outputs that a kernel returns or fills."""
        return tuple(name for name in self.output_names if name not in self.updates)

    @property
    def whole(self) -> Target:
        return Target(self.op.whole, self.gradient)

    def on(self, case: Case) -> Target:
        """The target without the optional tensors that a case lacks."""
        return Target(case.op, self.gradient)

    def inputs_called(self, word: str) -> list[str]:
        """The inputs that a word names: one, those of a nested argument, or with grad_out, every
        gradient of an output."""
        if word == "grad_out" and self.gradient:
            return list(self.op.output_gradients)
        names = (name for _, name in trees.leaves(self.op.nested.get(word, word)))
        return [name for name in names if name in self.inputs]

    def outputs(self, case: Case) -> dict[str, Spec]:
        if not self.gradient:
            return case.op.outputs(case)
        arrays = {name: case.inputs[of] for name, of in case.op.input_gradients.items()}
        return {name: Spec(array.shape, array.dtype) for name, array in arrays.items()}

    def reads(self, case: Case) -> tuple[str, ...]:
        """The inputs that a kernel must read: the gradient of a linear map needs no argument."""
        first, *others = self.op.input_gradients.values() if self.gradient else [""]
        idle = self.gradient and not others and self.op.dependence(case, first) == "linear"
        return tuple(name for name in self.inputs if not (idle and name == first))

    def rules(self, convention: str) -> Any:
        chosen = self.op.conventions[convention]
        return (self.gradient and chosen.gradient_rules) or chosen.rules

    def answer(self, case: Case, rules: Any, full: bool = True) -> Answer:
        # Moved values may be infinite, and known faults divide by zero on purpose.
        with np.errstate(all="ignore"):
            return (case.op.gradient if self.gradient else case.op.forward)(case, rules, full)

    def compute(self, case: Case, convention: str) -> Arrays:
        """The reference's outputs, in the types that a kernel would return."""
        return self.rounded(case, self.answer(case, self.rules(convention), full=False))

    def rounded(self, case: Case, answer: Answer) -> Arrays:
        specs = self.outputs(case)
        return {name: dtypes.cast(answer[name].value, spec.dtype) for name, spec in specs.items()}
