"""The names by which the emulator's reports call kernels and their variables."""

import pytest

from roicheck.emulator.faults import readable


@pytest.mark.parametrize(
    "mangled",
    [
        "compute",
        "_Z7computePfi",
        "_Z7compute7ProblemPf",
        "_ZL7compute7Problem",
        "_Z7computeI6__halfEv7Problem",
        "_ZN3ops7computeE7Problem",
        "_ZZ6kernel7ProblemE7compute",
    ],
)
def test_a_name_is_not_that_of_a_scope_or_of_a_parameters_type(mangled):
    assert readable(mangled) == "compute"
