"""Telling whether a model departs from its source because an If or a Loop took a wrong turn.

The model runs again with the other branch, or another number of trips. If it then makes a tensor
of the source that it did not make before, the nodes at the departure are innocent.
"""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from roicheck.commands.audit import drift
from roicheck.commands.audit.counterparts import Made, Matcher
from roicheck.commands.audit.departure import unmatched_before
from roicheck.commands.audit.outputs import paired
from roicheck.commands.audit.source import reached
from roicheck.commands.recording.onnx_graph import Runner
from roicheck.commands.recording.onnx_steps import Value
from roicheck.core.dtypes import Arrays

_MOST_TRIED = 3
_PATIENCE = 64  # steps after the If or the Loop, within which agreement must resume


class Turn(NamedTuple):
    """A decision of an If or a Loop that the source takes otherwise."""

    type: str
    name: str
    by: Value  # the condition or the trip count
    words: str

    def lost(self, matcher: Matcher) -> set[Made]:
        """The tensors that made the decision. A truth value may agree with one by chance."""
        vague = reached(
            matcher.parents(self.by),
            lambda made: (p for p in made.parents if not p.is_informative and p.step),
        )
        deciding = [made for made in vague if made.step]
        unknown = [made for made in deciding if not made.counterpart]
        computing = [made for made in deciding if made.type not in drift.RESHAPES]
        return unmatched_before(unknown or computing[:1])


def wrong_turn(
    matcher: Matcher, runner: Runner, inputs: Arrays, first: Made, suspects: list[Made]
) -> Turn | None:
    for name, count in islice(
        dict.fromkeys(_others(matcher, runner, first, suspects)), _MOST_TRIED
    ):
        if _agrees_more(matcher, Runner(runner.model, runner.back_end, {name: count}), inputs):
            kind, own, by = runner.decisions[name]
            words = f"the source takes the other branch of {name}"
            if kind == "Loop":
                trips = "more trips" if count > own else f"{count} trip{'s' * (count > 1)}"
                words = f"the source makes {trips} where {name} makes {own}"
            return Turn(kind, name, by[min(count, len(by) - 1)], words)
    return None


def _others(
    matcher: Matcher, runner: Runner, first: Made, suspects: list[Made]
) -> Iterator[tuple[str, int]]:
    """Other decisions for each If and Loop that holds the departure, or leads straight to it."""
    near = {
        each for made in suspects[: suspects.index(first) + 1] for each in (made, *made.parents)
    }
    trips = dict(first.within[::-1])
    leading = (name for name, made in matcher.returned.items() if near & made)
    for name in (*trips, *leading):
        if not (decision := runner.decisions.get(name)):
            continue
        if decision.type == "If":
            yield name, 1 - decision.taken
            continue
        if trips.get(name):
            yield name, trips[name]
        if near & matcher.returned[name]:
            yield name, decision.taken + 1


def _agrees_more(matcher: Matcher, other: Runner, inputs: Arrays) -> bool:
    again, left = Matcher(matcher.judge, matcher.source), _PATIENCE
    taken = matcher.taken()
    for step, _ in again.steps(other, inputs):
        made = (made for value in step.outputs.values() for made in again.parents(value))
        found = (m.counterpart for m in made if m.counterpart and m.is_informative)
        if any(tensor.stored.offset not in taken for tensor in found):
            return True
        if not (left := left - (other.overruled.keys() <= other.decisions.keys())):
            return False
    return not paired(again, other).unmade
