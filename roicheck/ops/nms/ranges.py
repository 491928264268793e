"""Finding the points that lie in other points' ranges, without comparing every pair."""

from collections.abc import Iterator

import numpy as np

from roicheck.core.dtypes import Array

_CHILDREN = 16  # children per node; a power of two
_NODES_AT_ONCE = 2048


class RangeSearch:
    """A search for the points that lie in each point's range, from `least` to `greatest`.

    The points and both limits have a row per axis.

    The points are the leaves of a k-d tree. Each level of it holds the lowest and the highest
    coordinates under each child of each node. A child that is missing has NaN, which meets nothing.
    """

    def __init__(self, points: Array, least: Array, greatest: Array) -> None:
        self._points, self._least, self._greatest = points.astype(np.float64), least, greatest
        self._order = _tree_order(self._points, np.arange(points.shape[1]))
        leaves = _by_node(self._points[:, self._order])
        self._levels = [(leaves, leaves)]
        while self._levels[0][0].shape[1] > 1:
            lowest, highest = self._levels[0]
            above = np.fmin.reduce(lowest, 2), np.fmax.reduce(highest, 2)
            self._levels.insert(0, (_by_node(above[0]), _by_node(above[1])))

    def within(self, chosen: Array) -> tuple[Array, Array]:
        """The pairs of a chosen point, and a later chosen one in its range."""
        points = self._points[:, None, chosen]
        first, second = np.nonzero(np.triu(self._meets(chosen, points, points), 1))
        return chosen[first], chosen[second]

    def among(self, chosen: Array, is_open: Array) -> Iterator[tuple[Array, Array]]:
        """Yield, in batches, the pairs of a chosen point and an open point in its range."""
        for owners, leaves in self._descend(chosen, np.zeros_like(chosen), 0):
            found = self._order[leaves]
            yield owners[is_open[found]], found[is_open[found]]

    def _descend(self, owners: Array, nodes: Array, depth: int) -> Iterator[tuple[Array, Array]]:
        """The leaves under each node that are in the range of that node's owner."""
        if depth == len(self._levels):
            yield owners, nodes
            return
        for start in range(0, len(nodes), _NODES_AT_ONCE):
            owner, node = (a[start : start + _NODES_AT_ONCE] for a in (owners, nodes))
            lowest, highest = (ends.take(node, 1) for ends in self._levels[depth])
            row, child = np.nonzero(self._meets(owner, lowest, highest))
            yield from self._descend(owner[row], node[row] * _CHILDREN + child, depth + 1)

    def _meets(self, chosen: Array, lowest: Array, highest: Array) -> Array:
        """Tell which ranges in each chosen point's row meet that point's own range."""
        least = self._least.take(chosen, 1)[..., None]
        greatest = self._greatest.take(chosen, 1)[..., None]
        return np.logical_and.reduce((lowest <= greatest) & (highest >= least))


def _tree_order(points: Array, members: Array) -> Array:
    """Split the members along the first axis if they differ there, and else along the widest."""
    if len(members) <= _CHILDREN:
        return members
    spread = np.ptp(points[:, members], axis=1)
    middle = 1 << (len(members) - 1).bit_length() - 1
    order = np.argpartition(points[0 if spread[0] else spread.argmax(), members], middle)
    halves = np.split(members[order], [middle])
    return np.concatenate([_tree_order(points, half) for half in halves])


def _by_node(children: Array) -> Array:
    filled = np.pad(children, [(0, 0), (0, -children.shape[1] % _CHILDREN)], constant_values=np.nan)
    return np.ascontiguousarray(filled).reshape(len(filled), -1, _CHILDREN)
