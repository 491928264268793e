"""Running many nodes with one compilation, for a back end that compiles slowly.

The nodes lie side by side in one model, each with inputs and outputs of its own, so the back end
has nothing to fuse. Most nodes have only one right answer, so the stand-in can foretell what they
will give to the next. An answer of the back end is used only if the node's real inputs turn out to
be the foretold ones, to the bit.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from onnx import NodeProto

from roicheck.commands.recording.onnx_model import Model, reads, subgraphs
from roicheck.commands.recording.onnx_steps import Part, Ran, Value, held, stand_in
from roicheck.core.implementation import Crash
from roicheck.errors import Skip
from roicheck.references.compare import identical
from roicheck.runtime.frameworks.models import BackEnd

_MOST_NODES, _MOST_BYTES = 96, 2**26
_MOST_RERUN = 2**22  # bytes before a batch's last node, since running it again runs them all
# The operators whose floating results are the same on any sound back end.
_FORESEEABLE = {
    *("Abs", "Add", "Cast", "Ceil", "Clip", "Concat", "Equal", "Expand", "Flatten", "Floor"),
    *("Gather", "GatherElements", "GatherND", "Greater", "GreaterOrEqual", "Identity", "Less"),
    *("LessOrEqual", "Max", "MaxPool", "Min", "Mul", "Neg", "NonZero", "Pad", "ReduceMax"),
    *("ReduceMin", "Relu", "Reshape", "ScatterElements", "ScatterND", "Shape", "Size", "Slice"),
    *("Split", "Squeeze", "Sub", "Tile", "Transpose", "Unsqueeze", "Where"),
}
_Planned = tuple[int, Part, Ran | None]  # a node's number and inputs, and the stand-in's answer


@dataclass
class Batches:
    """The batches of one run of a graph."""

    model: Model
    back_end: BackEnd
    nodes: Sequence[NodeProto]
    value_of: Callable[[str], Value | None]  # among the tensors that are there now
    _ready: dict[int, tuple[Part, Ran | None]] = field(default_factory=dict)

    def ran(self, at: int, part: Part) -> Ran | None:
        """The answer of the node with this number, or None if it has to run alone."""
        foretold, ran = self._ready.pop(at, (None, None))
        if foretold and (not ran or _same_inputs(foretold, part)):
            return ran
        plan = list(self._plan(at))
        self._ready = {number: (each, None) for number, each, _ in plan}
        # After a refusal or a crash, each node runs alone, which shows whose it was.
        with suppress(Skip, Crash):
            answers = self._together([each for _, each, _ in plan]) if plan[1:] else []
            for (number, each, guess), ran in zip(plan, answers, strict=False):
                # To run one node again, the stand-in need not run the whole batch.
                is_same = guess and all(map(_same, guess.arrays, ran.arrays))
                self._ready[number] = each, guess if is_same else ran
        return self._ready.pop(at, (None, None))[1]

    def _plan(self, start: int) -> Iterator[_Planned]:
        """The nodes from `start` on, up to the first whose outputs cannot be foretold."""
        foretold, size, count = dict[str, Value](), 0, 0
        for at in range(start, len(self.nodes)):
            if value := held(self.model, node := self.nodes[at]):
                foretold[node.output[0]] = value
                continue
            inputs: Any = {n: foretold.get(n) or self.value_of(n) for n in reads(node)}
            arrays: Any = [value and value.data for value in inputs.values()]
            if subgraphs(node) or not all(isinstance(array, np.ndarray) for array in arrays):
                return
            part, guess, count = Part.of(node, inputs), None, count + 1
            is_foreseeable = node.op_type in _FORESEEABLE or not part.feeds
            if count > _MOST_NODES or size > (_MOST_BYTES if is_foreseeable else _MOST_RERUN):
                return
            size += sum(array.nbytes for array in arrays)
            if is_foreseeable and size <= _MOST_BYTES:
                with suppress(Skip):
                    guess = part.run(self.model, stand_in())
            yield at, part, guess
            if not guess:
                return
            foretold |= guess.outputs(node, "", inputs)
            size += sum(getattr(array, "nbytes", 0) for array in guess.arrays)

    def _together(self, parts: Sequence[Part]) -> list[Ran]:
        nodes, made = [], list[list[str]]()
        feeds, constants = dict[str, Any](), dict[str, Any]()
        for at, part in enumerate(parts):
            nodes.append(node := NodeProto())
            node.CopyFrom(part.node)
            for names in (node.input, node.output):
                names[:] = [name and f"{at}:{name}" for name in names]
            feeds |= _own(at, part.feeds)
            constants |= _own(at, part.constants)
            made.append(list(filter(None, node.output)))
        outputs = [name for names in made for name in names]
        proto = self.model.of_nodes(nodes, feeds, constants, outputs)
        compiled = self.back_end.compile(proto.SerializeToString())

        def run(given: dict[str, Any]) -> list[list[Any]]:
            found = dict(zip(outputs, compiled(feeds | given), strict=True))
            return [[found[name] for name in names] for names in made]

        def again(at: int, given: Mapping[str, Any]) -> list[Any]:
            return run(_own(at, given))[at]

        return [Ran(partial(again, at), arrays) for at, arrays in enumerate(run({}))]


def _own(at: int, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{at}:{name}": data for name, data in arrays.items()}


def _same_inputs(a: Part, b: Part) -> bool:
    ours, theirs = a.feeds | a.constants, b.feeds | b.constants
    return a.feeds.keys() == b.feeds.keys() and all(_same(ours[n], theirs[n]) for n in ours)


def _same(a: Any, b: Any) -> bool:
    return a is b or (isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and identical(a, b))
