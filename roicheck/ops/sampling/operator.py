"""The parts that the sampling operators share."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from roicheck.core.dtypes import Array, Index
from roicheck.core.hints import Hints
from roicheck.core.model import Case
from roicheck.core.reference import Cost, Dependence
from roicheck.core.samples import Samples
from roicheck.core.validation import require_all, require_finite
from roicheck.errors import InputError
from roicheck.references.formula import Formula


class SamplingReference(Formula):
    def dependence(self, case: Case, input: str) -> Dependence:
        return "smooth" if case.signature.inputs[input].dtype == "coordinate" else "linear"

    def with_points(self, case: Case, points: float, channels: int, taps: int = 4) -> Cost:
        """The cost of a case that samples `channels` channels at `points` points."""
        return Cost(super().cost(case).work + points * taps * (channels + 50), points * taps * 128)


class SamplingSamples(Samples):
    def simplifications(self, case: Case) -> Iterator[Case]:
        for name, tensor in case.signature.inputs.items():
            if tensor.dtype != "coordinate":
                continue
            for steps in (1, 2, 8, 64):
                rounded = np.round(case.inputs[name] * steps) / steps
                if np.array_equal(rounded, case.inputs[name]):
                    break
                yield case.with_inputs(**{name: rounded})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SamplingHints(Hints):
    # For each output, the axes along which its elements are independent.
    separable: Mapping[str, tuple[str, ...]]

    def narrow(self, case: Case, output: str, index: Index) -> tuple[Case, Index]:
        place = dict(zip(case.signature.axes(case, output), index, strict=True))
        for axis in self.separable[output]:
            case = case.op.samples.keep(case, axis, range(place[axis], place[axis] + 1))
            place[axis] = 0
        return case, tuple(place.values())


def require_filled(name: str, array: Array, *may_be_empty: int) -> None:
    if any(not size and axis not in may_be_empty for axis, size in enumerate(array.shape)):
        raise InputError(f"{name} has shape {array.shape}, with an axis of size 0")


def require_in_range(name: str, array: Array, scale: float, dtype: DTypeLike = np.float64) -> None:
    """Reject a coordinate that is not finite, or in pixels overflows the reference's `dtype`."""
    most = np.float64(np.finfo(dtype).max) / 4 / max(scale, 1)
    require_finite(name, array)
    require_all(np.abs(array) <= most, name, array, f"in pixels it overflows {np.dtype(dtype)}")


def where(row: float, column: float, height: int, width: int) -> str:
    """Describe a point's place on its map, for an explanation."""
    return f"row {row:.9g}, column {column:.9g} of the {height}×{width} map"


def readers(rows: Array, columns: Array, pixel: Index, reach: float = 1) -> Array:
    """The indices of the points that are near enough to a pixel to read it."""
    return np.argwhere((np.abs(rows - pixel[0]) < reach) & (np.abs(columns - pixel[1]) < reach))


def reached_by(points: Array, describe: Callable[..., str]) -> str:
    if not len(points):
        return "no point is next to it"
    more = f", and to {len(points) - 1} more" if len(points) > 1 else ""
    return f"it is next to {describe(*points[0].tolist())}{more}"
