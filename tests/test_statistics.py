import numpy as np

from roicheck.commands.bench.statistics import median_interval, ratio_interval


def test_the_median_interval_has_the_tabulated_ranks():
    assert median_interval(range(1, 7)) == (1, 6)
    assert median_interval(range(1, 21)) == (6, 15)


def test_the_ratio_interval_holds_the_true_ratio_despite_outliers():
    rng = np.random.default_rng(0)
    for _ in range(100):
        old, new = np.exp(rng.standard_cauchy((2, 40)).clip(-50, 50) * 0.02)
        low, estimate, high = ratio_interval(1.3 * new, old)
        assert 1 < low < 1.3 < high
        assert abs(estimate - 1.3) < 0.08


def test_too_few_pairs_say_nothing():
    assert ratio_interval([2, 2, 2], [1, 1, 1]) == (0, 2, np.inf)
