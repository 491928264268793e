"""Cases that are drawn from an operator's axes."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from roicheck.core.attributes import Attribute, Attrs
from roicheck.core.samples import Chooser
from roicheck.core.tensors import Size, Sizes, Tensor, axes_of
from roicheck.core.variants import AWKWARD, BLOCKED, LONG, SMALL
from roicheck.declare import values
from roicheck.declare.generator import SampleGenerator, fitting, integer_attributes
from roicheck.errors import InputError, unknown
from roicheck.references.estimation.calling import blaming

_SMALL, PRIMES = (2, 3, 4), (3, 5, 7, 2, 11)
_BLOCKS = (32, 64, 128, 1024)
_EDGES = (*(block + step for block in (4, 8, 16, *_BLOCKS[:3]) for step in (-1, 0, 1)), 257)
# Limits on the elements of the largest input: where every axis is long, where one is, in the large
# suite and in the huge suite.
_ALL_LONG, _ONE_LONG, _LARGE, _SPARSE = 2**12, 2**21, 2**20, 2**16
_MOST_PAIRS, _MOST_OPTIONAL = 40, 4


@dataclass(frozen=True)
class Suite:
    """The cases of a declared operator, generated from its axes, attributes and optional inputs."""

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
        """The names of the axes whose size is not an attribute."""
        return [axis for axis in axes_of(self.inputs) if axis not in self.defaults]

    def sampler(
        self, wanted: Sizes, attrs: Attrs | None = None, distribution: str = "ordinary"
    ) -> SampleGenerator:
        """A sample generator with the allowed sizes that are nearest to those wanted."""
        attrs = self.defaults | (attrs or {})
        sizes = wanted | integer_attributes(attrs)
        # A size may follow from another that is itself constrained.
        for _, (axis, constraint) in itertools.product(self.constraints, self.constraints.items()):
            with blaming(constraint.equals, f"the size of {axis}"):
                sizes[axis] = constraint.nearest(wanted.get(axis, sizes[axis]), sizes)
        return SampleGenerator(self.inputs, sizes, attrs, distribution, joint=self.joint)

    def cycled(self, *sizes: int) -> Sizes:
        return dict(zip(self.axes, itertools.cycle(sizes)))

    def standard(self) -> dict[str, SampleGenerator]:
        """The standard suite. Cases that the constraints make alike are merged into the first."""
        distinct: dict[str, tuple[str, SampleGenerator]] = {}
        candidates = (*self._sizes(), *self._long_axes(), *self._values(), *self._absences())
        for name, sampler in candidates:
            if sampler.largest <= _ONE_LONG or not distinct:
                name, first = distinct.get(sampler.key, (name, sampler))
                variants = first.variants | sampler.variants
                distinct[sampler.key] = name, replace(first, variants=variants)
        return dict(distinct.values())

    def _sizes(self) -> Iterator[tuple[str, SampleGenerator]]:
        yield "simple", self.sampler(self.cycled(*_SMALL)).serving(SMALL)
        yield "awkward", self.sampler(self.cycled(*PRIMES)).serving(AWKWARD)
        yield "unit_sizes", self.sampler(self.cycled(1))
        yield "equal_sizes", self.sampler(self.cycled(4))
        powers = self._longest(_ALL_LONG, 64, 32, 16, 8, 4, 2)
        yield "powers_of_two", self.sampler(powers).serving(BLOCKED)
        yield "all_long", self.sampler(self.all_long).serving(LONG)
        for axis, size in itertools.product(self.axes, (0, 1)):
            sampler = self.sampler(self.cycled(*_SMALL) | {axis: size})
            yield f"{axis}_{sampler.sizes[axis]}", sampler

    def _long_axes(self) -> Iterator[tuple[str, SampleGenerator]]:
        """Cases with one long axis each. Sizes just below a block also vary the attributes."""
        others = itertools.cycle([attrs for _, attrs in self.other_attributes()] or [{}])
        for axis, block in itertools.product(self.axes, _BLOCKS):
            short = self.cycled(2, 3)
            if block == _BLOCKS[-1]:
                # The work may grow with the square of this axis, as attention's does.
                short = self.cycled(1) | dict.fromkeys([a for a in self.axes if a != axis][-1:], 2)
            for size, attrs in ((block + 1, {}), (block - 1, next(others))):
                sampler = self.sampler(short | {axis: size}, attrs)
                yield name_of({axis: sampler.sizes[axis]} | attrs), sampler

    def _values(self) -> Iterator[tuple[str, SampleGenerator]]:
        awkward = self.cycled(*PRIMES)
        for distribution in values.DISTRIBUTIONS:
            yield f"{distribution}_values", self.sampler(awkward, distribution=distribution)
        for name, attrs in self.other_attributes():
            yield name, self.sampler(awkward, attrs)
            yield f"{name}_tiny_values", self.sampler(awkward, attrs, "tiny")
            yield f"{name}_all_long", self.sampler(self.all_long, attrs)
        for attrs in self._pairs_of_attributes():
            yield name_of(attrs), self.sampler(awkward, attrs)

    def _absences(self) -> Iterator[tuple[str, SampleGenerator]]:
        """Cases without optional inputs, in which a kernel may take other paths."""
        awkward = self.cycled(*PRIMES)
        for name, absent in self.absences():
            yield name, replace(self.sampler(awkward), absent=absent)
            yield f"{name}_all_long", replace(self.sampler(self.all_long), absent=absent)
            for setting, attrs in self.other_attributes() if len(absent) == 1 else ():
                yield f"{name}_{setting}", replace(self.sampler(awkward, attrs), absent=absent)

    def absences(self) -> Iterator[tuple[str, frozenset[str]]]:
        """The sets of optional inputs to leave out.

        Every set is tried where there are few inputs. Of many, a set has one, all but one, or all.
        """
        count = len(self.optional)
        for number in range(1, count + 1):
            if count <= _MOST_OPTIONAL or number in (1, count - 1, count):
                for names in itertools.combinations(self.optional, number):
                    yield f"without_{'_'.join(names)}", frozenset(names)

    def _pairs_of_attributes(self) -> list[Attrs]:
        """Pairs of non-default attributes: one may choose a path on which the other is wrong."""
        pairs = [
            {a.name: first, b.name: second}
            for a, b in itertools.combinations(self.attributes, 2)
            for first, second in itertools.product(a.tried[1:], b.tried[1:])
        ]
        return pairs[:: 1 + len(pairs) // (_MOST_PAIRS + 1)]

    def other_attributes(self) -> Iterator[tuple[str, Attrs]]:
        for attribute in self.attributes:
            for value in attribute.tried[1:]:
                yield name_of({attribute.name: value}), {attribute.name: value}
        if len(last := {a.name: a.tried[-1] for a in self.attributes if a.tried[1:]}) > 1:
            yield "no_defaults", last

    @cached_property
    def all_long(self) -> Sizes:
        """Sizes that exceed a block on every axis, as far as a small case allows."""
        sizes = self._longest(_ALL_LONG, 35, 19, 9, 5, 3)
        return {axis: size + 2 * (at % 2) for at, (axis, size) in enumerate(sizes.items())}

    def _longest(self, elements: int, *candidates: int) -> Sizes:
        fitting = (n for n in candidates if self.sampler(self.cycled(n)).largest <= elements)
        return self.cycled(next(fitting, candidates[-1]))

    def large(self) -> SampleGenerator:
        return self.sampler(self._longest(_LARGE, *(2**power for power in range(20, 0, -1))))

    def sparse(self) -> SampleGenerator:
        """The huge suite's case: two large entries on the first axis, to be padded past 2^31."""
        sizes = self._longest(_SPARSE, *(2**power for power in range(13, 0, -1)))
        return self.sampler(sizes | dict.fromkeys(self.axes[:1], 2))

    def by_hand(self, name: str, given: Any) -> SampleGenerator:
        """A user's case, which maps axes to sizes, attributes to values and inputs to arrays."""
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
        known_sizes = integer_attributes(self.defaults | attrs)
        measured = fitting(known_sizes, self.inputs, arrays)
        sizes |= {axis: size for axis, size in measured.items() if axis in self.axes}
        sampler = self.sampler(self.cycled(*PRIMES) | sizes, attrs)
        sizes = sampler.sizes | sizes
        return replace(sampler, sizes=sizes, given=arrays, absent=absent, by_hand=True)

    def chosen(self, choose: Chooser) -> SampleGenerator:
        """A case for fuzzing, with small sizes and up to two at the edge of a block."""
        sizes = {axis: choose.one_of([1, 2, 3, 4, 5, 7]) for axis in self.axes}
        for _ in range(choose.integer(0, 2) if self.axes else 0):
            sizes[choose.one_of(self.axes)] = choose.one_of([*_EDGES, choose.integer(1, 300)])
        attrs = {attribute.name: choose.one_of(attribute.tried) for attribute in self.attributes}
        distribution = choose.one_of(["ordinary"] * 3 + [*values.DISTRIBUTIONS])
        sampler = self.sampler(sizes, attrs, distribution)
        if sampler.largest > _LARGE:
            sampler = self.sampler(self.cycled(2), attrs)
        absent = (name for name in self.optional if choose.one_of([False, False, True]))
        return replace(sampler, absent=frozenset(absent))


def name_of(settings: Mapping[str, Any]) -> str:
    return "_".join(re.findall(r"[\w.+-]+", " ".join(f"{k} {v}" for k, v in settings.items())))
