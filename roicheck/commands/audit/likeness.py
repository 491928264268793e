"""Quick measures of how alike two tensors are, on a sample of their values."""

import numpy as np

from roicheck.commands.audit.source import Nearest, Tensor, distance_of
from roicheck.core import dtypes
from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected
from roicheck.references.compare import errors

SAMPLE = 2**10
_DISTINCT = 8  # integers, with fewer of which a tensor may agree by chance
_MASKED = -9e3  # a converter may put anything below this for −inf


def is_informative(data: object) -> bool:
    """False for masks, counts, zeros and the like, which agree with some tensor by chance."""
    if not isinstance(data, np.ndarray) or data.dtype.name not in dtypes.ALL:
        return False
    values = data.ravel()[:: 1 + 2 * (data.size // 2**15)].astype(float)
    values = values[np.abs(values) < 2**24]
    return bool((values * 16 % 1).any()) or len(np.unique(values)) >= _DISTINCT


def sample(data: Array) -> tuple[Array, ...]:
    places = np.linspace(0, data.size - 1, min(data.size, SAMPLE), dtype=int)
    return np.unravel_index(places, data.shape or (1,))


def measured(data: Array, tensor: Tensor, array: Array) -> Nearest:
    at = sample(data)
    return Nearest(distance_of(np.atleast_1d(data)[at], np.atleast_1d(array)[at]), tensor)


def with_our_mask(theirs: Array, ours: Array) -> Array:
    """A tensor of the source, with the model's number where both have masked a score."""
    if not dtypes.is_real(theirs.dtype) or not np.isneginf(theirs).any():
        return theirs
    return np.where(np.isneginf(theirs) & (ours < _MASKED), ours, theirs)


def share_of(array: Array, expected: Expected, at: tuple[Array, ...]) -> float:
    """The root mean square of a sample's errors, each as a share of its bound."""
    theirs, ours = (np.atleast_1d(each)[at] for each in (array, expected.value))
    bound = None if expected.bound is None else np.atleast_1d(expected.bound)[at]
    ratios = errors(theirs, ours, bound)[1]
    return float(np.sqrt(np.square(np.minimum(ratios, 1e9)).sum() / max(len(ratios), 1)))
