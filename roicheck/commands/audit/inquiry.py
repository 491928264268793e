"""Which of the nodes at a departure is wrong, what the source has in its place, and the cause."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from typing import Any, NamedTuple

import numpy as np

from roicheck.commands.audit import changes, drift
from roicheck.commands.audit.counterparts import Made, Matcher
from roicheck.commands.audit.likeness import is_informative, measured
from roicheck.commands.audit.onnx_reference import node_case
from roicheck.commands.audit.source import Nearest, Tensor, arrangements, distance_of, reached
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_nodes import is_known
from roicheck.commands.recording.onnx_steps import Step, Value
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.results import Result
from roicheck.errors import Skip, some

_MOST_IN_SOURCE = 100  # tensors after the departure, among which its counterpart is sought
_MOST_WITHOUT_A_COUNTERPART = 3
_MOST_ALIKE = 12
_FAR_NEARER = 3
_MOST_CAUSES = 2


class Repair(NamedTuple):
    """A change to a suspect that leads to agreement with a tensor of the source."""

    made: Made
    words: str
    tensor: Tensor
    is_own: bool  # True if the suspect's own output would agree, and not only a later one


class Finding(NamedTuple):
    result: Result
    steps: Sequence[Step] = ()  # those that replay it
    wanted: Array | None = None  # what the last of them should give
    is_repaired: bool = False  # True if a change to the node would make it agree
    is_explained: bool = False  # True if that, or a constant that the source lacks, accounts for it


@dataclass
class Inquiry:
    """A search among the suspects of a departure.

    The fault lies between the departure and the first tensor that resembles one of the source's.
    That is usually one node. If there are more, the culprit is the one that a change repairs, or
    else the first with a constant that the source lacks, or else the first that does arithmetic.
    """

    matcher: Matcher
    runner: Runner
    first: Made
    steps: dict[Made, Step]  # of the suspects, in order

    def __post_init__(self) -> None:
        self._taken = self.matcher.taken()
        self._unclaimed = self._made_by_the_source()

    def finding(self) -> Finding:
        order = list(self.steps)
        before, following = order[: order.index(self.first)], order[order.index(self.first) :]
        nearest = self._resemblances(following)
        last = next(iter(nearest), following[:_MOST_WITHOUT_A_COUNTERPART][-1])
        region = following[: following.index(last) + 1]
        # The fault may lie further on, or show only there. But products take long to run again.
        cheap = [*takewhile(lambda made: not made.is_product, following[len(region) :])]
        tried = *region, *before[::-1], *cheap
        repairs = (r for made in tried for r in self._repairs(made, before + region + cheap))
        target: Tensor | None
        if repair := next(chain(repairs, self._omissions(region)), None):
            culprit, target, region = repair.made, repair.tensor, [repair.made]
        else:
            region = [*filter(self._is_needless, before), *region]
            computing = (made for made in region if made.type not in drift.EXACT | drift.MOVES)
            culprit = next(chain(filter(self._has_foreign_constant, region), computing, region))
            target = nearest[last].tensor if nearest else None
        # A repair may show in a later tensor, which then says nothing about the culprit's values.
        is_own = repair.is_own if repair else culprit is last
        wanted = self._arranged(culprit, target) if is_own else None
        result = self._failure(culprit, wanted)
        lines = [line for line in result.diagnosis if line not in (*result.causes, result.symptom)]
        causes = self._causes(culprit, wanted, [repair.words] if repair else [])
        result.causes = causes or result.causes[:_MOST_CAUSES]
        result.diagnosis = [self._described(culprit, target, is_own), *lines, *result.causes]
        if repair and not is_own:
            region = order[order.index(culprit) :]
            region = region[: region.index(last) + 1] if last in region[1:] else region
        steps = _distinct([self.steps[made] for made in region])
        if steps[1:] and not repair:
            names = some([step.name for step in steps], len(steps))
            result.diagnosis.append(f"the source has no tensor that tells these apart: {names}")
        self._blame_a_constant(result, culprit)
        if wanted is None and target:
            wanted = self.matcher.source.read(target)
        is_explained = bool(repair) or self._has_foreign_constant(culprit)
        return Finding(result, steps, wanted, bool(repair), is_explained)

    def _value(self, made: Made) -> Value:
        return self.steps[made].outputs[made.name]

    def _made_by_the_source(self) -> list[Tensor]:
        """What the source makes of the departure's inputs, and the model has not made."""
        anchors = [parent.counterpart for parent in self.first.parents if parent.counterpart]
        same = {anchor.stored.offset for anchor in anchors}

        def is_open(tensor: Tensor) -> bool:
            return tensor.stored.offset in same or tensor.stored.offset not in self._taken

        aliases = reached(anchors, lambda t: (p for p in t.parents if p.stored.offset in same))
        tensors = list(
            islice(reached(aliases, lambda t: filter(is_open, t.children)), _MOST_IN_SOURCE)
        )
        # A tensor that leads to one that the model has made too belongs to another node.
        served = (t for t in tensors if not all(map(is_open, t.children)))
        others = set(reached(served, lambda t: (p for p in t.parents if p.maker == t.maker)))
        own = [tensor for tensor in tensors if tensor.stored.offset not in same]
        return [tensor for tensor in own if tensor not in others] or own

    def _resemblances(self, following: list[Made]) -> dict[Made, Nearest]:
        """Each tensor's nearest in the source, unless a later tensor is far nearer to that one."""
        found = {made: nearest for made in following if (nearest := self._nearest(made))}
        return {
            made: own
            for made, own in found.items()
            if not any(
                other.tensor.maker == own.tensor.maker
                and other.distance < own.distance / _FAR_NEARER
                for other in found.values()
            )
        }

    def _nearest(self, made: Made) -> Nearest | None:
        data, found = self._value(made).data, list[Nearest]()
        for tensor in self._unclaimed if isinstance(data, np.ndarray) else ():
            is_alike = dtypes.is_real(tensor.stored.dtype) == dtypes.is_real(data.dtype)
            if is_alike and math.prod(tensor.shape) == data.size and len(found) < _MOST_ALIKE:
                # Among tensors that are all far off, the earlier one is the likelier.
                distance = distance_of(data, self.matcher.source.read(tensor)) * 1.1 ** len(found)
                found.append(Nearest(distance, tensor))
        return min(found, key=lambda each: each.distance, default=None)

    def _is_needless(self, made: Made) -> bool:
        """True for a function that changes nothing, where the source has no such idle step."""
        if made.type in drift.MOVES or not made.is_idle or len(self.steps[made].inputs) > 1:
            return False
        assert made.counterpart
        return all(
            child.stored is not made.counterpart.stored for child in made.counterpart.children
        )

    def _has_foreign_constant(self, made: Made) -> bool:
        given = (value.data for value in self.steps[made].inputs.values() if not value.is_live)
        # A converter gives ones and zeros to a normalisation that it then scales and shifts itself.
        constants = (x for x in given if np.size(x) == 1 or not np.isin(x, (0, 1)).all())
        # A converter folds other operators into the weights of products.
        return not made.is_product and any(map(self.matcher.source.lacks, constants))

    def _blame_a_constant(self, result: Result, culprit: Made) -> None:
        """Pass a failure on to the node that has computed a wrong constant for it, if one has."""
        makers = (name for value in self.steps[culprit].inputs.values() for name in value.makers)
        if wrong := next(filter(None, map(self.matcher.wrong_constants.get, makers)), None):
            result.diagnosis[0] = f"in {result.op} {result.case}, {result.diagnosis[0]}"
            result.diagnosis.insert(0, "it computes a constant that differs from the source's")
            result.op, result.case = wrong

    def _repairs(self, made: Made, suspects: list[Made]) -> Iterator[Repair]:
        """The changes with which a suspect would lead to agreement, the closest first."""
        step = self.steps[made]
        later = [self.steps[each] for each in suspects[suspects.index(made) + 1 :]]
        # A node that has made a new tensor of the source has its inputs the right way round.
        swapped = () if made.is_new else changes.of_order(step)
        model = self.runner.model
        own = changes.of_attributes(model, step), changes.with_other_epsilons(model, step), swapped
        every = chain(*own, changes.of_numbers(step), changes.of_type(model, step))
        agreeing = [
            (at, words) for new, words in every if (at := self._agreement([new, *later], {}))
        ]
        for (name, nearest), words in sorted(agreeing, key=lambda pair: pair[0][1].distance):
            yield Repair(made, words, nearest.tensor, is_own=name == made.name)

    def _omissions(self, region: list[Made]) -> Iterator[Repair]:
        """The steps of the source that the model leaves out just before the departure."""
        steps = [self.steps[made] for made in region]
        for name, value in steps[0].inputs.items():
            for parent in (p for p in self.matcher.parents(value) if p.counterpart):
                alike = (t for t in self._unclaimed if math.prod(t.shape) == np.size(value.data))
                for tensor in islice(alike, _MOST_WITHOUT_A_COUNTERPART):
                    array = self.matcher.source.read(tensor).reshape(value.data.shape)
                    given = self.matcher.drift.given(dtypes.cast(array, value.data.dtype))
                    found = self._agreement(steps, {name: given})
                    if found and found[1].tensor.stored is not tensor.stored:
                        yield self._omission(parent, tensor, found[1].tensor)

    def _omission(self, parent: Made, tensor: Tensor, agreeing: Tensor) -> Repair:
        """Blame the node that should have done a missing step, or else the one that follows it."""
        while parent.type in drift.RESHAPES - {"Identity"} and parent.parents[0].counterpart:
            parent = parent.parents[0]
        assert parent.counterpart
        if parent in self.steps and (parent.is_idle or parent.counterpart.is_unfinished):
            return Repair(parent, "it leaves out a step that the source takes", tensor, True)
        words = f"the model lacks {tensor.maker}, which the source applies to this node's input"
        return Repair(self.first, words, agreeing, is_own=False)

    def _agreement(self, steps: list[Step], new: dict[str, Value]) -> tuple[str, Nearest] | None:
        """Run steps again. If a lost tensor then agrees, return the first to find a new match.

        To stop halfway through an operator of the source is no agreement, unless another follows.
        """
        lost = {made.name for made in self.steps if not made.counterpart or made is self.first}
        found = []
        for old in _distinct(steps):
            inputs = {name: new.get(name, value) for name, value in old.inputs.items()}
            step = self.runner.step(old.node, old.name, inputs)
            if not step.outputs:
                return None
            self.matcher.drift.follow(step)
            new |= step.outputs
            for name, value in step.outputs.items():
                match = self._new_match(step, value, old.outputs.get(name))
                if match:
                    found.append((name, match))
                    if name in lost and (found[1:] or not match.tensor.is_unfinished):
                        return found[0]
        return None

    def _new_match(self, step: Step, value: Value, was: Value | None) -> Nearest | None:
        """A tensor that the model has not made, which a value now fits far better than before."""
        given = (each.data for each in step.inputs.values())
        if not isinstance(value.data, np.ndarray) or any(_is_same(value.data, x) for x in given):
            return None  # a node that does nothing agrees with whatever lies near its input
        if is_informative(value.data):
            match = self.matcher.counterpart(step, value)
        else:
            # A few labels agree with some tensor by chance, but hardly with the very next one.
            nearby = self._unclaimed[:1] if step.name == self.first.step else []
            match = self.matcher.find(step.node.op_type, step.name, value, nearby)
        if not match or match.tensor.stored.offset in self._taken:
            return None
        if was and value.shadows and getattr(was.data, "shape", None) == value.data.shape:
            before, now = (distance_of(each.data, match.array) for each in (was, value))
            if 0 < before <= now * _FAR_NEARER:
                return None  # it agrees only because the bounds are wide
        return measured(value.data, match.tensor, match.array)

    def _arranged(self, made: Made, tensor: Tensor | None) -> Array | None:
        """A tensor of the source in the shape of one of the model's, if it could be that one."""
        data = self._value(made).data
        if not tensor or not isinstance(data, np.ndarray) or math.prod(tensor.shape) != data.size:
            return None
        if dtypes.is_real(tensor.stored.dtype) != dtypes.is_real(data.dtype):
            return None
        forms = arrangements(self.matcher.source.read(tensor), data.shape)
        if made.type in drift.MOVES or tensor.shape == data.shape:
            return next(forms)
        return min(forms, key=lambda form: distance_of(data, form))

    def _described(self, made: Made, counterpart: Tensor | None, is_own: bool) -> str:
        ends = [counterpart] if counterpart else self._unclaimed[:1]
        if not ends:
            return "its inputs agree with the source, which makes nothing like its output of them"
        path = reached(ends, lambda tensor: (p for p in tensor.parents if p in self._unclaimed))
        maker, *earlier = dict.fromkeys(tensor.maker for tensor in path)
        said = f"its inputs agree with the source, and its output differs from that of {maker}"
        said += f", after {some(earlier[::-1], 3)}" * bool(earlier)
        shape = getattr(self._value(made).data, "shape", ends[0].shape)
        is_other = is_own and math.prod(shape) != math.prod(ends[0].shape)
        return said + f": it has shape {shape}, and the source's has {ends[0].shape}" * is_other

    def _failure(self, made: Made, wanted: Array | None) -> Result:
        value = self._value(made)
        if wanted is not None:
            sides = value.data, drift.expected(value), wanted
            result = self.matcher.compared(made.type, made.step, *sides, diagnose=True)
            if result.failed:
                return result
        said = "no tensor of the source agrees with it"
        dtype = str(getattr(value.data, "dtype", "sequence"))
        return replace(self.matcher.judge.failure(made.type, made.step, said, dtype), causes=[])

    def _causes(self, made: Made, wanted: Array | None, repairs: list[str]) -> list[str]:
        """The repairs, and the diagnosis of the source's tensor as this node's output."""
        step, found = self.steps[made], []
        if wanted is not None and (not repairs or is_known(step.node)):
            with suppress(Skip):
                own = dtypes.cast(wanted, self._value(made).data.dtype)
                arrays: Any = step.arrays | {made.name: own}
                case = node_case(self.runner.model, step.node, arrays)
                found = self.matcher.judge.verdict(made.type, made.step, case).causes
        causes = [f"the source {cause.replace('known fault:', 'behaves as if')}" for cause in found]
        # A known operator's diagnosis writes a flag as True or False, where ONNX has 1 or 0.
        plain = {c: c.replace("=True", "=1").replace("=False", "=0") for c in causes}
        new = (c for c in causes if not any(line.startswith(plain[c]) for line in repairs))
        return [*islice(new, _MOST_CAUSES), *repairs]


def _is_same(array: Array, other: Any) -> bool:
    return isinstance(other, np.ndarray) and np.array_equal(array, other)


def _distinct(steps: list[Step]) -> list[Step]:
    """The first step of each name. A node with several outputs is listed for each of them."""
    names = [step.name for step in steps]
    return [step for at, step in enumerate(steps) if step.name not in names[:at]]
