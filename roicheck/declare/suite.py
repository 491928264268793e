"""Cases that are drawn from an operator's axes."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from roicheck.core import axes
from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.dtypes import Array
from roicheck.core.samples import CaseSpec, Chooser
from roicheck.core.tensors import Size, Sizes, Tensor, axes_of
from roicheck.core.variants import AWKWARD, BLOCKED, LONG, SMALL, Role
from roicheck.declare import values
from roicheck.errors import InputError, unknown
from roicheck.references.estimation.calling import blaming

_SMALL, _PRIMES = (2, 3, 4), (3, 5, 7, 2, 11)
_BLOCKS = (32, 64, 128, 1024)
_EDGES = (*(block + step for block in (4, 8, 16, *_BLOCKS[:3]) for step in (-1, 0, 1)), 257)
# Of the largest input: where every axis is long, where one is, and in the other suites' cases.
_ALL_LONG, _ONE_LONG, _LARGE, _SPARSE = 2**12, 2**21, 2**20, 2**16
_MOST_PAIRS, _MOST_OPTIONAL = 40, 4


@dataclass(frozen=True)
class Drawing:
    """A recipe: sizes and attributes, with the inputs that are not given drawn to suit."""

    tensors: Mapping[str, Tensor]
    sizes: Sizes
    attrs: Attrs
    kind: str = "ordinary"
    given: Mapping[str, Array] = field(default_factory=dict)
    variants: frozenset[str] = frozenset()  # the kinds of input to try on the case
    absent: frozenset[str] = frozenset()  # the optional inputs to leave out
    joint: Callable[..., Any] | None = None  # draws the inputs that belong together
    by_hand: bool = False  # whether the user wrote the case

    def __call__(self, rng: Generator) -> CaseSpec:
        given, attrs, sizes = dict(self.given), self.attrs, self.sizes
        if self.joint:
            arrays, drawn_attrs = self.together(rng)
            if own := [name for name in arrays if name in given]:
                for name in arrays.keys() - given.keys() - self.absent:
                    raise InputError(f"a case that gives {own[0]} must give {name} too")
            else:
                given, attrs = arrays | given, drawn_attrs
                sizes = _fitting(sizes | _whole_numbers(attrs), self.tensors, given)
        inputs = {
            name: values.draw(name, tensor, rng, sizes, self.kind)
            for name, tensor in self.tensors.items()
            if name not in given and name not in self.absent
        }
        return CaseSpec(attrs, inputs | {n: a for n, a in given.items() if n not in self.absent})

    def together(self, rng: Generator) -> tuple[dict[str, Array], Attrs]:
        """The inputs that `joint` draws, and the attributes with any that it sets."""
        assert self.joint
        drawn = values.together(self.joint, rng, self.attrs | self.sizes)
        for key in drawn.keys() - {*self.tensors, *self.attrs}:
            raise unknown("input from draw=", str(key), [*self.tensors, *self.attrs])
        arrays = {name: values.as_array(drawn[name]) for name in self.tensors if name in drawn}
        attrs = {name: np.asarray(drawn[name]).tolist() for name in self.attrs if name in drawn}
        return arrays, self.attrs | attrs

    def serving(self, role: Role) -> "Drawing":
        return replace(self, variants=role.variants)

    @property
    def largest(self) -> int:
        return max(math.prod(tensor.shape(self.sizes)) for tensor in self.tensors.values())

    @property
    def is_empty(self) -> bool:
        return any(0 in tensor.shape(self.sizes) for tensor in self.tensors.values())


@dataclass(frozen=True)
class Suite:
    inputs: Mapping[str, Tensor]
    attributes: tuple[Attribute, ...]
    constraints: Mapping[str, Size]
    joint: Callable[..., Any] | None = None

    @cached_property
    def optional(self) -> list[str]:
        return [name for name, tensor in self.inputs.items() if tensor.optional]

    @cached_property
    def defaults(self) -> Attrs:
        return {attribute.name: attribute.default for attribute in self.attributes}

    @cached_property
    def axes(self) -> list[str]:
        """Those whose size is not an attribute."""
        return [axis for axis in axes_of(self.inputs) if axis not in self.defaults]

    def drawing(self, wanted: Sizes, attrs: Attrs | None = None, kind: str = "ordinary") -> Drawing:
        """With the allowed sizes that are nearest to those wanted."""
        attrs = self.defaults | (attrs or {})
        sizes = wanted | _whole_numbers(attrs)
        # A size may follow from another that is itself constrained.
        for _, (axis, constraint) in itertools.product(self.constraints, self.constraints.items()):
            with blaming(constraint.equals, f"the size of {axis}"):
                sizes[axis] = constraint.nearest(wanted.get(axis, sizes[axis]), sizes)
        return Drawing(self.inputs, sizes, attrs, kind, joint=self.joint)

    def cycled(self, *sizes: int) -> Sizes:
        return dict(zip(self.axes, itertools.cycle(sizes)))

    def standard(self) -> dict[str, Drawing]:
        """Of cases that the constraints have made alike, the first stands for them all."""
        distinct: dict[str, tuple[str, Drawing]] = {}
        for name, drawing in (
            *self._sizes(),
            *self._long_axes(),
            *self._values(),
            *self._absences(),
        ):
            if drawing.largest <= _ONE_LONG or not distinct:
                key = repr((drawing.sizes, drawing.attrs, drawing.kind, sorted(drawing.absent)))
                name, first = distinct.get(key, (name, drawing))
                distinct[key] = name, replace(first, variants=first.variants | drawing.variants)
        return dict(distinct.values())

    def _sizes(self) -> Iterator[tuple[str, Drawing]]:
        yield "simple", self.drawing(self.cycled(*_SMALL)).serving(SMALL)
        yield "awkward", self.drawing(self.cycled(*_PRIMES)).serving(AWKWARD)
        yield "unit_sizes", self.drawing(self.cycled(1))
        yield "equal_sizes", self.drawing(self.cycled(4))
        powers = self._longest(_ALL_LONG, 64, 32, 16, 8, 4, 2)
        yield "powers_of_two", self.drawing(powers).serving(BLOCKED)
        yield "all_long", self.drawing(self.all_long).serving(LONG)
        for axis, size in itertools.product(self.axes, (0, 1)):
            drawing = self.drawing(self.cycled(*_SMALL) | {axis: size})
            yield f"{axis}_{drawing.sizes[axis]}", drawing

    def _long_axes(self) -> Iterator[tuple[str, Drawing]]:
        """One at a time. Those just short of a block also go through the other attributes."""
        others = itertools.cycle([attrs for _, attrs in self.other_attributes()] or [{}])
        for axis, block in itertools.product(self.axes, _BLOCKS):
            short = self.cycled(2, 3)
            if block == _BLOCKS[-1]:
                # The work may grow with the square of this axis, as attention's does.
                short = self.cycled(1) | dict.fromkeys([a for a in self.axes if a != axis][-1:], 2)
            for size, attrs in ((block + 1, {}), (block - 1, next(others))):
                drawing = self.drawing(short | {axis: size}, attrs)
                yield _name({axis: drawing.sizes[axis]} | attrs), drawing

    def _values(self) -> Iterator[tuple[str, Drawing]]:
        awkward = self.cycled(*_PRIMES)
        for kind in values.VARIANTS:
            yield f"{kind}_values", self.drawing(awkward, kind=kind)
        for name, attrs in self.other_attributes():
            yield name, self.drawing(awkward, attrs)
            yield f"{name}_tiny_values", self.drawing(awkward, attrs, "tiny")
            yield f"{name}_all_long", self.drawing(self.all_long, attrs)
        for attrs in self._pairs_of_attributes():
            yield _name(attrs), self.drawing(awkward, attrs)

    def _absences(self) -> Iterator[tuple[str, Drawing]]:
        """Without an optional input, a kernel may take other paths for sizes and settings."""
        awkward = self.cycled(*_PRIMES)
        for name, absent in self.absences():
            yield name, replace(self.drawing(awkward), absent=absent)
            yield f"{name}_all_long", replace(self.drawing(self.all_long), absent=absent)
            for setting, attrs in self.other_attributes() if len(absent) == 1 else ():
                yield f"{name}_{setting}", replace(self.drawing(awkward, attrs), absent=absent)

    def absences(self) -> Iterator[tuple[str, frozenset[str]]]:
        """Every set of optional inputs to leave out; of many, each alone and all but each."""
        count = len(self.optional)
        for number in range(1, count + 1):
            if count <= _MOST_OPTIONAL or number in (1, count - 1, count):
                for names in itertools.combinations(self.optional, number):
                    yield f"without_{'_'.join(names)}", frozenset(names)

    def _pairs_of_attributes(self) -> list[Attrs]:
        """Two off their defaults at once: one may choose a path on which the other is wrong."""
        pairs = [
            {a.name: first, b.name: second}
            for a, b in itertools.combinations(self.attributes, 2)
            for first, second in itertools.product(a.tried[1:], b.tried[1:])
        ]
        return pairs[:: 1 + len(pairs) // (_MOST_PAIRS + 1)]

    def other_attributes(self) -> Iterator[tuple[str, Attrs]]:
        for attribute in self.attributes:
            for value in attribute.tried[1:]:
                yield _name({attribute.name: value}), {attribute.name: value}
        if len(last := {a.name: a.tried[-1] for a in self.attributes if a.tried[1:]}) > 1:
            yield "no_defaults", last

    @cached_property
    def all_long(self) -> Sizes:
        """More than a block in every direction, as far as a small case allows."""
        sizes = self._longest(_ALL_LONG, 35, 19, 9, 5, 3)
        return {axis: size + 2 * (at % 2) for at, (axis, size) in enumerate(sizes.items())}

    def _longest(self, elements: int, *candidates: int) -> Sizes:
        fitting = (n for n in candidates if self.drawing(self.cycled(n)).largest <= elements)
        return self.cycled(next(fitting, candidates[-1]))

    def large(self) -> Drawing:
        return self.drawing(self._longest(_LARGE, *(2**power for power in range(20, 0, -1))))

    def sparse(self) -> Drawing:
        """Few entries on the first axis, and each so large that 2^31 elements are not too many."""
        sizes = self._longest(_SPARSE, *(2**power for power in range(13, 0, -1)))
        return self.drawing(sizes | dict.fromkeys(self.axes[:1], 2))

    def by_hand(self, name: str, given: Any) -> Drawing:
        """From a mapping of axes to sizes, attributes to values and inputs to arrays."""
        if not isinstance(given, Mapping):
            raise InputError(f'the case {name} must be a mapping, as in {{"rows": 3}}')
        known = [*self.axes, *self.defaults, *self.inputs]
        for key in given.keys() - set(known):
            raise unknown(f"key of the case {name}", str(key), known)
        absent = frozenset(key for key in self.inputs if given.get(key, 0) is None)
        for key in absent - set(self.optional):
            raise InputError(f"the case {name} leaves out {key}, which is not optional")
        arrays = {k: values.as_array(given[k]) for k in self.inputs if given.get(k) is not None}
        sizes = {axis: given[axis] for axis in self.axes if axis in given and axis not in arrays}
        if not all(isinstance(size, int) and size >= 0 for size in sizes.values()):
            raise InputError(f"the sizes of the case {name} must be whole numbers, not {sizes}")
        attrs = {key: given[key] for key in self.defaults if key in given}
        known_sizes = _whole_numbers(self.defaults | attrs)
        measured = _fitting(known_sizes, self.inputs, arrays)
        sizes |= {axis: size for axis, size in measured.items() if axis in self.axes}
        drawing = self.drawing(self.cycled(*_PRIMES) | sizes, attrs)
        sizes = drawing.sizes | sizes
        return replace(drawing, sizes=sizes, given=arrays, absent=absent, by_hand=True)

    def chosen(self, choose: Chooser) -> Drawing:
        """For fuzzing: small sizes, and up to two on the edge of a block."""
        sizes = {axis: choose.one_of([1, 2, 3, 4, 5, 7]) for axis in self.axes}
        for _ in range(choose.integer(0, 2) if self.axes else 0):
            sizes[choose.one_of(self.axes)] = choose.one_of([*_EDGES, choose.integer(1, 300)])
        attrs = {attribute.name: choose.one_of(attribute.tried) for attribute in self.attributes}
        drawing = self.drawing(sizes, attrs, choose.one_of(["ordinary"] * 3 + [*values.VARIANTS]))
        if drawing.largest > _LARGE:
            drawing = self.drawing(self.cycled(2), attrs)
        absent = (name for name in self.optional if choose.one_of([False, False, True]))
        return replace(drawing, absent=frozenset(absent))


def _whole_numbers(attrs: Attrs) -> Sizes:
    return {name: value for name, value in attrs.items() if type(value) is int}


def _fitting(sizes: Sizes, tensors: Mapping[str, Tensor], arrays: Mapping[str, Array]) -> Sizes:
    """The sizes, with those that some arrays have in place of any that differ."""
    shapes = ((tensors[name].dimensions, array.shape) for name, array in arrays.items())
    pairs = [pair for own, shape in shapes for pair in zip(own, shape, strict=False)]
    found = {str(axis): size for axis, size in pairs if axes.is_name(axis)}
    for axis, size in pairs:
        found |= axes.solve(axis, size, found) or axes.solve(axis, size, sizes | found)
    return sizes | found


def _name(settings: Mapping[str, Any]) -> str:
    return "_".join(re.findall(r"[\w.+-]+", " ".join(f"{k} {v}" for k, v in settings.items())))
