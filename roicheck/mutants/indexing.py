"""Ways to index any tensor wrongly."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, permutations

import numpy as np

from roicheck.core.dtypes import Array, Shape
from roicheck.mutants.alterations import Move

_MOST_COLUMNS = 6


def moves(axes: tuple[str, ...], shape: Shape) -> Iterator[tuple[str, Move]]:
    """Yield wrong indexings, each with the words that follow "x is indexed". Words may repeat."""
    for a, b in combinations(range(len(axes)), 2):
        for swap in (_read_swapped, _written_swapped):
            yield f"with {axes[a]} and {axes[b]} swapped", partial(swap, a, b)
    for at, axis in enumerate(axes):
        if axis == "position" and shape[at] <= _MOST_COLUMNS:
            for order in _orders(shape[at]):
                words = f"with its coordinates in the order {', '.join(map(str, order))}"
                yield words, partial(np.take, indices=order, axis=at)
            continue
        yield f"in reverse order along {axis}", partial(np.flip, axis=at)
        yield f"with the first {axis} in place of every other", partial(_repeated, at, 0)
        yield f"with the last {axis} in place of every other", partial(_repeated, at, -1)
        for step, words in ((1, "next"), (-1, "previous")):
            for end in ("zero", "clip", "wrap", "flat"):
                yield f"off by one, with the {words} {axis}", partial(_shifted, at, step, end)


def strides(axes: tuple[str, ...]) -> Iterator[tuple[str, Move]]:
    """Yield the indexings that compute a stride from a wrong size, each with its words."""
    for at in range(1, len(axes)):
        words = f"with the size of {axes[at]} missing from the stride of {axes[at - 1]}"
        yield words, partial(_strided, at, None)
    for at, other in permutations(range(len(axes)), 2):
        if at:
            words = f"with the size of {axes[other]} in place of that of {axes[at]}"
            yield words, partial(_strided, at, other)


def _orders(size: int) -> list[tuple[int, ...]]:
    """Swaps of two coordinates or of two pairs, and rotations."""
    same = tuple(range(size))
    swaps = [tuple({a: b, b: a}.get(i, i) for i in same) for a, b in combinations(same, 2)]
    pairs = [(*first, *same[4:]) for first in ((1, 0, 3, 2), (2, 3, 0, 1)) if size >= 4]
    return list(dict.fromkeys([*swaps, *pairs, (*same[1:], 0), (*same[-1:], *same[:-1])]))


def _read_swapped(a: int, b: int, offsets: Array) -> Array:
    return offsets.reshape(offsets.swapaxes(a, b).shape).swapaxes(a, b)


def _written_swapped(a: int, b: int, offsets: Array) -> Array:
    return offsets.swapaxes(a, b).reshape(offsets.shape)


def _repeated(axis: int, which: int, offsets: Array) -> Array:
    return np.broadcast_to(offsets.take([which], axis), offsets.shape) if offsets.size else offsets


def _shifted(axis: int, step: int, end: str, offsets: Array) -> Array:
    """Shift an axis by `step`. Past its `end` lies zero, its edge, its other end, or memory."""
    if end == "flat" or not offsets.size:
        return offsets + step * offsets.strides[axis] // offsets.itemsize
    wanted = np.arange(offsets.shape[axis]) + step
    moved = offsets.take(wanted, axis, mode="wrap" if end == "wrap" else "clip")
    if end == "zero":
        np.moveaxis(moved, axis, 0)[-1 if step > 0 else 0] = -1
    return moved


def _strided(axis: int, other: int | None, offsets: Array) -> Array:
    sizes = list(offsets.shape)
    sizes[axis] = 1 if other is None else sizes[other]
    moved = np.zeros((), int)
    indices: tuple[Array, ...] = np.indices(offsets.shape, sparse=True)
    for size, index in zip(sizes, indices, strict=True):
        moved = moved * size + index
    return moved
