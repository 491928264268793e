"""The drawing of one case of a declared operator."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import axes
from roicheck.core.attributes import Attrs
from roicheck.core.dtypes import Array
from roicheck.core.samples import CaseSpec
from roicheck.core.tensors import Sizes, Tensor
from roicheck.core.variants import Role
from roicheck.declare import values
from roicheck.errors import InputError, unknown


@dataclass(frozen=True)
class SampleGenerator:
    """A strategy for a case with fixed sizes and attributes, which draws the inputs not given."""

    tensors: Mapping[str, Tensor]
    sizes: Sizes
    attrs: Attrs
    distribution: str = "ordinary"  # a key of `values.DISTRIBUTIONS` or of `PATTERNS`
    focus: str = ""  # if set, only this input has the distribution, and the rest are ordinary
    given: Mapping[str, Array] = field(default_factory=dict)
    variants: frozenset[str] = frozenset()  # the input variants to try on the case
    absent: frozenset[str] = frozenset()  # the optional inputs to leave out
    joint: Callable[..., Any] | None = None  # draws the inputs that belong together
    by_hand: bool = False  # True if the user wrote the case

    def __call__(self, rng: Generator) -> CaseSpec:
        given, attrs, sizes = dict(self.given), self.attrs, self.sizes
        if self.joint:
            arrays, drawn_attrs = self.together(rng)
            if own := [name for name in arrays if name in given]:
                for name in arrays.keys() - given.keys() - self.absent:
                    raise InputError(f"a case that gives {own[0]} must give {name} too")
            else:
                given, attrs = arrays | given, drawn_attrs
                sizes = fitting(sizes | integer_attributes(attrs), self.tensors, given)
        inputs = {
            name: values.draw(name, tensor, rng, sizes, self.distribution_of(name))
            for name, tensor in self.tensors.items()
            if name not in given and name not in self.absent
        }
        return CaseSpec(attrs, inputs | {n: a for n, a in given.items() if n not in self.absent})

    def distribution_of(self, name: str) -> str:
        return self.distribution if self.focus in ("", name) else "ordinary"

    def together(self, rng: Generator) -> tuple[dict[str, Array], Attrs]:
        """The inputs that `joint` draws, and the attributes with any that it sets."""
        assert self.joint
        drawn = values.together(self.joint, rng, self.attrs | self.sizes)
        for key in drawn.keys() - {*self.tensors, *self.attrs}:
            raise unknown("input from draw=", str(key), [*self.tensors, *self.attrs])
        arrays = {name: values.as_array(drawn[name]) for name in self.tensors if name in drawn}
        attrs = {name: np.asarray(drawn[name]).tolist() for name in self.attrs if name in drawn}
        return arrays, self.attrs | attrs

    def serving(self, role: Role) -> "SampleGenerator":
        return replace(self, variants=role.variants)

    @property
    def largest(self) -> int:
        return max(math.prod(tensor.shape(self.sizes)) for tensor in self.tensors.values())

    @property
    def elements(self) -> int:
        return sum(math.prod(tensor.shape(self.sizes)) for tensor in self.tensors.values())

    @property
    def key(self) -> str:
        """A key that is equal for generators of the same kind of case."""
        return repr((self.sizes, self.attrs, self.distribution, self.focus, sorted(self.absent)))

    @property
    def is_empty(self) -> bool:
        return any(0 in tensor.shape(self.sizes) for tensor in self.tensors.values())


def integer_attributes(attrs: Attrs) -> Sizes:
    return {name: value for name, value in attrs.items() if type(value) is int}


def fitting(sizes: Sizes, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> Sizes:
    """Update `sizes` with the sizes that the arrays actually have."""
    shapes = ((tensors[name].dimensions, array.shape) for name, array in arrays.items())
    pairs = [pair for own, shape in shapes for pair in zip(own, shape, strict=False)]
    found = {str(axis): size for axis, size in pairs if axes.is_name(axis)}
    for axis, size in pairs:
        found |= axes.solve(axis, size, found) or axes.solve(axis, size, sizes | found)
    return sizes | found
