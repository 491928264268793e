"""Intervals from ranks alone, since timings have outliers and no known distribution."""

import math
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np


def median_interval(samples: Sequence[float], confidence: float = 0.95) -> tuple[float, float]:
    """The order statistics that enclose the median. It takes six samples to reach 95%."""
    ordered, count = sorted(samples), len(samples)
    tail = np.cumsum([math.comb(count, below) / 2**count for below in range(count)])
    rank = max(int(np.searchsorted(tail, (1 - confidence) / 2, side="right")) - 1, 0)
    return ordered[rank], ordered[-1 - rank]


def ratio_interval(
    new: Sequence[float], old: Sequence[float], confidence: float = 0.999
) -> tuple[float, float, float]:
    """The lower end, the estimate and the upper end of new / old, from pairs taken together.

    These are the ratios that Wilcoxon's signed-rank test does not reject, around the estimate of
    Hodges and Lehmann.
    """
    logs, count = np.log(np.divide(new, old)), len(new)
    averages = np.sort(np.add.outer(logs, logs)[np.triu_indices(count)]) / 2
    spread = math.sqrt(count * (count + 1) * (2 * count + 1) / 24)
    rank = math.floor(len(averages) / 2 + NormalDist().inv_cdf((1 - confidence) / 2) * spread)
    estimate = math.exp(np.median(averages))
    if rank < 0:
        return 0.0, estimate, math.inf
    return math.exp(averages[rank]), estimate, math.exp(averages[-1 - rank])
