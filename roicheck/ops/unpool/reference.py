"""The reference of unpool: a scatter and a gather on flat offsets."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected, Options
from roicheck.core.model import Case


@dataclass(frozen=True)
class Rules:
    # From (planes, elements) of indices and the size of an output plane, to flat offsets.
    offsets: Callable[[Array, int], Array] = lambda indices, size: (
        np.arange(len(indices))[:, None] * size + indices
    )
    scatter: Callable[[Array, Array, Array], None] = np.put  # the last write wins
    gather: Callable[[Array, Array], Array] = np.take


def _offsets(case: Case, rules: Rules) -> Array:
    indices, size = case.inputs["indices"], math.prod(case.attrs["output_size"])
    by_plane = indices.reshape(math.prod(indices.shape[:2]), math.prod(indices.shape[2:]))
    return rules.offsets(by_plane, size).ravel()


def forward(case: Case, rules: Rules, full: bool) -> Expected:
    x, offsets = case.inputs["x"].ravel(), _offsets(case, rules)
    out = np.zeros(case.op.outputs(case)["out"].shape, x.dtype)
    rules.scatter(out.reshape(-1), offsets, x)
    if not full:
        return Expected(out)
    ordered = np.sort(offsets, kind="stable")
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    shared = np.isin(offsets, repeated)
    freedom = Options(offsets[shared], x[shared]) if shared.any() else None
    return Expected(out, freedom=freedom, signed_zeros=True)


def gradient(case: Case, rules: Rules) -> Expected:
    gathered = rules.gather(case.inputs["grad_out"].ravel(), _offsets(case, rules))
    return Expected(gathered.reshape(case.inputs["x"].shape))
