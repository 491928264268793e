"""The covering design of a declared operator: real sizes, telling values and other attributes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from roicheck.core.covering import Setting, pairwise
from roicheck.core.model import Operator
from roicheck.core.strategies import drawn_output_gradients
from roicheck.core.tensors import Sizes
from roicheck.core.variants import MANY, TILED, Role
from roicheck.declare.forecast import Forecast
from roicheck.declare.generator import SampleGenerator
from roicheck.declare.patterns import acts_as_a_mask
from roicheck.declare.suite import PRIMES, Suite, name_of
from roicheck.declare.values import DISTRIBUTIONS
from roicheck.errors import InputError, Skip, some
from roicheck.references.estimation import Work

# Each size is a little past a power of two. The first that the reference can afford is taken.
_TILES = (259, 131, 67)
_LONG = (8195, 4099, 1031, 259)
_LONGEST = 65539
# Axes of unlike length have unlike numbers of tiles, and the first has more than a group of eight.
_OBLONG = (2.25, 0.5, 0.75)
# The other axes are short. A reference may refuse the first sizes, or take too long on them.
_SHORT = ((3, 2), (1, 2), PRIMES, (8,))
_EVEN = (6, 4, 10, 8)
_WARP, _MANY = 32, 4096

# The budget: the work of the reference on one case, and the input elements and cases in all.
_MOST_WORK = Work(elements=2**19, terms=2**25, steps=2**11, lines=2**19)
_MOST_ELEMENTS, _MOST_CASES = 2**23, 120

_ALONG = ("ordinary", "rising", "spiked", "mirrored", "positive")


@dataclass(frozen=True, eq=False)
class Shape:
    """One level of the design's sizes."""

    sizes: Sizes
    long: tuple[str, ...] = ()  # the axes that are long
    values: Sequence[str] = ("ordinary",)  # the distributions to try with them
    label: str = ""  # its name, if no axis is long


