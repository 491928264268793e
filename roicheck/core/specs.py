"""The description of a case that is yet to be generated."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from numpy.random import Generator

from roicheck.core.dtypes import Array, Shape

T = TypeVar("T")


@dataclass(frozen=True)
class CaseSpec:
    """A case before its tensors are filled."""

    attrs: dict[str, Any]
    inputs: dict[str, Array]  # those that are given
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of those to fill with `values`
    values: str = "signed"
    grad_values: str | None = "signed"  # None leaves the outputs' gradients to each run's seed
    dtype: str = "float32"


Recipe = Callable[[Generator], CaseSpec]


class Chooser(Protocol):
    """The decisions of a fuzzer. Earlier options and smaller numbers are the simpler ones."""

    def integer(self, least: int, most: int) -> int: ...
    def one_of(self, options: Sequence[T]) -> T: ...
