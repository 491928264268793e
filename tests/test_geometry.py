"""The arithmetic of boxes and samples that the built-in kernels share, at its edges."""

import numpy as np
import pytest

from roicheck.kernel_math import geometry


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_round_half_away(real):
    below_half = np.nextafter(real(0.5), real(0))
    largest_half = real(2.0 ** np.finfo(real).nmant - 0.5)
    odd_and_whole = real(2.0 ** np.finfo(real).nmant + 1)
    for value, expected in [
        (0.5, 1),
        (2.5, 3),
        (below_half, 0),
        (largest_half, largest_half + real(0.5)),
        (odd_and_whole, odd_and_whole),
        (1e30, 1e30),
    ]:
        for sign in (1, -1):
            rounded = geometry.round_half_away(real(sign * value))
            assert type(rounded) is real
            assert rounded == real(sign * expected)


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        (np.nextafter(np.float32(-1), np.float32(-2)), (False, 0, 0, 0, 0)),
        (-1, (True, 0, 1, 1, 0)),
        (1.25, (True, 1, 2, 0.75, 0.25)),
        (4, (True, 3, 3, 1, 0)),
        (np.nextafter(np.float32(4), np.float32(5)), (False, 0, 0, 0, 0)),
        (np.nan, (False, 0, 0, 0, 0)),
    ],
)
def test_bilinear_tap_at_the_borders(position, expected):
    assert geometry.bilinear_tap(np.float32(position), 4) == expected


def test_windows_are_clipped_before_they_become_integers():
    huge = np.float32(1e30)
    assert geometry.psroi_pool_window(-huge, huge, 9) == (0, 9)
    assert geometry.psroi_pool_window(huge, huge, 9) == (9, 9)
    assert geometry.roi_pool_window(np.float32(2), huge, 0, 2, 9) == (2, 9)
    assert geometry.roi_pool_window(-huge, huge, 1, 2, 9) == (0, 9)


@pytest.mark.parametrize(
    ("side", "level"), [(0, 2), (111.9, 2), (112, 3), (224, 4), (448, 5), (1e30, 5)]
)
def test_a_box_on_a_boundary_goes_to_the_upper_level(side, level):
    assert geometry.fpn_level(np.float32(side), 2, 5, 4, 224) == level
