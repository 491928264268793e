"""Finding the counterpart of each tensor of a model in its source, by value alone.

A tensor agrees with one of the source's if the two lie within its drift, as they are or with their
axes permuted. The source's values then take its place. So errors never pile up over more than a few
nodes, the bounds stay sharp, and both models take their decisions on the same bits.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from roicheck.commands.audit import changes, drift, ties
from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.likeness import (
    SAMPLE,
    is_informative,
    measured,
    sample,
    share_of,
    with_our_mask,
)
from roicheck.commands.audit.node import case_against
from roicheck.commands.audit.onnx_reference.quantised import OUTPUT_SCALES
from roicheck.commands.audit.source import (
    Nearest,
    Source,
    Tensor,
    arrangements,
    distance_of,
    reached,
)
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_steps import Step, Value
from roicheck.core import dtypes
from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.expected import Expected
from roicheck.core.results import Result

# Rounding fills a small part of each bound. A counterpart fills no more than this on average.
_TYPICAL = 0.25
_ODD_VALUES = 4.5  # in a sample
_NEAR, _MOST_NEIGHBOURS = 0.05, 24  # the distance of a near miss, and the tensors that may be one
_FAR = 10  # times the distance of a shadow


@dataclass(eq=False)
class Made:
    """What is remembered of a tensor of the model that depends on the inputs."""

    step: str
    type: str
    name: str
    parents: list["Made"]
    shape: Shape = ()
    within: tuple[tuple[str, int], ...] = ()  # as `Runner.within` was
    is_informative: bool = False  # True if it could not agree by chance
    is_clean: bool = True  # True if no informative tensor has been computed since the last to agree
    is_unstable: bool = False
    counterpart: Tensor | None = None
    nearest: Nearest | None = None  # its counterpart, or else a tensor that it just misses
    is_permuted: bool = False  # True if its axes have another order than its counterpart's
    is_far: bool = False  # True if it misses that one by far more than its drift
    error_over_bound: float = 0.0  # against its counterpart
    children: list["Made"] = field(default_factory=list)

    @property
    def is_product(self) -> bool:
        return any(word in self.type for word in ("Conv", "Gemm", "MatMul"))

    @property
    def is_idle(self) -> bool:
        """True if its node has changed nothing, so that it agrees with what its input does."""
        theirs = [each.counterpart.stored for each in (self, *self.parents) if each.counterpart]
        return bool(self.counterpart) and any(stored is theirs[0] for stored in theirs[1:])

    @property
    def is_new(self) -> bool:
        """True if it agrees with a tensor that the source makes later than all of its inputs."""
        before = (made.counterpart.number for made in self.parents if made.counterpart)
        return self.counterpart is not None and self.counterpart.number > max(before, default=-1)


class Match(NamedTuple):
    tensor: Tensor
    array: Array  # the source's values, in the model's layout
    result: Result


@dataclass
class Matcher:
    judge: Judge
    source: Source
    made: dict[str, Made] = field(default_factory=dict)  # by the keys in `Value.makers`
    # By step, the type and name of the first one whose constant differs from the source's.
    wrong_constants: dict[str, tuple[str, str]] = field(default_factory=dict)
    # By step on shapes and constants, the type and name of the last one that did more than reshape.
    origins: dict[str, tuple[str, str]] = field(default_factory=dict)
    returned: dict[str, set[Made]] = field(default_factory=dict)  # by each If and Loop
    slight: list[Result] = field(default_factory=list)  # for changes within the bounds

    def __post_init__(self) -> None:
        self.drift = drift.Drift(dithers=not self.source.types & {"int8", "uint8"})

    def steps(self, runner: Runner, inputs: Arrays) -> Iterator[tuple[Step, Result | None]]:
        """Run the model, and yield each step with its pass, if its outputs have counterparts."""
        values = {name: replace(self.drift.given(x), makers=(name,)) for name, x in inputs.items()}
        for name in inputs:
            self.made[name] = Made("", "", name, [], counterpart=self.source.inputs.get(name))
        for step in runner.steps(values):
            result = self._follow(step, runner) if step.compiled else None
            if step.name in runner.decisions:
                outputs = step.outputs.values()
                self.returned[step.name] = {m for value in outputs for m in self.parents(value)}
            yield step, result

    def taken(self) -> set[int]:
        """The offsets of the source's tensors that have agreed, and not by chance."""
        agreeing = (made.counterpart for made in self.made.values() if made.is_informative)
        return {tensor.stored.offset for tensor in agreeing if tensor}

    def parents(self, value: Value) -> list[Made]:
        return [self.made[key] for key in value.makers if key in self.made]

    def counterpart(self, step: Step, value: Value) -> Match | None:
        """The match of a step's output as it is, or else of the real numbers that it stands for."""
        match = self.find(step.node.op_type, step.name, value)
        if not match and ties.are_free(step, self.source) and value.data.dtype.kind == "i":
            match = self._with_other_ties(step, value.data)
        if not match and (quantisation := self._quantisation(step, value)):
            scale, zero = quantisation
            real = self.drift.dequantised(value, scale, zero)
            match = self.find(step.node.op_type, step.name, real)
            match = match and match._replace(array=match.array.astype(float) / scale + zero)
        return None if match and match.result.weak and is_informative(value.data) else match

    def _with_other_ties(self, step: Step, indices: Array) -> Match | None:
        """The source's indices, if they choose the same scores as the model's."""
        if not indices.size or not is_informative(ties.scores(step)):
            return None
        ours = ties.scores_at(step, indices)
        for tensor, array in ties.other_choices(step, indices, self.source):
            theirs = ties.scores_at(step, array)
            result = self.compared(step.node.op_type, step.name, ours, Expected(ours), theirs)
            if not result.failed:
                return Match(tensor, array, result)
        return None

    def _quantisation(self, step: Step, value: Value) -> tuple[float, float] | None:
        at = OUTPUT_SCALES.get(step.node.op_type)
        if at is None or value.data.dtype.name not in ("int8", "uint8"):
            return None
        # With any scale at all, a QuantizeLinear would agree with its own input.
        if step.node.op_type == "QuantizeLinear" and value.data.dtype.name in self.source.types:
            return None
        given = [step.inputs[name].data for name in step.node.input[at : at + 2] if name]
        scale, zero = (*given, np.zeros(()))[:2]
        return (float(scale.item()), float(zero.item())) if scale.size == zero.size == 1 else None

    def find(
        self, kind: str, name: str, value: Value, among: list[Tensor] | None = None
    ) -> Match | None:
        """The nearest tensor of the source that a value agrees with, of all or `among` some."""
        data = value.data
        if not isinstance(data, np.ndarray) or data.dtype.name not in dtypes.ALL:
            return None
        expected = drift.expected(value)
        tensors = [t for t in self.source.like(expected) if among is None or t in among]
        # Any rearrangement of a tensor is a layout of it, but in the source's shape only one is.
        is_strict = kind in drift.MOVES or among is not None
        alike = [tensor for tensor in tensors if is_strict and tensor.shape == data.shape]
        at = sample(data)
        most, best = self._typical(data), None
        firsts = {(t.stored.offset, t.shape): t for t in reversed(alike or tensors)}
        for tensor in sorted(firsts.values(), key=lambda tensor: tensor.number):
            for array in arrangements(self.source.read(tensor), data.shape):
                array = with_our_mask(array, expected.value)
                if (share := share_of(array, expected, at)) < most:
                    most, best = share, (tensor, array)
                if alike:
                    break
        if not best:
            return None
        result = self.compared(kind, name, data, expected, best[1])
        return None if result.failed else Match(*best, result)

    def _typical(self, data: Array) -> float:
        """The share of each bound that a counterpart's errors may fill on average."""
        if data.itemsize == 1 and not self.drift.dithers:
            # Two quantised models differ by one step, but only in the odd value that lay at a half.
            return (_ODD_VALUES / max(min(data.size, SAMPLE), 1)) ** 0.5
        return _TYPICAL

    def compared(
        self,
        kind: str,
        name: str,
        data: Array,
        own: Expected,
        theirs: Array,
        diagnose: bool = False,
    ) -> Result:
        """The verdict on a tensor of the model, with the source's values and its own drift."""
        wide = np.asarray(theirs, float if dtypes.is_real(theirs.dtype) else None, order="C")
        case = case_against(kind, {"out": data}, {"out": replace(own, value=wide)})
        return self.judge.verdict(kind, name, case, diagnose)

    def _follow(self, step: Step, runner: Runner) -> Result | None:
        is_unstable = self.drift.follow(step)
        parents = [made for value in step.inputs.values() for made in self.parents(value)]
        is_clean = all(parent.counterpart or parent.is_clean for parent in parents)
        passes = []
        for name, value in step.outputs.items():
            if not value.is_live:
                self._follow_constant(step, value)
                continue
            value.makers = (key := f"{step.name}:{name}",)
            shape = getattr(value.data, "shape", ())
            made = self.made[key] = Made(step.name, step.node.op_type, name, parents, shape)
            made.within = runner.within
            for parent in parents:
                parent.children.append(made)
            made.is_informative = is_informative(value.data)
            made.is_unstable = is_unstable and not value.shadows
            is_computed = (
                made.is_informative and bool(value.shadows) and made.type not in drift.MOVES
            )
            made.is_clean = is_clean and not is_computed
            if (made.is_informative or is_clean) and (match := self.counterpart(step, value)):
                made.counterpart = match.tensor
                made.is_permuted = not match.array.flags.c_contiguous
                made.error_over_bound = max(c.error_over_bound or 0 for c in match.result.checks)
                made.nearest = measured(value.data, match.tensor, match.array)
                dtype = value.data.dtype.name
                if words := changes.of_epsilon(runner, step, value.data, self._near(made, match)):
                    self.slight.append(self.judge.failure(made.type, made.step, words, dtype))
                self.drift.anchor(step, value, match.array)
                passes.append(match.result)
            elif is_computed and all(parent.counterpart for parent in parents):
                self._find_near_miss(made, value)
        if passes:
            passes[0].checks = [check for result in passes for check in result.checks]
        return passes[0] if passes else None

    def _near(self, made: Made, match: Match) -> Iterator[Array]:
        """A counterpart, or if that is only the node's own input, what the source makes of it."""
        if not made.is_idle:
            yield match.array
        for tensor in match.tensor.children if made.is_idle else ():
            if tensor.shape == match.tensor.shape and tensor.stored is not match.tensor.stored:
                yield self.source.read(tensor)

    def _find_near_miss(self, made: Made, value: Value) -> None:
        """Record what the source makes of the same inputs, if that is almost the same."""
        anchors = [parent.counterpart for parent in made.parents if parent.counterpart]
        given, data, least = {anchor.stored.offset for anchor in anchors}, value.data, _NEAR
        for tensor in islice(reached(anchors, lambda t: t.children), _MOST_NEIGHBOURS):
            if math.prod(tensor.shape) != data.size or tensor.stored.offset in given:
                continue
            for array in arrangements(self.source.read(tensor), data.shape):
                if (nearest := measured(data, tensor, array)).distance < least:
                    least, made.nearest = nearest.distance, nearest
                    made.is_far = distance_of(data, array) > _FAR * distance_of(
                        data, value.shadows[0]
                    )

    def _follow_constant(self, step: Step, value: Value) -> None:
        kind, size = step.node.op_type, getattr(value.data, "size", 0)
        makers = [name for each in step.inputs.values() for name in each.makers]
        if kind not in drift.RESHAPES:
            self.origins[step.name] = kind, step.name
        elif makers and makers[0] in self.origins:
            self.origins[step.name] = self.origins[makers[0]]
        if self.source.computes(kind, size) and self.source.lacks(value.data):
            earlier = filter(None, map(self.wrong_constants.get, makers))
            self.wrong_constants[step.name] = next(earlier, (kind, step.name))
