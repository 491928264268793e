"""The interface between the checks and an implementation of the kernels."""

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
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.layouts import NCHW, Layout
from roicheck.core.model import Case, Target
from roicheck.core.padding import Padding
from roicheck.core.tensors import Spec
from roicheck.core.validation import revalidate
from roicheck.core.views import View
from roicheck.errors import Message

Poison = Literal["nan", "huge", "zero"]


class Crash(Exception):
    """The kernel raised an exception, or its process died."""


class Raised(Crash):
    """The kernel reported an error, by an exception or a status, and did no harm."""


class Timeout(Crash):
    """The kernel did not return in time."""


class Violation(Crash):
    """The emulator stopped the kernel at an out-of-bounds access, a race or another CUDA error."""


class Malformed(Exception):
    """The kernel gave no output, or one of the wrong dtype or shape."""


@dataclass(frozen=True)
class Capabilities:
    """What an implementation says about itself."""

    name: str
    device: str
    targets: tuple[str, ...]
    conventions: Mapping[str, str] = field(default_factory=dict)  # by operator
    follows_cases: bool = False  # True if it can follow each case's own convention
    is_port: bool = True  # True if it is held to the convention of the program that gave a case
    narrow_coordinates: bool = False  # True if it takes coordinates in a 16-bit tensor's dtype
    takes_narrow_boxes: bool = True  # False if its coordinates are never narrower than float32
    narrow_scale: bool = False  # True if it keeps spatial_scale as a float32
    precision: str | None = None  # a lower precision in which it computes on purpose
    accepts: Mapping[str, bool] = field(default_factory=dict)  # by input variant, if declared
    accepts_line: str = ""  # how its source says that, with {} for the words
    scratch: Mapping[str, frozenset[str]] = field(default_factory=dict)  # inputs, by kernel
    # By kernel, why some of the code that stands behind it cannot be tested.
    untested: Mapping[str, str] = field(default_factory=dict)
    version: str = ""
    gpu: str = ""
    warnings: tuple[str, ...] = ()  # about the plug-in itself, such as a mistyped kernel's name

    @property
    def is_live(self) -> bool:
        return DEVICES[self.device].is_live

    @property
    def is_timed(self) -> bool:
        return DEVICES[self.device].is_timed

    def narrowed(self, case: Case) -> list[str]:
        """The coordinates that this implementation takes in the case's 16-bit dtype."""
        is_narrow = self.narrow_coordinates and case.dtype.itemsize == 2
        return [
            n for n, t in case.signature.inputs.items() if is_narrow and t.dtype == "coordinate"
        ]

    def as_received(self, case: Case) -> Case:
        """The case after the rounding that this implementation's interface forces."""
        attrs, inputs = dict(case.attrs), dict(case.inputs)
        if self.narrow_scale and "spatial_scale" in attrs:
            attrs["spatial_scale"] = float(case.working.type(np.float32(attrs["spatial_scale"])))
        if coordinates := self.narrowed(case):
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
    # If set, only these inputs get poison, and the rest zeros.
    around: tuple[str, ...] | None = None
    # The arrays that the kernel gets in place of some of the case's inputs, which stay valid.
    overrides: Arrays = field(default_factory=dict)
    views: Mapping[str, Callable[[Shape], View]] = field(default_factory=dict)  # by array
    padding: Padding | None = None  # if set, the outcome holds only the case's own entries
    timeout: float = math.inf  # applies if shorter than the usual timeout
    is_valid: bool = True  # on invalid input, any value and so any race is allowed

    def with_inputs(self, changed: Arrays) -> "Call":
        return replace(self, case=self.case.with_inputs(**changed))

    @property
    def inputs(self) -> Arrays:
        arrays = {name: self.case.inputs[name] for name in self.target.inputs} | self.overrides
        if self.padding:
            return {name: self.padding.renumbered(name, array) for name, array in arrays.items()}
        return arrays

    @property
    def dirties_heap(self) -> bool:
        """True if a kernel that allocates its own outputs should find poison in them."""
        return self.poison == "huge" or self.around is not None

    def poison_of(self, name: str) -> Poison:
        return self.poison if self.around is None or name in self.around else "zero"

    @cached_property
    def outputs(self) -> dict[str, Spec]:
        return self.target.outputs(self.case)

    def spec_of(self, name: str) -> Spec:
        """The shape and dtype of an array as the kernel gets it, with any padding, but as NCHW."""
        array = self.inputs.get(name)
        shape, dtype = self.outputs[name] if array is None else (array.shape, array.dtype)
        if self.padding:
            shape = self.padding.shape(self.target.signature.axes(self.case, name), shape)
        return self._kernels_spec(name, Spec(shape, dtype))

    def _kernels_spec(self, name: str, spec: Spec) -> Spec:
        is_complex = self.target.signature.tensors[name].is_complex
        return Spec(spec.shape[:-1], dtypes.complex_of(spec.dtype)) if is_complex else spec

    def _kernels_array(self, name: str, array: Array) -> Array:
        return dtypes.as_complex(array) if self.target.signature.tensors[name].is_complex else array

    def writable(self, capabilities: Capabilities) -> set[str]:
        """The inputs that a kernel may write to: those that it updates, and its scratch."""
        return {*self.target.updates.values(), *capabilities.scratch.get(self.target.name, ())}

    def delivered(self, outputs: Arrays, inputs: Mapping[str, Array]) -> Arrays:
        """Update `inputs` from a reference's outputs, and return the rest, as a kernel would."""
        arrays = {name: self._kernels_array(name, array) for name, array in outputs.items()}
        for output, name in self.target.updates.items():
            inputs[name][...] = arrays.pop(output)
        return arrays

    def layout_of(self, name: str, layout: Layout) -> Layout:
        return layout if self.target.signature.takes_layout(name) else NCHW

    def laid_out(self, layout: Layout) -> tuple[Arrays, dict[str, Spec]]:
        """The inputs, and the outputs' shapes, as a kernel with this layout sees them."""
        inputs = {name: self.laid_out_as(name, a, layout) for name, a in self.inputs.items()}
        return inputs, {name: self.output_spec(name, layout) for name in self.outputs}

    def laid_out_as(self, name: str, array: Array, layout: Layout = NCHW) -> Array:
        return self.layout_of(name, layout).pack(self._kernels_array(name, array))

    def output_spec(self, name: str, layout: Layout) -> Spec:
        shape, dtype = self._kernels_spec(name, self.outputs[name])
        return Spec(self.layout_of(name, layout).shape(shape), dtype)

    def received(self, name: str, array: Array, layout: Layout = NCHW) -> Array:
        """Convert a kernel's output to a case's form. A wrong dtype or shape raises Malformed."""
        (shape, dtype), layout = self.output_spec(name, layout), self.layout_of(name, layout)
        array = self.target.signature.from_kernel(self.case, name, array)
        is_coordinate = self.target.signature.tensors[name].dtype == "coordinate"
        boxes = self.overrides.get(self.target.signature.leading_input)
        if is_coordinate and boxes is not None and array.dtype == boxes.dtype != self.case.dtype:
            array = array.astype(dtype)  # it follows the 16-bit boxes that the kernel was given
        if array.dtype != dtype:
            message = f"{name} has type {array.dtype}; it must be {dtype}"
            raise Malformed(Message(message, f"{name} has the wrong type"))
        if array.shape != shape:
            message = f"{name} has shape {array.shape}; it must be {shape}"
            raise Malformed(Message(message, f"{name} has the wrong shape"))
        if layout != NCHW:
            array = layout.unpack(array, self.outputs[name].shape[1])
        return dtypes.as_parts(array)


