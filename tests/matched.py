"""What the tests of `assert_matches` share."""

import pytest
import torch

from roicheck.matching import assert_matches


def normal(*shape, grad=False):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator).requires_grad_(grad)


def scaled(x, weight, factor=1.0):
    return x * weight * factor


def failure(*arguments, **options):
    with pytest.raises(AssertionError) as raised:
        assert_matches(*arguments, **options)
    return str(raised.value)
