"""The reference of unpool: a scatter and a gather on flat offsets."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected, Freedom, Options
from roicheck.core.model import Case


@dataclass(frozen=True)
class Rules:
    # Maps indices as (planes, elements), and the size of an output plane, to flat offsets.
    offsets: Callable[[Array, int], Array] = lambda indices, size: (
        np.arange(len(indices))[:, None] * size + indices
    )
    scatter: Callable[[Array, Array, Array], None] = np.put  # the last write wins
    gather: Callable[[Array, Array], Array] = np.take
    one_winner: bool = False  # True if only the duplicate that was stored receives a gradient


def _offsets(case: Case, rules: Rules) -> Array:
    indices, size = case.inputs["indices"], math.prod(case.attrs["output_size"])
    by_plane = indices.reshape(math.prod(indices.shape[:2]), math.prod(indices.shape[2:]))
    return rules.offsets(by_plane, size).ravel()


def forward(case: Case, rules: Rules, full: bool) -> Expected:
    x, offsets = case.inputs["x"].ravel(), _offsets(case, rules)
    out = np.zeros(case.signature.outputs(case)["out"].shape, x.dtype)
    rules.scatter(out.reshape(-1), offsets, x)
    if not full:
        return Expected(out)
    ordered = np.sort(offsets, kind="stable")
    repeated = ordered[1:][ordered[1:] == ordered[:-1]]
    shared = np.isin(offsets, repeated)
    freedom = Options(offsets[shared], x[shared]) if shared.any() else None
    return Expected(out, freedom=freedom, signed_zeros=True)


def gradient(case: Case, rules: Rules) -> Expected:
    shape, offsets = case.inputs["x"].shape, _offsets(case, rules)
    gathered = rules.gather(case.inputs["grad_out"].ravel(), offsets)
    if not rules.one_winner:
        return Expected(gathered.reshape(shape))
    _, group, sizes = np.unique(offsets, return_inverse=True, return_counts=True)
    shared = np.flatnonzero(sizes[group] > 1)
    winners = _OneWinner(shared, group[shared], gathered[shared])
    gathered[shared] = winners.given_to(np.zeros(len(shared), bool))
    return Expected(gathered.reshape(shape), freedom=winners if shared.size else None)


@dataclass(frozen=True)
class _OneWinner(Freedom):
    """Freedom for duplicate indices: any one takes the gradient, and the others get zero."""

    duplicates: Array
    group: Array
    gradient: Array

    @property
    def elements(self) -> Array:
        return self.duplicates

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        return self.given_to(got != 0)

    def given_to(self, claims: Array) -> Array:
        """Give each group's gradient to its last claimant, or else to its last member."""
        order = np.lexsort((claims, self.group))
        last = order[np.diff(self.group[order], append=-1) != 0]
        value = np.zeros_like(self.gradient)
        value[last] = self.gradient[last]
        return value
