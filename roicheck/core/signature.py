"""What an operator takes and returns, and which inputs are valid."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

from roicheck.core import trees
from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array, Arrays, Index
from roicheck.core.tensors import Size, Sizes, Spec, Tensor, axes_of, measure_sizes
from roicheck.errors import InputError

if TYPE_CHECKING:
    from roicheck.core.model import Case


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Signature:
    """An operator's tensors and attributes.

    The methods derive everything from the tensors' named axes, and an operator may override them.
    """

    inputs: Mapping[str, Tensor]
    returns: Mapping[str, Tensor]
    attributes: tuple[Attribute, ...] = ()
    constraints: Mapping[str, Size] = field(default_factory=dict)  # by axis
    # The arguments that hold several inputs, each as a tree of their names.
    nested: Mapping[str, Any] = field(default_factory=dict)
    # The optional inputs that a kernel gets only if it asks for them. They follow its other inputs.
    on_request: tuple[str, ...] = ()
    cut_from: Signature | None = None  # the declared signature, if this lacks optional tensors

    @property
    def whole(self) -> Signature:
        return self.cut_from or self

    @cached_property
    def absent(self) -> frozenset[str]:
        declared = self.whole.inputs.keys() | self.whole.returns.keys()
        return frozenset(declared - self.inputs.keys() - self.returns.keys())

    def without(self, absent: Collection[str]) -> Self:
        inputs = {name: tensor for name, tensor in self.inputs.items() if name not in absent}
        returns = {name: tensor for name, tensor in self.returns.items() if name not in absent}
        return replace(self, inputs=inputs, returns=returns, cut_from=self)

    # The tensors that follow from the declared ones

    @cached_property
    def leading_input(self) -> str:
        """The input whose dtype is the dtype of a case."""

        def rank(name: str) -> tuple[bool, ...]:
            tensor = self.inputs[name]
            floating = tensor.dtype == "float", tensor.dtype == "coordinate", tensor.is_real
            return *floating, not tensor.optional

        return max(self.inputs, key=rank)

    @cached_property
    def updates(self) -> dict[str, str]:
        """The outputs that are the final values of in-place inputs, each with its input."""
        return {f"updated_{name}": name for name, t in self.inputs.items() if t.inplace}

    @cached_property
    def axis_names(self) -> list[str]:
        return axes_of(self.inputs)

    @cached_property
    def input_gradients(self) -> dict[str, str]:
        """The outputs of a gradient kernel, each with the input that it is the gradient of."""
        return {f"grad_{name}": name for name, t in self.inputs.items() if t.has_gradient}

    @cached_property
    def output_gradients(self) -> dict[str, str]:
        """The arguments that a gradient kernel takes after the inputs, each with its output."""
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

    # Valid cases, and their outputs

    def measure(self, attrs: Attrs, inputs: Arrays) -> Sizes:
        """The size of each named axis of the inputs, and the integer attributes."""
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
                continue  # the constraint uses an axis of an absent input
            if allowed != sizes[axis]:
                raise InputError(f"{axis} cannot be {sizes[axis]}; the nearest size is {allowed}")
        return attrs

    def absent_outputs(self, case: Case) -> Iterable[str]:
        """The optional outputs that a case does not have."""
        return ()

    def outputs(self, case: Case) -> dict[str, Spec]:
        sizes = self.measure(case.attrs, case.inputs)
        return {n: Spec(t.shape(sizes), t.type_in(case.dtype)) for n, t in self.returns.items()}

    # Other forms of the same arrays

    def arguments(self, arrays: Mapping[str, Any]) -> dict[str, Any]:
        """A Python function's arguments for some arrays: nested, and None for an absent input."""
        flat = dict.fromkeys(self.whole.inputs) | dict(arrays)
        return trees.mapped(lambda _, name: flat.pop(name), dict(self.nested)) | flat

    def from_fixture(self, attrs: Attrs, inputs: Arrays, expected: Arrays) -> None:
        """Convert the forms that frameworks save to the declared form, in place."""

    def from_kernel(self, case: Case, output: str, array: Array) -> Array:
        """Convert an array that a kernel returned to the declared form."""
        return array

    def takes_layout(self, array: str) -> bool:
        return self.tensors[array].layout

    # Names for reports

    def axes(self, case: Case, array: str) -> tuple[str, ...]:
        """The name of what each axis of an input or output counts."""
        declared = self.tensors[array].dimensions
        return tuple(axis if isinstance(axis, str) else "position" for axis in declared)

    def element(self, case: Case, array: str, index: Index) -> str:
        """The name of an element, in the operator's terms."""
        axes = zip(self.axes(case, array), index, strict=True)
        return f"{array} at {', '.join(f'{axis} {at}' for axis, at in axes)}" if index else array
