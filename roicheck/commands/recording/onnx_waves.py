"""Running small nodes that do not depend on each other as one model, where compiling is slow.

Each node keeps inputs and outputs of its own, so the back end has nothing to fuse.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto

from roicheck.commands.recording.onnx_model import Model
from roicheck.core.dtypes import Arrays
from roicheck.runtime.frameworks.models import BackEnd, Compiled

_SMALL = 2**15  # elements
_WIDEST = 48  # nodes in a wave
_REACH = 512  # how far a node may move up, which limits the tensors that are alive too early


class Part(NamedTuple):
    """A node with its inputs."""

    node: NodeProto
    feeds: dict[str, Any]
    constants: Arrays


class Ran(NamedTuple):
    compiled: Compiled  # runs the node again
    outputs: list[Any]


def is_small(data: Any) -> bool:
    if isinstance(data, TensorProto):
        return math.prod(data.dims) <= _SMALL
    return isinstance(data, np.ndarray) and data.size <= _SMALL


def waves(
    nodes: Sequence[NodeProto], needs: Sequence[Sequence[str]], may_join: Callable[[int], bool]
) -> Iterator[list[int]]:
    """Yield the numbers of the next node, and of later ones whose inputs are there as well."""
    waiting = list(range(len(nodes)))
    unmade = {name for node in nodes for name in node.output}
    while waiting:
        wave, near = waiting[:1], waiting[:_REACH]
        if may_join(wave[0]):
            wave += [at for at in near[1:] if unmade.isdisjoint(needs[at]) and may_join(at)]
        yield (wave := wave[:_WIDEST])
        waiting[:_REACH] = [at for at in near if at not in wave]
        unmade.difference_update(name for at in wave for name in nodes[at].output)


def alone(model: Model, back_end: BackEnd, part: Part) -> Ran:
    """Run a node as a model of its own. May raise Skip or Crash."""
    node, feeds, constants = part
    proto = model.of_nodes([node], feeds, constants, filter(None, node.output))
    compiled = back_end.compile(proto.SerializeToString())
    return Ran(compiled, compiled(feeds))


def together(model: Model, back_end: BackEnd, parts: Sequence[Part]) -> list[Ran]:
    """Run nodes side by side in one model. May raise Skip or Crash, for any one of them."""
    nodes, feeds, constants, made = [], {}, {}, list[list[str]]()
    for at, part in enumerate(parts):
        nodes.append(node := NodeProto())
        node.CopyFrom(part.node)
        for names in (node.input, node.output):
            names[:] = [name and f"{at}:{name}" for name in names]
        feeds |= _own(at, part.feeds)
        constants |= _own(at, part.constants)
        made.append(list(filter(None, node.output)))
    outputs = [name for names in made for name in names]
    compiled = back_end.compile(
        model.of_nodes(nodes, feeds, constants, outputs).SerializeToString()
    )

    def run(given: Mapping[str, Any]) -> list[list[Any]]:
        found = dict(zip(outputs, compiled(feeds | dict(given)), strict=True))
        return [[found[name] for name in names] for names in made]

    def again(at: int, given: Mapping[str, Any]) -> list[Any]:
        return run(_own(at, given))[at]

    return [Ran(partial(again, at), arrays) for at, arrays in enumerate(run({}))]


def _own(at: int, arrays: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{at}:{name}": data for name, data in arrays.items()}
