"""The steps of pooling that a convention or a known fault can change."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from roicheck.core.dtypes import Array
from roicheck.core.model import Case
from roicheck.ops.pooling.axis import AxisSamples, BoxSide, Reading, Weights, readings


def _accumulate(gradient: Array, patch: Array, touched: Callable[[], Array]) -> None:
    gradient += patch


@dataclass(frozen=True)
class Rules:
    empty: float = 0.0  # the output of a bin without samples
    quirk: tuple[float, float] = (0.0, 0.0)  # what a framework returns there, in avg and max mode
    contenders: Callable[[AxisSamples], AxisSamples] = lambda axis: (
        axis
    )  # what a maximum is taken over
    mean: Callable[[AxisSamples], Weights] = lambda axis: axis.means
    winners: Callable[[Array], Array] = lambda tied: tied & (tied.cumsum(-1) == 1)
    deposit: Callable[[Array, Array, Callable[[], Array]], None] = _accumulate
    round_sum: Callable[[Array], Array] = lambda total: total

    def axes(self, side: BoxSide) -> tuple[AxisSamples, ...]:
        """Every legal geometry of a side, the definition's own first."""
        raise NotImplementedError

    def read(self, case: Case, full: bool) -> list[list[Reading]]:
        """For each box, its legal readings; only the first unless `full`."""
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
    return readings(rules.axes(rows), rules.axes(columns))


def round_half_away(value: float) -> float:
    whole = np.trunc(value)
    return whole + np.sign(value) * (abs(value - whole) >= 0.5)
