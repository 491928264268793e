"""The references of the sampling operators, against worked values and real frameworks."""

from helpers import DATA

import roicheck

RECORDED = DATA / "sampling"


def test_the_reference_reproduces_every_recorded_output():
    results = roicheck.run(impl="reference", fixtures=RECORDED, checks="recorded")
    forwards = [result.status for result in results if not result.op.endswith("_grad")]
    assert forwards == ["pass"] * 211
    assert {check.status for result in results for check in result.checks} == {"pass"}
