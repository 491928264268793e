"""The reference of nms: a greedy pass, which follows the kernel wherever that has a choice."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.expected import Expected, Freedom
from roicheck.core.model import Case
from roicheck.ops.nms.overlap import Measure, Threshold, iou
from roicheck.ops.nms.ranges import RangeSearch

_BLOCK = 64  # boxes whose pairs are compared at once
_SAMPLES = 32


@dataclass(frozen=True)
class Rules:
    exceeds: np.ufunc = np.greater
    any_tie_order: bool = False
    # The remaining fields vary only in known faults.
    order: Callable[[Array], Array] = lambda scores: np.argsort(-scores, kind="stable")
    measure: Measure = iou
    reaches: Callable[[Array, Array], Array | bool] = lambda rank, later_ranks: True
    only_kept_suppress: bool = True


def padded(kept: Array, boxes: int) -> Array:
    return np.concatenate([kept, np.full(boxes - len(kept), -1)]).astype(np.int32)


def _greedy(
    case: Case, rules: Rules, order: Array, full: bool, wanted: Array | None = None
) -> tuple[Array, Array]:
    """Run the greedy pass, and return two masks over `order`: the kept boxes, and the choices.

    A box is a choice if rounding decides its fate. A choice follows `wanted` if that is given, and
    otherwise the IoU in float64.
    """
    threshold = Threshold(case, rules.measure, rules.exceeds)
    groups = case.inputs["groups"]
    corners = (case.inputs["boxes"].T, *threshold.rivals())
    search = RangeSearch(*(np.vstack([groups, rows]).take(order, 1) for rows in corners))
    kept, suppressed, surely, maybe = np.zeros((4, len(order)), bool)
    undecided = np.ones(len(order), bool)

    def verdicts(ranks: Array, later: Array) -> tuple[Array, Array]:
        reached, pairs = rules.reaches(ranks, later), (order[ranks], order[later])
        doubtful = threshold.doubtful(*pairs) if full else np.zeros(len(later), bool)
        return threshold.exceeded(*pairs) & reached, doubtful & reached

    def apply(later: Array, exceeded: Array, doubtful: Array) -> None:
        suppressed[later[exceeded]] = True
        surely[later[exceeded & ~doubtful]] = True
        maybe[later[doubtful]] = True

    for block in _blocks(undecided):
        ranks, later = search.within(block)
        exceeded, doubtful = verdicts(ranks, later)
        matters = exceeded | doubtful
        ranks, later, exceeded, doubtful = (a[matters] for a in (ranks, later, exceeded, doubtful))
        suppressors = set(ranks.tolist())
        for rank in block.tolist():
            is_choice = maybe[rank] and not surely[rank]
            kept[rank] = wanted[rank] if is_choice and wanted is not None else not suppressed[rank]
            if rank in suppressors and (kept[rank] or not rules.only_kept_suppress):
                own = ranks == rank
                apply(later[own], exceeded[own], doubtful[own])
        suppressing = block[kept[block]] if rules.only_kept_suppress else block
        for ranks, later in search.among(suppressing, undecided):
            apply(later, *verdicts(ranks, later))
            if rules.only_kept_suppress:
                undecided[later] = ~surely[later]
    return kept, maybe & ~surely


def _blocks(undecided: Array) -> Iterator[Array]:
    """Yield the undecided ranks a block at a time, marking each block as decided."""
    while (block := np.flatnonzero(undecided)[:_BLOCK]).size:
        undecided[block] = False
        yield block


def compared_pairs(case: Case) -> float:
    """Estimate how many pairs the greedy pass compares, from a few evenly ranked boxes.

    Only a kept box is compared with the later ones in its range. One that n earlier boxes would
    suppress is kept about once in n + 1.
    """
    boxes, groups, rules = case.inputs["boxes"].T, case.inputs["groups"], Rules()
    threshold = Threshold(case, rules.measure, rules.exceeds)
    least, greatest = threshold.rivals()
    order, pairs = rules.order(case.inputs["scores"].astype(np.float64)), 0.0
    ranks, step = order.argsort(), len(order) / _SAMPLES
    for box in order[np.arange(step / 2, len(order), step).astype(int)]:
        in_range = ((least[:, [box]] <= boxes) & (boxes <= greatest[:, [box]])).all(0)
        near = np.flatnonzero(in_range & (groups == groups[box]))
        earlier = near[ranks[near] < ranks[box]]
        boxes_of_pairs = earlier, np.full_like(earlier, box)
        surely = threshold.exceeded(*boxes_of_pairs) & ~threshold.doubtful(*boxes_of_pairs)
        pairs += step * (len(near) - len(earlier)) / (1 + surely.sum())
    return pairs


def suppress(case: Case, rules: Rules, full: bool) -> Expected:
    scores = case.inputs["scores"].astype(np.float64)
    order = rules.order(scores)
    kept, choices = _greedy(case, rules, order, full)
    if full and rules.any_tie_order:
        _, which, counts = np.unique(scores[order], return_inverse=True, return_counts=True)
        choices |= kept & (counts[which] > 1)
    keep = padded(order[kept], len(scores))
    if not choices.any():
        return Expected(keep, sequential=True)
    settled = int(kept[: choices.argmax()].sum())
    freedom = _Choices(case, rules, settled, int(choices.sum()))
    return Expected(keep, freedom=freedom, sequential=True)


@dataclass(frozen=True)
class _Choices(Freedom):
    """Freedom at the threshold and among tied scores. A choice can change all that follows it."""

    case: Case
    rules: Rules
    settled: int  # how many boxes are kept before the first choice
    choices: int

    @property
    def elements(self) -> Array:
        return np.arange(self.settled, len(self.case.inputs["scores"]))

    @property
    def count(self) -> int:
        return self.choices

    def nearest(
        self, got: Array, value: Array, bound: Array, outputs: Mapping[str, Array]
    ) -> Array:
        """The list that follows from the kernel's own choices, as far as those are legal."""
        if np.array_equal(got, value):
            return value
        scores, listed = self.case.inputs["scores"].astype(np.float64), outputs["keep"]
        boxes = len(scores)
        valid = np.flatnonzero((listed >= 0) & (listed < boxes))
        position = np.full(boxes, boxes)
        np.minimum.at(position, listed[valid].astype(np.intp), valid)
        # If any order of the ties gives the kernel's list, then so does the one that visits its
        # kept boxes first, in its own order.
        any_order = self.rules.any_tie_order
        order = np.lexsort((position, -scores)) if any_order else self.rules.order(scores)
        kept, _ = _greedy(self.case, self.rules, order, full=True, wanted=position[order] < boxes)
        return padded(order[kept], boxes)[self.settled :]
