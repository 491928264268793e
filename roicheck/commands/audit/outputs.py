"""Pairing a model's outputs with its source's. A caller takes them by name or by position.

Inner tensors may have any layout, but an output must have the source's shape and order. The one
exception is a model that takes its inputs with the channels at the other end, and gives them so.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from roicheck.commands.audit import drift
from roicheck.commands.audit.counterparts import Made, Match, Matcher
from roicheck.commands.audit.judge import Judge
from roicheck.commands.audit.source import CHANNEL_MOVES, Tensor, reached
from roicheck.commands.audit.whole_run import NAME, TYPE
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_steps import Value
from roicheck.core.dtypes import Shape
from roicheck.core.results import Result
from roicheck.errors import FallsBack, some


@dataclass
class Outputs:
    unmade: list[Tensor]  # the source's that are none of the model's
    differing: list[Made] = field(default_factory=list)  # the model's that are to blame for that
    failures: list[Result] = field(default_factory=list)
    misnamed: list[str] = field(default_factory=list)
    misplaced: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def objection(self, judge: Judge) -> Result | None:
        """What is wrong with the outputs of a model that has no wrong node."""
        if self.misnamed:
            return judge.failure(
                TYPE, NAME, f"the outputs are mixed up: {some([*dict.fromkeys(self.misnamed)], 3)}"
            )
        if self.unmade:
            makers = some([tensor.maker for tensor in self.unmade], 3)
            said = f"no output of the model agrees with the source's from {makers}"
        elif self.misplaced:
            said = f"the outputs are in another order: {some(self.misplaced, 3)}"
        elif self.doubts:
            said = self.doubts[0]
        else:
            return None
        return judge.unjudged(TYPE, NAME, FallsBack(said))

    def match(self, matcher: Matcher, name: str, value: Value, among: list[Tensor]) -> Match | None:
        """An output's match among some of the source's. Another layout of it is recorded."""
        match = matcher.find(TYPE, name, value, among)
        if match and (match.tensor.shape == value.data.shape or value.data.size <= 1):
            return match
        is_expected = matcher.source.moves_channels
        is_image = len(_shape(value)) > 3 - is_expected
        for end, axes in CHANNEL_MOVES.items() if is_image and (match or is_expected) else ():
            back = Value.of(partial(lambda axes, x: np.moveaxis(x, *axes[::-1]), axes), value)
            if moved := matcher.find(
                TYPE, name, back, [tensor for tensor in among if tensor.shape == back.data.shape]
            ):
                said = f"the output {name} has its channels {end}, unlike the source's"
                if is_expected:
                    self.notes.append(f"{said}, as the inputs have")
                else:
                    self.doubts.append(f"{said}: {_shapes(value, moved)}")
                return moved
        if match:
            culprit = _rearranging(matcher, value)
            kind, step = (culprit.type, culprit.step) if culprit else (TYPE, NAME)
            said = f"the output {name} has the source's values in another layout"
            said += f": {_shapes(value, match)}"
            self.failures.append(matcher.judge.failure(kind, step, said, value.data.dtype.name))
        return match


def paired(matcher: Matcher, runner: Runner) -> Outputs:
    source, outputs = matcher.source, Outputs(list(matcher.source.outputs))
    parts = [(name, value) for name, output in runner.outputs.items() for value in _parts(output)]
    names = {tensor: name for name, tensors in source.named.items() for tensor in tensors}
    is_by_position = len(parts) == len(source.outputs)
    # An output that the model adds, such as a flat copy of another, must not claim that one's pair.
    shapes = {tensor.shape for tensor in source.outputs}
    for at, (name, value) in sorted(enumerate(parts), key=lambda p: _shape(p[1][1]) not in shapes):
        own = source.named.get(name, source.outputs[at : at + 1] if is_by_position else [])
        if name in source.named:  # an element of a sequence has a place in it
            place = [other for other, _ in parts[:at]].count(name)
            own = own[place : place + 1]
            outputs.misnamed += [f"{name} has more elements than the source's"] * (not own)
        match = outputs.match(matcher, name, value, [t for t in own if t in outputs.unmade])
        if not match and (match := outputs.match(matcher, name, value, outputs.unmade)):
            if name in source.named:
                theirs = names[match.tensor]
                said = (
                    "its elements in another order" if theirs == name else f"the source's {theirs}"
                )
                outputs.misnamed.append(f"{name} holds {said}")
            elif own:
                place = source.outputs.index(match.tensor)
                outputs.misplaced.append(f"output {at} ({name}) is the source's output {place}")
        if match:
            outputs.unmade.remove(match.tensor)
        elif value.is_live:
            outputs.differing += matcher.parents(value)
    # An output that is some inner tensor of the source is to blame only if no other is.
    unknown = [made for made in outputs.differing if not made.counterpart]
    outputs.differing = (unknown or outputs.differing) if outputs.unmade else []
    return outputs


def _shape(value: Value) -> Shape:
    return getattr(value.data, "shape", ())


def _shapes(value: Value, match: Match) -> str:
    return f"its shape is {value.data.shape}, and the source's is {match.tensor.shape}"


def _rearranging(matcher: Matcher, value: Value) -> Made | None:
    """The node that gave an output its layout: the last to move axes, or the first to differ."""

    def differs(made: Made) -> bool:
        own = made.counterpart
        alike = matcher.source.of_size(math.prod(made.shape))
        is_same = own and any(t.stored is own.stored and t.shape == made.shape for t in alike)
        return bool(made.step) and (not is_same or (made.type == "Transpose" and made.is_idle))

    path = list(reached(matcher.parents(value), lambda made: filter(differs, made.parents)))
    moves = (made for made in path if made.type in drift.MOVES - {"Cast", "CastLike", "Identity"})
    return next(moves, path[-1] if path and path[-1].step else None)


def _parts(output: Value | None) -> Iterator[Value]:
    if output and isinstance(output.data, list):
        for at in range(len(output.data)):
            yield Value.of(lambda arrays, at=at: arrays[at], output)
    elif output:
        yield output
