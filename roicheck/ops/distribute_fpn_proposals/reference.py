"""The reference of distribute_fpn_proposals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array, Arrays
from roicheck.core.expected import Answer, Expected, Freedom
from roicheck.core.model import Case

# Frameworks add from 0 to 1e-6 inside the logarithm, so a side within this relative distance below
# a boundary may take either level.
_DOUBT = 4e-6


def _side(width: Array, height: Array, offset: int) -> Array:
    return np.sqrt(np.where((width < 0) | (height < 0), 0, (width + offset) * (height + offset)))


@dataclass(frozen=True)
class Rules:
    side: Callable[[Array, Array, int], Array] = _side
    epsilon: float = 1e-6
    log: Callable[[Array], Array] = np.log2
    whole: Callable[[Array], Array] = np.floor
    order: Callable[[Array], Array] = lambda levels: np.argsort(levels, kind="stable")
    restore: Callable[[Array], Array] = np.argsort


@np.errstate(over="ignore")
def _ratios(case: Case, rules: Rules, real: np.dtype) -> Array:
    x1, y1, x2, y2 = case.inputs["rois"].astype(real).T
    return rules.side(x2 - x1, y2 - y1, int(case.attrs["pixel_offset"])) / case.attrs["refer_scale"]


def _levels(case: Case, rules: Rules, ratios: Array) -> Array:
    """Levels counted from min_level."""
    lowest, highest = case.attrs["min_level"], case.attrs["max_level"]
    with np.errstate(divide="ignore"):
        levels = rules.whole(rules.log(ratios) + case.attrs["refer_level"])
    return np.fmin(np.fmax(levels, lowest), highest).astype(np.int64) - lowest


def levels_of(case: Case, rules: Rules) -> Array:
    return _levels(case, rules, _ratios(case, rules, case.working) + rules.epsilon)


def _outputs(case: Case, rules: Rules, levels: Array) -> Arrays:
    order = rules.order(levels)
    counts = np.zeros(case.signature.outputs(case)["rois_num_per_level"].shape, np.int32)
    np.add.at(counts, (levels, case.inputs["batch_index"]), 1)
    return {
        "sorted_rois": case.inputs["rois"][order],
        "restore_index": rules.restore(order).astype(np.int32)[:, None],
        "rois_num_per_level": counts,
    }


def _legal_range(case: Case, rules: Rules) -> tuple[Array, Array]:
    ratios = _ratios(case, rules, np.dtype(np.float64))
    rois = case.inputs["rois"]
    # Coordinates that are small multiples of 1/16 give an exact side on a boundary, so such a box
    # has only one right level.
    exact = (rois * 16 == np.round(rois * 16)).all(1) & (np.abs(rois) < 2**19).all(1)
    rounding = np.where(exact, 0, 4 * float(np.finfo(case.working).eps))
    highest = np.maximum(ratios * (1 + _DOUBT), (ratios + rules.epsilon) * (1 + _DOUBT / 4))
    return _levels(case, rules, ratios * (1 - rounding)), _levels(case, rules, highest)


def distribute(case: Case, rules: Rules, full: bool) -> Answer:
    levels = levels_of(case, rules)
    outputs = _outputs(case, rules, levels)
    lowest, highest = _legal_range(case, rules) if full else (levels, levels)
    if (lowest == highest).all():
        return {name: Expected(value) for name, value in outputs.items()}
    return {
        name: Expected(value, freedom=_Boundary(case, rules, name, lowest, highest))
        for name, value in outputs.items()
    }


@dataclass(frozen=True)
class _Boundary(Freedom):
    """Freedom for boxes next to a boundary. One choice moves many elements of every output."""

    case: Case
    rules: Rules
    output: str
    lowest: Array
    highest: Array

    @property
    def elements(self) -> Array:
        return np.arange(np.prod(self.case.signature.outputs(self.case)[self.output].shape))

    @property
    def count(self) -> int:
        return int((self.lowest != self.highest).sum())

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        """The outputs for the levels that the kernel chose, as far as those are legal."""
        if not outputs.keys() >= {"restore_index", "rois_num_per_level"}:
            return value
        ends = outputs["rois_num_per_level"].sum(1).cumsum()
        chosen = np.searchsorted(ends, outputs["restore_index"][:, 0], side="right")
        levels = np.clip(chosen, self.lowest, self.highest)
        return _outputs(self.case, self.rules, levels)[self.output].ravel()
