"""The cases that cover an operator's sizes, attributes and extreme inputs, within a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations, cycle
from typing import TYPE_CHECKING, Any, NamedTuple

from roicheck.core.covering import Setting, pairwise
from roicheck.core.tensors import Sizes
from roicheck.core.variants import MANY, TILED, Role

if TYPE_CHECKING:
    from roicheck.core.samples import Strategy

Levels = dict[str, Any]  # a level for each factor, by name

# The caps of a fixed-size buffer and of a 16-bit counter, each with a ragged tail beyond it.
PAST_12_BITS, PAST_16_BITS = 2**12 + 67, 2**16 + 67
# With coprime numbers of tiles, a kernel that takes both tile numbers as `block % count` would
# still reach every tile. These sizes have equally many tiles of 16 to 128, and being just short of
# 192, a multiple of as many tiles of 32 or 64 when a kernel flattens them with a short axis.
_TILED_SIZES = (185, 191, 189, 187, 190, 188, 186)
_MOST_ELEMENTS = 73_000  # in one tensor, unless the sizes to be covered need more


class Span(NamedTuple):
    """The sizes that one axis takes."""

    few: int  # in a small case
    long: int = 0  # in a long case; 0 if another case or the `many` variant covers that
    least: int = 1  # in a heavy case that has no room for more


@dataclass(frozen=True, eq=False, kw_only=True)
class Factors:
    """The factors of an operator's cases, from which four kinds of case follow.

    - A *lone* case has one entry along one axis, and a few along every other.
    - An *extreme* case pairs an extreme input with the attributes. Every such pair is in one.
    - A *tiled* case has several tiles along two axes at once, or more.
    - A *long* case has more than 4,096 or 65,536 entries along an axis.

    Tiled and long cases are packed into as few as the budget allows, and their largest values come
    last, where no bound on a long sum can hide a dropped tail. All but the extreme cases take the
    attributes' levels in turn, but for the `modes`. These stay plain, and the first tiled and the
    first long case are repeated in the other modes.
    """

    # Makes a case. It takes a size for each axis, `values`, and a level for each other factor.
    build: Callable[..., Strategy]
    axes: Mapping[str, Span]
    tensors: Sequence[str]  # the axes whose sizes multiply, in a tensor or in the reference's work
    lone: str = ""  # the axes that count things
    tiles: Sequence[str] = ()  # groups of axes, of which a kernel may tile any two together
    # In these two, each factor's first level is its plain one.
    attributes: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    extremes: Mapping[str, Sequence[Hashable]] = field(default_factory=dict)
    # The attributes that select another kernel, which an implementation may well lack.
    modes: str = ""
    # For an extreme factor, the attribute that must stay plain beside it.
    avoids: Mapping[str, str] = field(default_factory=dict)
    # The sizes and levels at which the operator seeks a maximum among more than 4,096 values.
    maximum: Levels = field(default_factory=dict)

    @cached_property
    def cases(self) -> dict[str, Strategy]:
        return {name: self.build(**levels) for name, (_, levels) in self._named.items()}

    def role_of(self, name: str) -> Role:
        return self._named[name][0] if name in self._named else Role()

    def levels_of(self, name: str) -> Levels:
        return self._named[name][1]

    @cached_property
    def _named(self) -> dict[str, tuple[Role, Levels]]:
        few = {axis: span.few for axis, span in self.axes.items()}
        factors = {**self.attributes, **self.extremes}
        plain = {"values": "signed"} | {name: levels[0] for name, levels in factors.items()}
        lone = (few | {axis: 1} for axis in self.lone.split())
        long = ({axis: span.long} for axis, span in self.axes.items() if span.long)
        maximum = [plain | self._least | {"values": "late"} | self.maximum] if self.maximum else []
        kinds = {
            "lone": (Role(), self._in_turn(plain, lone)),
            "extreme": (Role(), [plain | few | levels for levels in self._extremes()]),
            "tiled": (TILED, self._heavy(plain, self._tiled_pairs())),
            "long": (MANY, [*self._heavy(plain, long), *maximum]),
        }
        return {
            f"mix_{kind}_{number}": (role, levels)
            for kind, (role, found) in kinds.items()
            for number, levels in enumerate(found, 1)
        }

    def _in_turn(self, plain: Levels, shapes: Iterable[Sizes]) -> list[Levels]:
        turns = {k: cycle(v) for k, v in self.attributes.items() if k not in self.modes.split()}
        return [plain | {name: next(turns[name]) for name in turns} | sizes for sizes in shapes]

    def _heavy(self, plain: Levels, wanted: Iterable[Sizes]) -> list[Levels]:
        cases = self._in_turn(plain | {"values": "late"}, self._packed(wanted))
        turns = max((len(self.attributes[name]) for name in self.modes.split()), default=1)
        for turn in range(1, turns):
            cases.append(cases[0] | {k: v[turn % len(v)] for k, v in self.attributes.items()})
        return cases

    def _extremes(self) -> Iterator[Levels]:
        plain = {Setting(name, levels[0]) for name, levels in self.extremes.items()}

        def is_wanted(first: Setting, second: Setting) -> bool:
            if self.avoids.get(first.factor) == second.factor:
                return first not in plain and second.level == self.attributes[second.factor][0]
            return plain.isdisjoint((first, second))

        found = pairwise({**self.extremes, **self.attributes}, is_wanted)
        return (levels for levels in found if not plain <= levels.items())

    def _tiled_pairs(self) -> Iterator[Sizes]:
        sizes = dict(zip(self.axes, cycle(_TILED_SIZES)))
        for group in self.tiles:
            yield from ({a: sizes[a], b: sizes[b]} for a, b in combinations(group.split(), 2))

    def _packed(self, wanted: Iterable[Sizes]) -> list[Sizes]:
        """Put each set of sizes in the first case with room. Then widen the other axes to a few."""
        shapes: list[Sizes] = []
        for sizes in wanted:
            if shape := next((each for each in shapes if self._has_room(each, sizes)), None):
                shape |= sizes
            else:
                shapes.append(self._least | sizes)
        for shape in shapes:
            for axis, span in self.axes.items():
                if shape[axis] < span.few and self._has_room(shape, {axis: span.few}):
                    shape[axis] = span.few
        return shapes

    @property
    def _least(self) -> Sizes:
        return {axis: span.least for axis, span in self.axes.items()}

    def _has_room(self, shape: Sizes, more: Sizes) -> bool:
        """True if every tensor that grows with `more` stays within the budget."""
        grown = (axes for axes in map(str.split, self.tensors) if not more.keys().isdisjoint(axes))
        return all(
            math.prod(map((shape | more).__getitem__, axes)) <= _MOST_ELEMENTS for axes in grown
        )
