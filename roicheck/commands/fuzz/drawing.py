"""Random valid cases. Each depends on the seed and its own number, and on nothing else."""

from collections.abc import Sequence
from typing import TypeVar

from numpy.random import Generator

from roicheck.core.model import Case, Operator
from roicheck.core.strategies import build_case, generator
from roicheck.errors import InputError, Refused

T = TypeVar("T")

_AT_AN_EDGE = 0.25  # the share of numbers that are an end of their range, next to one, or 0
_MOST_REFUSALS = 50  # in a row


class _Chooser:
    """Random choices from `Generator.random` alone, since NumPy may change its other methods."""

    def __init__(self, rng: Generator) -> None:
        self._rng = rng

    def integer(self, least: int, most: int) -> int:
        every = range(least, most + 1)
        edges = [edge for edge in (least, least + 1, 0, most - 1, most) if edge in every]
        return self.one_of(edges if self._rng.random() < _AT_AN_EDGE else every)

    def one_of(self, options: Sequence[T]) -> T:
        return options[int(self._rng.random() * len(options))]


def draw_case(op: Operator, seed: int, number: int) -> Case:
    """Draw case `number` of the endless series that a seed stands for."""
    id = f"fuzz/{op.name}_{number}"
    choose = _Chooser(generator(seed, f"choices of {id}"))
    refusals = 0
    while True:
        try:
            case = build_case(id, op, op.samples.draw(choose), seed)
            case.signature.outputs(case)
            return case
        except InputError as error:
            # The choices do not go together. A declaration says that all do, unless its reference
            # refuses them.
            refusals += 1
            if op.file and (refusals == _MOST_REFUSALS or not isinstance(error, Refused)):
                raise


def draw_cases(op: Operator, seed: int, count: int) -> list[Case]:
    """Draw the first `count` cases of a seed's series."""
    return [draw_case(op, seed, number) for number in range(count)]
