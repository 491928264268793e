"""Values whose place matters, for long axes: a kernel must carry them from block to block."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from roicheck.core.dtypes import Array, Arrays, Shape
from roicheck.core.strategies import signed

# The exponential of this much overflows float32.
_EXTREME = 100


def ordinary(rng: Generator, shape: Shape) -> Array:
    return signed(rng, math.prod(shape)).reshape(shape)


def rising(rng: Generator, shape: Shape) -> Array:
    """A noisy ramp along every axis, so that each block has a new maximum."""
    values = ordinary(rng, shape)
    # The ends differ from one input to the next, so that their difference rises or falls too.
    low, high = _EXTREME * (1 + rng.random(2) / 2)
    for ramp in np.ix_(*(np.linspace(-low, high, size) * (size > 1) for size in shape)):
        values += ramp
    return values


def spiked(rng: Generator, shape: Shape) -> Array:
    """A peak beside a trough in each line along the longest axis: last, first or in between."""
    values = ordinary(rng, shape)
    if values.size > 1:
        lines = along_longest(values)
        places = np.array([lines.shape[-1] - 1, 0, lines.shape[-1] * 2 // 3])
        spikes = np.resize(places, (*lines.shape[:-1], 1))
        # The two are unequal, so that they do not cancel in a sum.
        for at, size in ((spikes - 1, -_EXTREME / 2), (spikes, _EXTREME)):
            np.put_along_axis(lines, at, size + rng.random(spikes.shape), -1)
    return values


def mirrored(rng: Generator, shape: Shape) -> Array:
    """Each value comes again as far from the other end of every axis, so that maxima are tied."""
    halves = (np.minimum(np.arange(size), np.arange(size)[::-1]) for size in shape)
    return np.asarray(ordinary(rng, shape)[np.ix_(*halves)])


def halves(rng: Generator, shape: Shape) -> Array:
    """Multiples of a half whose largest is 127, which int8 quantisation meets as exact ties."""
    return np.where(rng.random(shape) < 0.3, 127, rng.integers(-254, 255, shape) / 2)


def powers_of_two(rng: Generator, shape: Shape) -> Array:
    """Scales that keep a tie exact."""
    return np.asarray(rng.choice([0.5, 1.0], shape))


def positive(rng: Generator, shape: Shape) -> Array:
    """Values that creep from 1 to 1.2: sums never cancel, and their leading bits tell little."""
    return within((1, 1.2), rising(rng, shape))


def zeroed(rng: Generator, shape: Shape) -> Array:
    """Some zeros, and whole lines of them along the first and the last axis, as padding leaves."""
    values = np.where(rng.random(shape) < 0.2, 0, ordinary(rng, shape))
    if values.ndim > 1 and values.size:
        values[0] = values[..., -1] = 0
    return values


def masked(rng: Generator, shape: Shape) -> Array:
    """−inf over more than half of the longest axis, as left padding puts before a softmax."""
    values = ordinary(rng, shape)
    if values.size > 1:
        lines = along_longest(values)
        lines[..., : (lines.shape[-1] + 1) // 2] = -np.inf
    return values


PATTERNS: dict[str, Callable[[Generator, Shape], Array]] = {
    pattern.__name__: pattern
    for pattern in (rising, spiked, mirrored, halves, positive, zeroed, masked)
}


def along_longest(array: Array) -> Array:
    """A view whose last axis is the longest one, or the last of those that are equally long."""
    return np.moveaxis(array, array.ndim - 1 - int(np.argmax(array.shape[::-1])), -1)


def in_range(pattern: str, rng: Generator, shape: Shape, limits: Sequence[float]) -> Array:
    """A pattern for an input with a range. "positive" and "zeroed" go to its ends."""
    low, high = limits
    if pattern == "positive":
        return np.asarray(high - (high - low) * (1 + rng.random(shape)) / 2048)
    values = within(
        limits, (powers_of_two if pattern == "halves" else PATTERNS[pattern])(rng, shape)
    )
    if pattern == "zeroed":
        return np.where(rng.random(shape) < 0.5, rng.choice([low, high], shape), values)
    return values


def within(limits: Sequence[float], values: Array) -> Array:
    """The values, scaled and shifted to lie inside a range unless they do already."""
    (low, high), values = limits, np.nan_to_num(values, neginf=-_EXTREME)
    if ((low < values) & (values < high)).all():
        return values
    least, most = values.min(initial=-1), values.max(initial=1)
    return np.asarray(low + (0.01 + 0.98 * (values - least) / (most - least)) * (high - low))


def acts_as_a_mask(masked: Array, before: Arrays, after: Arrays) -> bool:
    """True if −inf in an input leaves the outputs finite, and changes more than its own places.

    An elementwise function may well have a limit at −inf, but no kernel is given one to ignore.
    """
    if not all(np.isfinite(array).all() for array in after.values()):
        return False
    changes = (before[n] != after[n] for n in after if before[n].shape == after[n].shape)
    hidden = np.isinf(masked)
    return any((c & ~hidden if c.shape == hidden.shape else c).any() for c in changes)
