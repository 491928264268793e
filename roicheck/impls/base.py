"""The interface between the checks and whatever computes."""

import hashlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Literal, Self

import numpy as np

from roicheck.core import dtypes
from roicheck.core.devices import DEVICES
from roicheck.core.dtypes import Array, Shape
from roicheck.core.layouts import NCHW, Layout
from roicheck.core.model import Arrays, Case, Target
from roicheck.core.padding import Padding
from roicheck.core.tensors import Spec
from roicheck.core.validation import revalidate
from roicheck.impls.views import View

Poison = Literal["nan", "huge", "zero"]


class Crash(Exception):
    """It raised an exception, or its process died."""


class Raised(Crash):
    """It reported an error, by an exception or a status, and did no harm."""


class Timeout(Crash):
    """It did not answer in time."""


class Violation(Crash):
    """The emulator stopped the kernel at a stray access, a race or another broken rule of CUDA."""


class Malformed(Exception):
    """It gave no output, or one of the wrong type or shape."""


@dataclass(frozen=True)
class Profile:
    """What an implementation says about itself."""

    name: str
    device: str
    targets: tuple[str, ...]
    conventions: Mapping[str, str] = field(default_factory=dict)  # by operator
    follows_cases: bool = False  # whether it can follow each case's own convention
    narrow_boxes: bool = False  # whether it takes boxes in the type of a 16-bit tensor
    narrow_scale: bool = False  # whether it keeps spatial_scale as a float32
    precision: str | None = None  # a lower one, in which it computes on purpose
    accepts: Mapping[str, bool] = field(default_factory=dict)  # by kind of input, where it says
    version: str = ""
    gpu: str = ""
    warnings: tuple[str, ...] = ()  # about the plug-in itself, such as a mistyped kernel's name

    @property
    def is_live(self) -> bool:
        return DEVICES[self.device].is_live

    @property
    def is_timed(self) -> bool:
        return DEVICES[self.device].is_timed

    def as_received(self, case: Case) -> Case:
        """The case after the rounding that this implementation's interface forces."""
        attrs, inputs = dict(case.attrs), dict(case.inputs)
        if self.narrow_scale and "spatial_scale" in attrs:
            attrs["spatial_scale"] = float(case.working.type(np.float32(attrs["spatial_scale"])))
        coordinates = [name for name, t in case.op.inputs.items() if t.dtype == "coordinate"]
        if self.narrow_boxes and coordinates and case.dtype.itemsize == 2:
            inputs |= {name: dtypes.cast(inputs[name], case.dtype) for name in coordinates}
        elif attrs == case.attrs or case.working == np.float32:
            return case
        return revalidate(replace(case, attrs=attrs, inputs=inputs, cast=True))


@dataclass(frozen=True)
class Call:
    target: Target
    case: Case
    convention: str
    poison: Poison = "nan"  # what fills the output and the guard bands beforehand
    around: tuple[str, ...] | None = None  # if only these inputs get poison, and the rest zeros
    # What the kernel gets in place of some of the case's inputs, which stay valid.
    handed: Arrays = field(default_factory=dict)
    views: Mapping[str, Callable[[Shape], View]] = field(default_factory=dict)  # by array
    padding: Padding | None = None  # the outcome is of the case's own entries alone
    timeout: float = math.inf  # if shorter than the usual one
    is_valid: bool = True  # on invalid input, any value and so any race is allowed

    def with_inputs(self, changed: Arrays) -> "Call":
        return replace(self, case=self.case.with_inputs(**changed))

    @property
    def inputs(self) -> Arrays:
        arrays = {name: self.case.inputs[name] for name in self.target.inputs} | self.handed
        if self.padding:
            return {name: self.padding.renumbered(name, array) for name, array in arrays.items()}
        return arrays

    def poison_of(self, name: str) -> Poison:
        return self.poison if self.around is None or name in self.around else "zero"

    @cached_property
    def outputs(self) -> dict[str, Spec]:
        return self.target.outputs(self.case)

    def spec_of(self, name: str) -> Spec:
        """Of an array as the kernel gets it, with any padding, but as NCHW."""
        array = self.inputs.get(name)
        shape, dtype = self.outputs[name] if array is None else (array.shape, array.dtype)
        if self.padding:
            shape = self.padding.shape(self.target.op.axes(self.case, name), shape)
        return Spec(shape, dtype)

    def layout_of(self, name: str, layout: Layout) -> Layout:
        return layout if self.target.op.takes_layout(name) else NCHW

    def laid_out(self, layout: Layout) -> tuple[Arrays, dict[str, Spec]]:
        """The inputs, and the outputs' shapes, as a kernel with this layout sees them."""
        inputs = {name: self.layout_of(name, layout).pack(a) for name, a in self.inputs.items()}
        return inputs, {
            name: spec._replace(shape=self.layout_of(name, layout).shape(spec.shape))
            for name, spec in self.outputs.items()
        }

    def received(self, name: str, array: Array, layout: Layout) -> Array:
        """A kernel's output as NCHW, if its type and then its shape are right."""
        (shape, dtype), layout = self.outputs[name], self.layout_of(name, layout)
        array = self.target.op.from_kernel(self.case, name, array)
        if array.dtype != dtype:
            raise Malformed(f"{name} has type {array.dtype}; it must be {dtype}")
        if array.shape != layout.shape(shape):
            raise Malformed(f"{name} has shape {array.shape}; it must be {layout.shape(shape)}")
        return array if layout == NCHW else layout.unpack(array, shape[1])


@dataclass(frozen=True)
class Outcome:
    outputs: Arrays
    seconds: float | None = None
    damage: tuple[str, ...] = ()  # writes to an input or a guard band


class Implementation(ABC):
    profile: Profile

    @abstractmethod
    def call(self, call: Call) -> Outcome:
        """Run a kernel once, or raise Skip, Crash or Malformed."""

    def probes(self, call: Call, name: str, values: Sequence[Array]) -> Iterator[Arrays]:
        """The outputs for each value of one input. It may run ahead, so make no call meanwhile."""
        return (self.call(call.with_inputs({name: value})).outputs for value in values)

    def varied(self, case: Case) -> Case:
        """The case for a call with the same shapes and other values."""
        return case.op.varied(case, 1)

    def printed(self) -> str:
        """What it has printed since this was last asked."""
        return ""

    def stop(self) -> None:  # noqa: B027
        """Start afresh at the next call, if it runs in a process of its own."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@cache
def poison_value(poison: Poison, dtype: np.dtype) -> Array:
    """One element of poison. It is peculiar, so that no kernel computes it by chance."""
    if poison == "zero":
        return np.zeros((), dtype)
    if dtype == np.bool_:
        return np.array(poison == "nan")
    if not dtypes.is_real(dtype):
        return np.array(-0x21524111 if poison == "nan" else 0x7EADBEEF, dtype)
    if poison == "huge":
        return np.array(0.7371 * float(dtypes.limits(dtype).max), dtype)
    return np.asarray(dtypes.bits(np.array(np.nan, dtype)) | 0x2D).view(dtype)


def digest(arrays: Mapping[str, Array], *labels: object) -> str:
    sha = hashlib.sha256(repr(labels).encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype.name} {array.shape}".encode())
        sha.update(dtypes.bits(np.ascontiguousarray(array)).ravel().data)
    return sha.hexdigest()[:16]
