"""Bounding an output's errors together. Rounding errors average out, and faults do not."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Scatter

# The root mean square of very many errors may be this many times their expected size.
_LIMIT = 2.0
# The errors of a line may be all alike, as those of a row with one normaliser are. So even a long
# line gets this share of what a single element may have.
_ALIKE = 1 / 3
_FEWEST_TRUNCATED = 24
_SAMPLE = 4096


class Excess(NamedTuple):
    """A group of errors that is too large, although each may be within its own bound."""

    ratio: float  # to what is allowed
    wrong: Array  # the elements that are most to blame
    words: str


def excess(got: Array, value: Array, bound: Array, scatter: Scatter) -> Excess | None:
    """The first way in which the errors are too large together, if there is one.

    Only the part of an error counts that float32 arithmetic and one last rounding do not explain.
    """
    with np.errstate(all="ignore"):
        slack = np.nan_to_num(bound - scatter.reach * scatter.size, posinf=0)
        error = np.nan_to_num(got.astype(np.float64) - value, posinf=0, neginf=0)
        beyond = np.abs(error) > slack
        if not beyond.any():
            return None
        value = np.nan_to_num(value, posinf=0, neginf=0)
        scores = np.where(beyond & (scatter.size > 0), (np.abs(error) - slack) / scatter.size, 0)
        # Equal values may well have equal errors, which do not average out.
        distinct = len(
            np.unique(np.r_[value.flat[:_SAMPLE], value.flat[:: value.size // _SAMPLE + 1]])
        )
        half_step = dtypes.final_rounding(np.abs(value), got.dtype)
        found = (
            *_gain(half_step, error, value, slack, scatter, distinct),
            *_root_mean_squares(scores, scatter, distinct),
            *_truncation(half_step, error, value, slack, got.dtype),
        )
    return next((Excess(r, wrong & beyond, words) for r, wrong, words in found if r > 1), None)


def _gain(
    half_step: Array | float,
    error: Array,
    value: Array,
    slack: Array,
    scatter: Scatter,
    distinct: int,
) -> Iterator[Excess]:
    """The factor by which the whole output is too large, as least squares fit it."""
    weights = value / np.abs(value).max()
    energy = np.vdot(weights, value)
    unaveraged = min(3 / distinct**0.5, 1)
    room = np.maximum(slack - half_step, 0) + (half_step + _LIMIT * scatter.size) * unaveraged
    gain = np.vdot(weights, error) / energy
    allowed = scatter.gain + np.vdot(np.abs(weights), room) / energy
    words = (
        f"the output as a whole is {abs(gain):.2%} too {'large' if gain > 0 else 'small'}, "
        f"where rounding explains {allowed:.2%}"
    )
    yield Excess(float(abs(gain) / allowed), error * value * gain > 0, words)


def _root_mean_squares(scores: Array, scatter: Scatter, distinct: int) -> Iterator[Excess]:
    """The errors of the whole output, and of its worst line along each axis."""
    squares, large = np.square(scores), scores > _LIMIT / 2

    def limit(least: float, most: float, count: float) -> float:
        return least + max(most - least, 0) / min(count, distinct) ** 0.5

    alike = max(_LIMIT, _ALIKE * scatter.reach)
    limits = [limit(alike, scatter.reach, length) for length in scores.shape]
    if limits:
        size = float(np.sqrt(squares.mean()))
        allowed = limit(_LIMIT, min(limits), scores.size / max(scores.shape))
        yield Excess(size / allowed, large, _too_large("the errors", size, allowed))
    for axis, allowed in enumerate(limits):
        sizes = np.sqrt(squares.mean(axis, keepdims=True))
        worst = np.unravel_index(sizes.argmax(), sizes.shape)
        line = ", ".join(":" if at == axis else str(index) for at, index in enumerate(worst))
        words = _too_large(f"the errors in [{line}]", sizes.max(), allowed)
        yield Excess(float(sizes.max() / allowed), large & (sizes > allowed), words)


def _too_large(subject: str, size: float, allowed: float) -> str:
    return (
        f"{subject} are {size:.2g} times as large as rounding makes them, and may be {allowed:.2g}"
    )


def _truncation(
    half_step: Array | float, error: Array, value: Array, slack: Array, dtype: np.dtype
) -> Iterator[Excess]:
    """A last rounding that always goes toward zero. It is too small for the other tests to see."""
    shortfall = -error * np.sign(value)
    if (np.abs(shortfall - half_step) <= slack).all():
        count = np.count_nonzero(shortfall > slack)
        words = f"every value is rounded toward zero, and not to the nearest {dtype}"
        yield Excess(min(count / _FEWEST_TRUNCATED, 2), shortfall > 0, words)
