"""Where a model departs from its source, and why.

A tensor with no counterpart is harmless if agreement resumes after it, as it does after the steps
of a split operator. The tensors that are *lost* are those from which a differing output can be
reached without passing one that agrees. The departure is a lost tensor whose inputs all agree.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from roicheck.commands.audit import drift
from roicheck.commands.audit.counterparts import Made, Matcher, is_informative
from roicheck.commands.audit.onnx_reference import node_case, variable_attributes, with_attributes
from roicheck.commands.audit.onnx_reference.alternatives import alternatives
from roicheck.commands.audit.source import Tensor
from roicheck.commands.recording.onnx_graph import Runner, Step, Value
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Check, Result
from roicheck.errors import Skip, some

T = TypeVar("T")

_MOST_FOLLOWING, _MOST_BEFORE = 8, 4  # suspects, after the departure and before it
_MOST_IN_SOURCE = 100
_MOST_WITHOUT_A_COUNTERPART = 3
_NEARLY_AS_NEAR = 3


def reached(starts: Iterable[T], onward: Callable[[T], Iterable[T]]) -> Iterator[T]:
    """The starts and all that they lead to, the nearest first."""
    seen = set(queue := list(dict.fromkeys(starts)))
    for item in queue:
        yield item
        queue += (new := [each for each in dict.fromkeys(onward(item)) if each not in seen])
        seen.update(new)


def unmatched_before(tensors: Iterable[Made]) -> set[Made]:
    """Some tensors, and those without a counterpart that lead straight to them."""
    return set(reached(tensors, lambda made: (p for p in made.parents if not p.counterpart)))


def departure(order: Collection[Made], lost: set[Made]) -> Made | None:
    """The first tensor that is lost.

    A harmless tensor is lost too if it meets a wrong one before agreement can resume. But more is
    lost after the wrong one, since the harmless one would soon have led to agreement.
    """
    vouched = unmatched_before(
        m for m in order if m.counterpart and m.is_informative and m not in lost
    )
    vouched -= {made for made in lost if made.counterpart}

    def damage(first: Made) -> int:
        after = reached([first], lambda made: lost.intersection(made.children))
        return sum(made.is_informative and made not in vouched for made in after)

    firsts = [
        made for made in order if made in lost and made.step and not _has_lost_parent(made, lost)
    ]
    return max(firsts, key=damage, default=None)


def _has_lost_parent(made: Made, lost: set[Made]) -> bool:
    return any(parent in lost and parent.step for parent in made.parents)


def suspects(first: Made, order: Iterable[Made], lost: set[Made]) -> list[Made]:
    """A departure, with the rearrangements before it and the lost tensors that need only it."""
    moves = reached([first], lambda made: (p for p in made.parents if p.type in drift.MOVES))
    before, after = set(list(moves)[1 : 1 + _MOST_BEFORE]), [first]
    for made in (made for made in order if made in lost and len(after) < _MOST_FOLLOWING):
        if (unknown := lost.intersection(made.parents)) and unknown <= set(after):
            after.append(made)
    return [made for made in order if made in before or made in after]


class Nearest(NamedTuple):
    distance: float
    tensor: Tensor


class Finding(NamedTuple):
    result: Result
    steps: list[Step]  # those that replay it
    wanted: Array | None  # what the last of them should give


@dataclass
class Inquiry:
    """The search for the node and the cause among the suspects of a departure."""

    matcher: Matcher
    runner: Runner
    first: Made
    steps: dict[Made, Step]  # of the suspects, in order

    def __post_init__(self) -> None:
        made = self.matcher.made.values()
        self._taken = {
            m.counterpart.stored.offset for m in made if m.counterpart and m.is_informative
        }

    def finding(self) -> Finding:
        first, order = self.first, list(self.steps)
        following, unclaimed = order[order.index(first) :], self._unclaimed()
        nearest = {made: found for made in following if (found := self._nearest(made, unclaimed))}
        least = min((found.distance for found in nearest.values()), default=0)
        near = (
            made for made, found in nearest.items() if found.distance <= _NEARLY_AS_NEAR * least
        )
        last = next(near, following[:_MOST_WITHOUT_A_COUNTERPART][-1])
        region = order[: order.index(last) + 1]
        counterpart = nearest[first].tensor if first in nearest else None
        culprit, causes = first, list[str]()
        for made in (*region[order.index(first) :], *region[: order.index(first)][::-1]):
            if repairs := list(self._repairs(made, region)):
                culprit, counterpart = made, repairs[0][1]
                causes = [f"it agrees with the source if {words}" for words, _ in repairs[:2]]
                break
        theirs = self._described(culprit, counterpart, unclaimed)
        wanted = self._arranged(culprit, counterpart)
        result = self._failure(culprit, wanted)
        result.causes = [*self._behaviour(culprit, wanted), *causes, *result.causes * (not causes)]
        result.diagnosis = [theirs, *dict.fromkeys([*result.diagnosis, *result.causes])]
        others = [
            made.step for made in reached([last], self._suspected_parents) if made is not first
        ]
        if others and last in nearest and not result.causes:
            result.diagnosis.append(
                f"if the source has no such tensor, the fault lies in {some(others[::-1], 8)}"
            )
        if wanted is None and last in nearest:
            steps = {self.steps[made].name: self.steps[made] for made in region}
            return Finding(result, [*steps.values()], self._arranged(last, nearest[last].tensor))
        if wanted is None and counterpart:
            wanted = self.matcher.source.read(counterpart)
        return Finding(result, [self.steps[culprit]], wanted)

    def _suspected_parents(self, made: Made) -> Iterator[Made]:
        return (
            parent for parent in made.parents if parent in self.steps and not parent.counterpart
        )

    def _value(self, made: Made) -> Value:
        return self.steps[made].outputs[made.name]

    def _unclaimed(self) -> list[Tensor]:
        """What the source makes of the departure's inputs, and the model has not made."""
        anchors = [parent.counterpart for parent in self.first.parents if parent.counterpart]
        same = {anchor.stored.offset for anchor in anchors}

        def is_open(tensor: Tensor) -> bool:
            return tensor.stored.offset in same or tensor.stored.offset not in self._taken

        aliases = reached(anchors, lambda t: (p for p in t.parents if p.stored.offset in same))
        found = reached(aliases, lambda tensor: filter(is_open, tensor.children))
        tensors = [tensor for tensor, _ in zip(found, range(_MOST_IN_SOURCE), strict=False)]
        # A tensor that leads to one that the model has made too belongs to another node.
        served = (t for t in tensors if not all(map(is_open, t.children)))
        others = set(reached(served, lambda t: (p for p in t.parents if p in tensors)))
        own = [tensor for tensor in tensors if tensor.stored.offset not in same]
        return [tensor for tensor in own if tensor not in others] or own

    def _nearest(self, made: Made, unclaimed: list[Tensor]) -> Nearest | None:
        data = self._value(made).data
        found: list[Nearest] = []
        for tensor in unclaimed:
            is_alike = dtypes.is_real(tensor.stored.dtype) == dtypes.is_real(
                getattr(data, "dtype", np.dtype(object))
            )
            if isinstance(data, np.ndarray) and is_alike and np.prod(tensor.shape) == data.size:
                # Among tensors that are all far off, the earlier one is the likelier.
                distance = _distance(data, self.matcher.source.read(tensor)) * 1.1 ** len(found)
                found.append(Nearest(distance, tensor))
        return min(found, key=lambda each: each.distance, default=None)

    def _repairs(self, made: Made, region: list[Made]) -> Iterator[tuple[str, Tensor]]:
        """The attribute values with which a suspect would lead to agreement."""
        step = self.steps[made]
        attributes = variable_attributes(self.runner.model, step.node)
        rank = next((getattr(value.data, "ndim", 0) for value in step.inputs.values()), 0)
        later = {self.steps[m].name: self.steps[m] for m in region[region.index(made) + 1 :]}
        for name, values in alternatives(step.node.op_type, attributes, rank).items():
            for value in values:
                changed = replace(step, node=with_attributes(step.node, {name: value}))
                if tensor := self._agreement([changed, *later.values()]):
                    yield f"{name}={value}, in place of {attributes[name]}", tensor
                    break

    def _agreement(self, steps: list[Step]) -> Tensor | None:
        """Run steps again. Return the source's tensor that a lost one then agrees with, if any."""
        new: dict[str, Value] = {}
        lost = {made.name for made in self.steps if not made.counterpart or made is self.first}
        for old in steps:
            inputs = {name: new.get(name, value) for name, value in old.inputs.items()}
            step = self.runner.step(old.node, old.name, inputs)
            if not step.outputs:
                return None
            self.matcher.drift.follow(step)
            new |= step.outputs
            for value in (v for name, v in step.outputs.items() if name in lost):
                match = (
                    self.matcher.find(step.node.op_type, step.name, value)
                    if is_informative(value.data)
                    else None
                )
                is_move = step.node.op_type in drift.MOVES
                if (
                    match
                    and not match.result.weak
                    and (
                        match.tensor.stored.offset not in self._taken
                        or (
                            is_move
                            and match.tensor.shape == value.data.shape
                            and not self._is_input(match.tensor)
                        )
                    )
                ):
                    return match.tensor
        return None

    def _is_input(self, tensor: Tensor) -> bool:
        return any(tensor is parent.counterpart for made in self.steps for parent in made.parents)

    def _arranged(self, made: Made, tensor: Tensor | None) -> Array | None:
        data = self._value(made).data
        if not tensor or not isinstance(data, np.ndarray) or np.prod(tensor.shape) != data.size:
            return None
        return self.matcher.source.read(tensor).reshape(data.shape)

    def _described(self, made: Made, counterpart: Tensor | None, unclaimed: list[Tensor]) -> str:
        path = (
            list(reached([counterpart], lambda t: (p for p in t.parents if p in unclaimed)))
            if counterpart
            else unclaimed[:1]
        )
        if not path:
            return "its inputs agree with the source, which makes nothing like its output of them"
        makers = list(dict.fromkeys(tensor.maker for tensor in reversed(path)))
        said = f"its inputs agree with the source, and its output differs from that of {makers[-1]}"
        said += f", after {some(makers[:-1], 3)}" * bool(makers[:-1])
        shape = np.shape(self._value(made).data)
        is_other = np.prod(shape) != np.prod(path[0].shape)
        return said + f": it has shape {shape}, and the source's has {path[0].shape}" * bool(
            is_other
        )

    def _failure(self, made: Made, wanted: Array | None) -> Result:
        value = self._value(made)
        if wanted is not None:
            sides = value.data, drift.expected(value), wanted
            if (
                result := self.matcher.compared(made.type, made.step, *sides, diagnose=True)
            ).failed:
                return result
        result = self.matcher.judge.unjudged(made.type, made.step, Skip())
        message = "no tensor of the source agrees with it"
        result.checks = [
            Check("reference", made.name, "fail", message=message, code="wrong_values")
        ]
        dtype = str(getattr(value.data, "dtype", ""))
        return replace(result, status="fail", notes=[], symptom=message, dtype=dtype)

    def _behaviour(self, made: Made, wanted: Array | None) -> list[str]:
        """Diagnose the source's tensor as if this node had returned it."""
        step = self.steps[made]
        if wanted is not None:
            with suppress(Skip):
                arrays: Any = step.arrays | {
                    made.name: dtypes.cast(wanted, self._value(made).data.dtype)
                }
                case = node_case(self.runner.model, step.node, arrays)
                causes = self.matcher.judge.verdict(made.type, made.step, case).causes
                return [
                    f"the source {cause}".replace("source known fault:", "source differs in that")
                    for cause in causes
                ]
        return []


def _distance(ours: Array, theirs: Array) -> float:
    """How far two tensors differ, from 0 to 1."""
    a, b = (np.nan_to_num(x.ravel().astype(float)).clip(-1e4, 1e4) for x in (ours, theirs))
    return float(np.linalg.norm(a - b) / max(np.linalg.norm(a) + np.linalg.norm(b), 1e-300))
