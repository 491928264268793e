"""The steps of pooling that a convention or a known fault can change."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.ops.pooling.axis import AxisSamples, BoxSide, Reading, Weights, readings
from roicheck.ops.pooling.exactness import divides

Changes = tuple[tuple[str, Any], ...]  # new values for fields of the rules, along one axis only


def _accumulate(gradient: Array, patch: Array, touched: Callable[[], Array]) -> None:
    gradient += patch


@dataclass(frozen=True)
class Rules:
    empty: float = 0.0  # the output of a bin without samples
    quirk: tuple[float, float] = (0.0, 0.0)  # a framework's `empty`, in avg and max mode
    # The samples that a maximum is taken over.
    contenders: Callable[[AxisSamples], AxisSamples] = lambda axis: axis
    mean: Callable[[AxisSamples], Weights] = lambda axis: axis.means
    winners: Callable[[Array], Array] = lambda tied: tied & (tied.cumsum(-1) == 1)
    deposit: Callable[[Array, Array, Callable[[], Array]], None] = _accumulate
    round_sum: Callable[[Array], Array] = lambda total: total
    borrowed: tuple[str, ...] = ()  # what a side takes from the box's other side by mistake
    divides: Callable[[float, int, type], bool] = divides  # tells if a division is exact
    for_rows: Changes = ()
    for_columns: Changes = ()

    def source(self, quantity: str, side: BoxSide, other: BoxSide) -> BoxSide:
        return other if quantity in self.borrowed else side

    def axes(self, side: BoxSide, other: BoxSide) -> tuple[AxisSamples, ...]:
        """Every legal geometry of a side of a box, the definition's own first."""
        raise NotImplementedError

    def read(self, case: Case, full: bool) -> list[list[Reading]]:
        """The legal readings of each box; only the first unless `full`."""
        attrs, real = case.attrs, case.working.type
        height, width = case.inputs["x"].shape[2:]
        shared = (
            float(real(attrs["spatial_scale"])),
            real,
            attrs.get("sampling_ratio", 0),
            attrs.get("aligned", True),
        )
        return [
            _readings(
                self,
                BoxSide(y1, y2, attrs["pooled_height"], height, *shared),
                BoxSide(x1, x2, attrs["pooled_width"], width, *shared),
            )[: None if full else 1]
            for x1, y1, x2, y2 in case.inputs["rois"].tolist()
        ]


# The checks ask for the same boxes many times, with other values on the map.
@lru_cache(maxsize=2048)
def _readings(rules: Rules, rows: BoxSide, columns: BoxSide) -> list[Reading]:
    down, across = (
        replace(rules, **dict(changes)) if changes else rules
        for changes in (rules.for_rows, rules.for_columns)
    )
    return readings(down.axes(rows, columns), across.axes(columns, rows))


def round_half_away(value: float) -> float:
    whole = np.trunc(value)
    return whole + np.sign(value) * (abs(value - whole) >= 0.5)
