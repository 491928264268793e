"""roicheck inside your own test suite.

pytest examples/test_with_pytest.py -n 2
"""

from pathlib import Path

import pytest

import roicheck

KERNELS = Path(__file__).with_name("numpy_kernels.py")


@pytest.mark.parametrize("case", roicheck.cases("psroi_pool"), ids=str)
@pytest.mark.parametrize("op", ["psroi_pool", "psroi_pool_grad"])
def test_kernel(op, case):
    roicheck.assert_correct(KERNELS, op, case)
