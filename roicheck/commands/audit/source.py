"""The tensors of the model that another was converted from, kept on disk and found by value."""

import hashlib
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count, permutations
from pathlib import Path
from typing import IO, Any, NamedTuple, TypeVar

import numpy as np

from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_model import Model
from roicheck.commands.recording.onnx_steps import Value, stand_in
from roicheck.core import dtypes, trees
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.expected import Expected
from roicheck.errors import FallsBack, InputError

T = TypeVar("T")

CHANNEL_MOVES = {"last": (1, -1), "first": (-1, 1)}  # the arguments of moveaxis

_LARGEST = 1e4  # a summary cuts values off here, or a mask's would drown the rest
_MOST_PERMUTED = 5
_CONSTANT = 2**22  # elements, beyond which a constant is not looked at


class Stored(NamedTuple):
    """Where some values lie in the file, and their summary."""

    offset: int
    dtype: np.dtype
    summary: Array


@dataclass(eq=False)
class Tensor:
    """A tensor of the source. Those that differ only in shape share what is stored."""

    number: int  # in the order of making
    maker: str  # the operator and its place, as in "aten.conv2d in layer1.0.conv1"
    shape: Shape
    stored: Stored
    parents: list["Tensor"]
    children: list["Tensor"] = field(default_factory=list)

    @property
    def is_unfinished(self) -> bool:
        """True if its operator goes on to compute more from it, as linear adds a bias."""
        own = (child for child in self.children if child.maker == self.maker)
        summary = self.stored.summary.tolist()
        return any(c.stored.summary.tolist() != summary or c.is_unfinished for c in own)


class Nearest(NamedTuple):
    distance: float
    tensor: Tensor