@dataclass(frozen=True)
class Design:
    """Cases in which every shape meets its values and each attribute's, and those meet each other.

    A shape has several tiles on as many axes at once as the budget allows, or one very long axis.
    Finding the shapes takes trials of the reference, so it waits until the cases are needed.
    """

    op: Operator
    suite: Suite
    forecast: Forecast
    large: Mapping[str, SampleGenerator]  # the large cases that the user declared

    @cached_property
    def cases(self) -> dict[str, SampleGenerator]:
        seen = {sampler.key for sampler in self.suite.standard().values()}
        cases: dict[str, SampleGenerator] = {}
        elements = 0
        for name, sampler in (*self._covering(), *self._masked()):
            is_in_budget = (
                len(cases) < _MOST_CASES and elements + sampler.elements <= _MOST_ELEMENTS
            )
            if is_in_budget and sampler.key not in seen:
                seen.add(sampler.key)
                cases[name], elements = sampler, elements + sampler.elements
        return cases

    def untried(self) -> Iterator[str]:
        if self.large:
            yield f"{some(list(self.large), 3)}, which only --suite large runs"
        reached = {a for s in self.cases.values() for a in self.suite.axes if s.sizes[a] > _MANY}
        if short := [axis for axis in self._axes_past(_MANY) if axis not in reached]:
            yield f"more than {_MANY:,} {' or '.join(short)}, on which the reference would be slow"

    def _covering(self) -> Iterator[tuple[str, SampleGenerator]]:
        plain = Shape(self.suite.cycled(*PRIMES), values=(*DISTRIBUTIONS, "halves", "zeroed"))
        even = Shape(self.suite.cycled(*_EVEN), label="even_sizes")
        shapes = [plain, even, *self._tiled, *self._long, *self._longest()]
        # Names in brackets cannot be those of attributes.
        factors: dict[str, Sequence[Any]] = {
            "[shape]": shapes,
            "[values]": list(dict.fromkeys((*plain.values, *_ALONG))),
            **{attribute.name: attribute.tried for attribute in self.suite.attributes},
            **{f"[without {name}]": (False, True) for name in self.suite.optional},
        }

        def is_wanted(first: Setting, second: Setting) -> bool:
            if second.factor == "[values]":
                return second.level in first.level.values
            is_default = second.level == factors[second.factor][0]
            if first.factor == "[shape]":
                return first.level in (even, *self._tiled[:1], *self._long)
            if first.factor == "[values]":
                return not is_default
            return not (is_default or first.level == factors[first.factor][0])

        for levels in pairwise(factors, is_wanted):
            shape, values = levels["[shape]"], levels["[values]"]
            attrs = {n: levels[n] for n, usual in self.suite.defaults.items() if levels[n] != usual}
            absent = [name for name in self.suite.optional if levels[f"[without {name}]"]]
            sampler = self.suite.sampler(shape.sizes, attrs, values)
            words = {shape.label: "", **{axis: sampler.sizes[axis] for axis in shape.long}, **attrs}
            words |= {"without": absent} if absent else {}
            words |= {values: "values"} if values != "ordinary" else {}
            sampler = replace(sampler, absent=frozenset(absent))
            if values != "zeroed" or self._is_defined(sampler):
                yield name_of(words), sampler

    # Shapes

    @cached_property
    def _tiled(self) -> list[Shape]:
        """Shapes in which every two axes have several tiles at once, as many and unlike numbers."""
        squares: list[Shape] = []
        oblongs: list[Shape | None] = []
        axes = self._axes_past(_WARP)
        for pair in itertools.combinations(axes, 2):
            if any({*pair} <= {*square.long} for square in squares):
                continue
            for size in _TILES:
                if square := self._square(pair, size):
                    for axis in (axis for axis in axes if axis not in pair):
                        square = self._square((*square.long, axis), size) or square
                    ratios = zip(square.long, itertools.cycle(_OBLONG))
                    oblongs.append(self._shape({axis: int(size * r) | 1 for axis, r in ratios}))
                    squares.append(square)
                    break
        return [*squares, *filter(None, oblongs)]

    def _square(self, axes: Sequence[str], size: int) -> Shape | None:
        return self._shape({axis: size + 2 * at for at, axis in enumerate(axes)})

    @cached_property
    def _long(self) -> list[Shape]:
        """For each axis, the longest that the budget allows for telling values."""
        axes = self._axes_past(_WARP)
        shapes = (next(filter(None, (self._shape({a: n}) for n in _LONG)), None) for a in axes)
        return [replace(shape, values=_ALONG) for shape in shapes if shape]

    def _longest(self) -> Iterator[Shape]:
        """Shapes with one axis past 65,535, or as long as in a declared large case."""
        for axis in self._axes_past(_LONG[0]):
            if shape := self._shape({axis: _LONGEST}, least=True):
                yield replace(shape, values=_ALONG[:3])
        declared = ({a: large.sizes[a]} for large in self.large.values() for a in self.suite.axes)
        yield from filter(None, (self._shape(sizes, least=True) for sizes in declared))

    def _shape(self, long: Sizes, least: bool = False) -> Shape | None:
        """Some long axes and short other ones, if the budget allows. `least` prefers shortest."""
        for short in _SHORT[1:] if least else _SHORT:
            sizes = dict(zip((a for a in self.suite.axes if a not in long), itertools.cycle(short)))
            sampler = self.suite.sampler({axis: (sizes | long)[axis] for axis in self.suite.axes})
            work = sampler.largest <= _MOST_WORK.elements and self.forecast.work(
                sampler, _MOST_WORK
            )
            if work and not work.exceeds(_MOST_WORK):
                return Shape({axis: sampler.sizes[axis] for axis in self.suite.axes}, tuple(long))
            if work is not None and short != _SHORT[0]:
                break  # longer ones would only cost more
        return None

    def _axes_past(self, size: int) -> list[str]:
        """The axes that the constraints allow to be longer than a size."""
        suite, short = self.suite, self.suite.cycled(2)
        return [a for a in suite.axes if suite.sampler(short | {a: _LONGEST}).sizes[a] > size]

    # Values for which an operator may have no answer

    def _is_defined(self, sampler: SampleGenerator, seed: int = 0) -> bool:
        """True if the reference's outputs and gradients are all finite."""
        with suppress(InputError, Skip):
            case = self.forecast.case(sampler, seed)
            case = case.with_inputs(**drawn_output_gradients(case, seed))
            answers = (target.compute(case, "declared") for target in case.op.targets)
            return all(np.isfinite(array).all() for each in answers for array in each.values())
        return False

    def _masked(self) -> Iterator[tuple[str, SampleGenerator]]:
        """Cases with −inf along a long axis of one input, if the operator takes that as a mask."""
        free = {n: t for n, t in self.suite.inputs.items() if t.dtype == "float" and not t.values}
        for shape, name in itertools.product(self._long, free):
            (axis,) = shape.long
            short = self.suite.sampler(shape.sizes | {axis: 12})
            if axis in free[name].dimensions and self._takes_a_mask(short, name):
                sampler = replace(self.suite.sampler(shape.sizes, {}, "masked"), focus=name)
                yield name_of({axis: sampler.sizes[axis], "masked": name}), sampler

    def _takes_a_mask(self, sampler: SampleGenerator, name: str) -> bool:
        masked = replace(sampler, distribution="masked", focus=name)
        # An index may happen to pick a masked entry, so a few draws are tried.
        for seed in (seed for seed in range(3) if self._is_defined(masked, seed)):
            cases = [self.forecast.case(each, seed) for each in (sampler, masked)]
            before, after = (case.op.targets[0].compute(case, "declared") for case in cases)
            return acts_as_a_mask(cases[1].inputs[name], before, after)
        return False


def role_of(sampler: SampleGenerator) -> Role:
    """The role of a case of the design."""
    if sampler.distribution == "masked":
        return Role(example_of="nonfinite", is_heavy=True)
    longest = max(sampler.sizes.values(), default=0)
    return MANY if longest > _MANY else TILED if longest > _TILES[-1] // 2 else Role()
