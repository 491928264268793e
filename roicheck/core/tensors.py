"""How an operator declares its tensors, and the sizes that their axes may have."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from roicheck.core import axes, dtypes
from roicheck.core.axes import Axis
from roicheck.core.dtypes import Shape
from roicheck.errors import InputError, unknown

Sizes = dict[str, int]

# These dtypes follow the case's, except "int", which is int32 and may be passed as int64.
_GENERIC_DTYPES = ("float", "coordinate", "complex", "int")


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
        axes: A name or a number for each axis, as in "rows width" or ("box", 4), or arithmetic on
            those, as in "rows 2*width". Axes of one name have one size, and the name of an
            integer attribute stands for its value. "" is a 0-d tensor.
        dtype: "float" for the case's dtype, "int" for int32 indices, or a fixed dtype such as
            "int8", "float32", "float8_e4m3fn", "complex64" or "bool". A "coordinate" is a float
            that stays float32 beside 16-bit tensors, and "complex" has two such parts.
        values: The values to draw. Either a range (low, high), without `high` for integers, or a
            function of a NumPy generator, the shape and the sizes by name, which returns an array.
        grad: False leaves out the gradient that a floating tensor of 16 bits or more has.
        optional: True if the tensor may be left out. It is then None in Python, and NULL in C.
        inplace: True if the operator updates this input. Its final value is one more output,
            named `updated_<input>`.
        layout: True if the second axis counts channels, so that `--layout` applies to the tensor.
        meaning: A few words that `roicheck init` puts beside the tensor.
    """

    axes: str | Sequence[Axis] = ""
    dtype: str = "float"
    values: tuple[float, float] | Callable[..., Any] | None = None
    grad: bool = True
    _: KW_ONLY
    optional: bool = False
    inplace: bool = False
    layout: bool = False
    meaning: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.axes, str | Sequence):
            raise InputError(f"axes must be names or numbers, as in 'rows 4', not {self.axes!r}")
        if self.dtype not in (*_GENERIC_DTYPES, *dtypes.ALL):
            raise unknown("dtype", str(self.dtype), (*_GENERIC_DTYPES, *dtypes.ALL))
        for axis in self.dimensions:
            axes.names_in(axis)
        if self.values is not None and not callable(self.values) and not _is_range(self.values):
            raise InputError(f"values must be (low, high) or a function, not {self.values!r}")

    @cached_property
    def dimensions(self) -> tuple[Axis, ...]:
        """The axes in a case. A complex tensor has one more there, for its two parts."""
        words = self.axes.replace(",", " ").split() if isinstance(self.axes, str) else self.axes
        own = tuple(int(word) if str(word).isdecimal() else str(word) for word in words)
        return (*own, 2) if self.is_complex else own

    @property
    def is_complex(self) -> bool:
        return self.dtype in ("complex", *dtypes.PARTS)

    @property
    def is_real(self) -> bool:
        """True if a case holds the tensor as floating numbers of 16 bits or more."""
        return self.is_complex or self.dtype in ("float", "coordinate", *dtypes.NAMES)

    @property
    def is_data(self) -> bool:
        """True if the tensor holds floating numbers other than coordinates."""
        return self.is_real and self.dtype != "coordinate"

    @property
    def is_index(self) -> bool:
        return self.dtype in ("int", "int64")

    @property
    def has_gradient(self) -> bool:
        return self.grad and self.is_real

    def shape(self, sizes: Mapping[str, int]) -> Shape:
        return tuple(axes.size_of(axis, sizes) for axis in self.dimensions)

    def type_in(self, dtype: np.dtype) -> np.dtype:
        """The tensor's dtype in a case of this floating dtype."""
        if self.dtype in ("float", "coordinate", "complex"):
            return dtype if self.dtype == "float" else dtypes.working(dtype)
        name = "int32" if self.dtype == "int" else dtypes.PARTS.get(self.dtype, self.dtype)
        return dtypes.named(name, dtypes.ALL)


def _is_range(values: Any) -> bool:
    ends = np.asarray(values, object)
    numbers = ends.shape == (2,) and all(isinstance(end, int | float | np.number) for end in ends)
    return numbers and -math.inf < ends[0] < ends[1] < math.inf


@dataclass(frozen=True)
class Size:
    """The sizes that an axis may have.

    Args:
        least: The smallest size.
        most: The largest size.
        multiple: A divisor of the size: a number, or the name of an axis or an integer attribute.
        one_of: The only sizes allowed, in place of the three above.
        equals: A function that computes the size from the others by name, in place of all above.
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
    """The names in the tensors' axes, in the order in which they first appear."""
    every = (axis for tensor in tensors.values() for axis in tensor.dimensions)
    return list(dict.fromkeys(name for axis in every for name in axes.names_in(axis)))


def measure_sizes(
    tensors: Mapping[str, Tensor], shapes: Mapping[str, Shape], known: Sizes
) -> Sizes:
    """The size of each named axis, or an InputError that names a shape which does not fit."""
    sizes = dict(known)
    pairs = [p for n, t in tensors.items() for p in zip(t.dimensions, shapes[n], strict=False)]
    formulas = [pair for pair in pairs if not axes.is_name(pair[0])]
    # A formula may need a size that only a later one gives.
    for axis, size in [pair for pair in pairs if pair not in formulas] + 2 * formulas:
        sizes |= axes.solve(axis, size, sizes)
    for name, tensor in tensors.items():
        shape, own = shapes[name], tensor.dimensions
        unknowns = [each for each in axes_of({name: tensor}) if each not in sizes]
        if unknowns and len(shape) == len(own):
            raise InputError(f"the shape of {name} does not tell {' from '.join(unknowns)}")
        if unknowns or shape != tensor.shape(sizes):
            wanted = (f"{axis}={sizes[axis]}" if axis in sizes else str(axis) for axis in own)
            raise InputError(f"{name} has shape {shape}; it must be ({', '.join(wanted)})")
    return sizes