@dataclass
class Source:
    file: IO[bytes]
    inputs: dict[str, Tensor] = field(default_factory=dict)  # by the names in the other model
    outputs: list[Tensor] = field(default_factory=list)
    named: dict[str, list[Tensor]] = field(default_factory=dict)  # the outputs, if they have names
    types: set[str] = field(default_factory=set)  # of the tensors that it computes
    moves_channels: bool = False  # True if it takes an input with its channels at the other end
    _numbers: Iterator[int] = field(default_factory=count)
    # By size, each floating constant's summary, and the type of the node that computed it.
    _constants: dict[int, list[tuple[Array, str]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    _by_size: dict[int, list[Tensor]] = field(default_factory=lambda: defaultdict(list))
    _by_digest: dict[tuple[np.dtype, bytes], Stored] = field(default_factory=dict)

    def add(self, maker: str, array: Array, parents: Iterable[Tensor] = ()) -> Tensor:
        raw = dtypes.bits(np.ascontiguousarray(array)).reshape(-1).view(np.uint8).data
        key = array.dtype, hashlib.sha256(raw).digest()
        if key not in self._by_digest:
            self._by_digest[key] = Stored(self.file.tell(), array.dtype, _summary(array))
            self.file.write(raw)
            self.file.flush()
        tensor = Tensor(
            next(self._numbers),
            maker,
            array.shape,
            self._by_digest[key],
            list(dict.fromkeys(parents)),
        )
        for parent in tensor.parents:
            parent.children.append(tensor)
        self._by_size[array.size].append(tensor)
        self.types |= {array.dtype.name} if tensor.parents else set()
        return tensor

    def add_constant(self, data: Any, kind: str = "") -> None:
        if _is_small_real(data):
            self._constants[data.size].append((_summary(data), kind))
            # A converter may divide where the source multiplies.
            if data.size == 1 and abs(number := float(data.item())) > 1e-30:
                self._constants[1].append((_summary(np.array(1 / number)), ""))

    def lacks(self, data: Any) -> bool:
        """True for a floating constant that is none of the source's."""
        if not _is_small_real(data):
            return False
        own, share = _summary(data), 8 * float(dtypes.limits(data.dtype).eps)
        known = (summary for summary, _ in self._constants[data.size])
        return not any((np.abs(summary - own) <= share * own[1]).all() for summary in known)

    def computes(self, kind: str, size: int) -> bool:
        """True if a node of this type computes a constant of this size."""
        return any(own == kind for _, own in self._constants[size])

    def read(self, tensor: Tensor) -> Array:
        offset, dtype, _ = tensor.stored
        array = np.empty(tensor.shape, dtype)
        left = dtypes.bits(array).reshape(-1).view(np.uint8).data
        while left:
            done = os.preadv(self.file.fileno(), [left], offset)
            left, offset = left[done:], offset + done
        return array

    def of_size(self, size: int) -> list[Tensor]:
        return self._by_size[size]

    def like(self, expected: Expected) -> list[Tensor]:
        """The tensors that could lie within a bound of this one, in some order of their values."""
        own, bound = _summary(expected.value), expected.bound
        room = (
            0
            if bound is None
            else np.minimum(bound, 2 * _LARGEST).sum(dtype=float) / max(bound.size, 1)
        )
        room += 1e-9 * own[1]
        tensors = self.of_size(expected.value.size)
        return [each for each in tensors if (np.abs(each.stored.summary - own) <= room).all()]

    def pair_inputs(
        self, path: Path, shapes: dict[str, list[int]], inputs: Arrays
    ) -> Iterator[tuple[str, tuple[str, Array]]]:
        """Give each input one of the model's: by name if all fit, and else by position.

        A size of 0 stands for any. The channels move if the source has them at the other end.
        """
        is_by_name = shapes.keys() <= inputs.keys()
        if not is_by_name and len(shapes) != len(inputs):
            theirs, ours = (", ".join(names) or "nothing" for names in (shapes, inputs))
            raise InputError(f"{path} takes {theirs}, but the model takes {ours}")
        for name, own in zip(shapes, shapes if is_by_name else inputs, strict=True):
            array, shape = inputs[own], shapes[name]
            moves = reversed(CHANNEL_MOVES.values()) if array.ndim > 2 else ()
            forms = (array, *(np.moveaxis(array, *axes) for axes in moves))
            fitting = (
                x for x in forms if all(a in (0, b) for a, b in zip(shape, x.shape, strict=False))
            )
            self.moves_channels |= (form := next(fitting, array)) is not array
            yield name, (own, np.asarray(form, order="C"))

    def run_onnx(self, path: Path, inputs: Arrays) -> None:
        model, made = Model.load(path), {}
        ports = {port.name: port.type.tensor_type.shape.dim for port in model.proto.graph.input}
        shapes = {name: [dim.dim_value for dim in ports[name]] for name in model.inputs}
        paired = dict(self.pair_inputs(path, shapes, inputs))
        values = {}
        try:
            typed = model.typed({name: array for name, (_, array) in paired.items()})
        except InputError as error:
            raise InputError(f"{path} cannot run on these inputs:", str(error)) from None
        for name, array in typed.items():
            made[name] = [self.add(f"the input {name}", array)]
            self.inputs[paired[name][0]] = made[name][0]
            values[name] = Value(array, makers=(name,))
        runner = Runner(model, stand_in())
        for step in runner.steps(values):
            if isinstance(step.omission, FallsBack):
                raise InputError(f"{path}, node {step.name}:", str(step.omission))
            parents = [
                t for v in step.inputs.values() for key in v.makers for t in made.get(key, ())
            ]
            for value in (
                each for each in step.inputs.values() if not (each.is_live or each.makers)
            ):
                self.add_constant(value.data)
            for name, value in step.outputs.items() if step.compiled else ():
                if not value.is_live:
                    self.add_constant(value.data, step.node.op_type)
                value.makers = (key := f"{step.name}:{name}",)
                maker, arrays = f"{step.node.op_type} {step.name}", _numbers(value.data)
                made[key] = [self.add(maker, x, parents) for x in arrays if value.is_live]
        for name, output in runner.outputs.items():
            parents = [t for key in (output.makers if output else ()) for t in made.get(key, ())]
            maker = parents[0].maker if parents else f"the output {name}"
            arrays = _numbers(output and output.data)
            self.named[name] = [self.add(maker, x, parents) for x in arrays]
            self.outputs += self.named[name]


def arrangements(array: Array, shape: Shape) -> Iterator[Array]:
    """The views of an array in another shape: in its own order, and then with its axes permuted."""
    yield array.reshape(shape)
    array, sizes = array.squeeze(), tuple(size for size in shape if size != 1)
    if sorted(array.shape) == sorted(sizes) and array.ndim <= _MOST_PERMUTED:
        for axes in list(permutations(range(array.ndim)))[1:]:
            if (moved := array.transpose(axes)).shape == sizes:
                yield moved.reshape(shape)


def reached(starts: Iterable[T], onward: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, the nearest first."""
    seen = set(queue := list(dict.fromkeys(starts)))
    for item in queue:
        yield item
        queue += (new := [each for each in dict.fromkeys(onward(item)) if each not in seen])
        seen.update(new)


def distance_of(ours: Array, theirs: Array) -> float:
    """How far two tensors differ, from 0 to 1."""
    a, b = (np.nan_to_num(x.ravel().astype(float)).clip(-1e4, 1e4) for x in (ours, theirs))
    return float(np.linalg.norm(a - b) / (np.linalg.norm(a) + np.linalg.norm(b) + 1e-300))


def _is_small_real(data: Any) -> bool:
    return isinstance(data, np.ndarray) and dtypes.is_real(data.dtype) and data.size <= _CONSTANT


def _numbers(data: Any) -> list[Array]:
    arrays = (array for _, array in trees.leaves(data) if isinstance(array, np.ndarray))
    return [array for array in arrays if array.dtype != object]


def _summary(array: Array) -> Array:
    """The mean and the mean size. Neither depends on the order, nor moves more than values do."""
    if not math.prod(array.shape):
        return np.zeros(2)
    values = np.fmax(np.minimum(array.astype(float), _LARGEST), -_LARGEST)
    return np.array([values.mean(), np.abs(values).mean()])
