"""How an operator declares its tensors, and the sizes that their axes may have."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Shape
from roicheck.errors import InputError, unknown

Sizes = dict[str, int]

_FIXED_TYPES = {"int": np.int32, "int64": np.int64, "bool": np.bool_}
_KINDS = ("float", "coordinate", *_FIXED_TYPES)


class Spec(NamedTuple):
    shape: Shape
    dtype: np.dtype

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


@dataclass(frozen=True)
class Tensor:
    """An input or an output of an operator.

    Args:
        axes: A name or a number for each axis, as in "rows width" or ("box", 4). Axes of one
            name have one size, and the name of a whole-number attribute stands for its value.
            "" is a 0-d tensor.
        dtype: "float" for the type of the case, "int" (int32), "int64" or "bool". A "coordinate"
            is a float that stays float32 beside 16-bit tensors.
        values: What cases may hold. Either a range (low, high), without `high` for integers, or a
            function of a NumPy generator, the shape and the sizes by name, which returns an array.
        grad: Whether it has a gradient. Floating tensors do unless this is False.
        layout: Whether its second axis counts channels, so that `--layout` applies to it.
        meaning: A few words that `roicheck init` puts beside it.
    """

    axes: str | Sequence[str | int] = ""
    dtype: str = "float"
    values: tuple[float, float] | Callable[..., Any] | None = None
    grad: bool = True
    _: KW_ONLY
    layout: bool = False
    meaning: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.axes, str | Sequence):
            raise InputError(f"axes must be names or numbers, as in 'rows 4', not {self.axes!r}")
        for axis in self.dimensions:
            if isinstance(axis, str) and not axis.replace(" ", "_").isidentifier():
                raise InputError(f"the axis {axis!r} must be a name or a whole number")
        if self.dtype not in _KINDS:
            raise unknown("dtype", str(self.dtype), _KINDS)
        if self.values is not None and not callable(self.values) and not _is_range(self.values):
            raise InputError(f"values must be (low, high) or a function, not {self.values!r}")

    @property
    def dimensions(self) -> tuple[str | int, ...]:
        words = self.axes.replace(",", " ").split() if isinstance(self.axes, str) else self.axes
        return tuple(int(word) if str(word).isdecimal() else str(word) for word in words)

    @property
    def is_real(self) -> bool:
        return self.dtype not in _FIXED_TYPES

    @property
    def has_gradient(self) -> bool:
        return self.grad and self.is_real

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(axis if isinstance(axis, int) else sizes[axis] for axis in self.dimensions)

    def type_in(self, dtype: np.dtype) -> np.dtype:
        """Its type in a case of this floating type."""
        if not self.is_real:
            return np.dtype(_FIXED_TYPES[self.dtype])
        return dtype if self.dtype == "float" else dtypes.working(dtype)


def _is_range(values: Any) -> bool:
    ends = np.asarray(values, object)
    numbers = ends.shape == (2,) and all(isinstance(end, int | float | np.number) for end in ends)
    return numbers and -math.inf < ends[0] < ends[1] < math.inf


@dataclass(frozen=True)
class Size:
    """The sizes that an axis may have.

    Args:
        least: The smallest.
        most: The largest.
        multiple: What divides it: a number, or the name of an axis or a whole-number attribute.
        one_of: The only sizes allowed, in place of the three above.
        equals: A function of the other sizes by name that gives it, in place of the others.
    """

    least: int = 0
    most: int | None = None
    multiple: int | str = 1
    _: KW_ONLY
    one_of: Sequence[int] = ()
    equals: Callable[[Sizes], int] | None = None

    def __post_init__(self) -> None:
        step = 1 if isinstance(self.multiple, str) else self.multiple
        numbers = (self.least, self.most or 0, step, *self.one_of)
        if not all(isinstance(number, int) and number >= 0 for number in numbers) or not step:
            raise InputError(f"a Size takes whole numbers, none negative, not {self}")
        if self.most is not None and self.most // step * step < self.least:
            raise InputError(f"no size is from {self.least} to {self.most} in steps of {step}")

    @property
    def is_derived(self) -> bool:
        return bool(self.equals) or isinstance(self.multiple, str)

    def nearest(self, wanted: int, others: Sizes) -> int:
        """The first allowed size from `wanted` up, or else the largest."""
        if self.equals:
            return int(self.equals(others))
        if self.one_of:
            return min((size for size in self.one_of if size >= wanted), default=max(self.one_of))
        step = others[self.multiple] if isinstance(self.multiple, str) else self.multiple
        if not step:
            return 0
        size = -(-max(wanted, self.least) // step) * step
        return size if self.most is None else min(size, self.most // step * step)


def axes_of(tensors: Mapping[str, Tensor]) -> list[str]:
    """Their names, in the order in which they first appear."""
    axes = (axis for tensor in tensors.values() for axis in tensor.dimensions)
    return list(dict.fromkeys(axis for axis in axes if isinstance(axis, str)))


def measure_sizes(
    tensors: Mapping[str, Tensor], shapes: Mapping[str, Shape], known: Sizes
) -> Sizes:
    """The size of each named axis, or an InputError that names a shape which does not fit."""
    sizes = dict(known)
    for name, tensor in tensors.items():
        shape, axes = shapes[name], tensor.dimensions
        for axis, size in zip(axes, shape, strict=False):
            if isinstance(axis, str):
                sizes.setdefault(axis, size)
        if len(shape) != len(axes) or shape != tensor.shape(sizes):
            wanted = (f"{axis}={sizes[axis]}" if axis in sizes else str(axis) for axis in axes)
            raise InputError(f"{name} has shape {shape}; it must be ({', '.join(wanted)})")
    return sizes