@dataclass(frozen=True)
class Outcome:
    outputs: Arrays
    seconds: float | None = None
    corruption: tuple[str, ...] = ()  # writes to an input or a guard band
    launches: int | None = None  # the number of kernels launched, on a device that counts them


class Implementation(ABC):
    capabilities: Capabilities

    @abstractmethod
    def call(self, call: Call) -> Outcome:
        """Run a kernel once, or raise Skip, Crash or Malformed."""

    def probes(self, call: Call, name: str, values: Sequence[Array]) -> Iterator[Arrays]:
        """Yield the outputs for each value of one input.

        An implementation may run ahead of the iterator, so make no other call meanwhile.
        """
        return (self.call(call.with_inputs({name: value})).outputs for value in values)

    def varied(self, case: Case) -> Case | None:
        """A case with the same shapes and other values, or None if the kernel may not get one."""
        return case.op.samples.varied(case, 1)

    def printed(self) -> str:
        """The text that the implementation has printed since the last call of this method."""
        return ""

    def stop(self) -> None:  # noqa: B027
        """End the implementation's own process, if it has one. The next call starts another."""

    def close(self) -> None:  # noqa: B027
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


@cache
def poison_value(poison: Poison, dtype: np.dtype) -> Array:
    """One element of poison: a peculiar value that no kernel computes by chance."""
    if poison == "zero":
        return np.zeros((), dtype)
    if dtype == np.bool_:
        return np.array(poison == "nan")
    if dtype.kind == "c":
        part = poison_value(poison, np.dtype(dtypes.PARTS[dtype.name]))
        return dtypes.as_complex(np.stack([part, part]))
    if dtype.kind in "iu":
        pattern = np.array(-0x21524111 if poison == "nan" else 0x7EADBEEF)
        return np.asarray(pattern >> max(32 - 8 * dtype.itemsize, 0)).astype(dtype)
    if poison == "huge":
        return np.array(0.7371 * float(dtypes.limits(dtype).max), dtype)
    payload = 0 if dtypes.is_float8(dtype) else 0x2D
    return np.asarray(dtypes.bits(np.array(np.nan, dtype)) | payload).view(dtype)


def overwritten(name: str, before: Array, after: Array) -> Iterator[str]:
    """Yield a line of `Outcome.corruption` if a kernel has changed this input."""
    if (changed := dtypes.bits(after) != dtypes.bits(before)).any():
        first = [int(i) for i in np.unravel_index(changed.argmax(), changed.shape)]
        what = f"{changed.sum()} element(s) of its input {name}, from {first}"
        message = f"it changed {what}, which is not named as scratch"
        yield Message(message, f"it changes its input {name}")


def digest(arrays: Mapping[str, Array], *labels: object) -> str:
    sha = hashlib.sha256(repr(labels).encode())
    for name, array in sorted(arrays.items()):
        sha.update(f"{name} {array.dtype.name} {array.shape}".encode())
        sha.update(dtypes.bits(np.ascontiguousarray(array)).ravel().data)
    return sha.hexdigest()[:16]
