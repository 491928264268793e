"""What `memory` and `repeat` blame, and what they leave alone."""

import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
from helpers import answer, judge, standard

from roicheck.checks.verify import verify
from roicheck.core.request import Request
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

CASE = standard("roi_align/awkward")


def test_a_stray_read_that_returns_poison_is_not_an_unwritten_output():
    def kernel(call, x, into, **_):
        into[...] = answer("roi_align", call.case)
        into.flat[3] = np.lib.stride_tricks.as_strided(x.reshape(-1), (x.size + 1,))[-1]

    impl = Harness(SimpleNamespace(ACCEPTS="no-all", roi_align=kernel), "test", "cpu")
    (check,) = verify(Request(checks=("memory",)), impl, TARGETS["roi_align"], CASE).checks
    assert check.message.startswith("it reads outside x: 1 element(s)")


def test_a_result_that_changes_between_identical_calls_is_a_race():
    # The first and third calls agree by chance, and those are the two with the same poison.
    lost = itertools.cycle([0, 1, 0, 1, 1])

    def racing(case):
        return answer("roi_align", case) + next(lost)

    (check,) = judge("roi_align", CASE, racing, checks=("memory",)).checks
    assert "a race" in check.message and "reads outside" not in check.message


def test_repeat_holds_a_recorded_kernel_to_no_convention():
    def other_on_new_values(case):
        is_recorded = np.array_equal(case.inputs["x"], CASE.inputs["x"])
        return answer("roi_align", case) + (not is_recorded)

    recorded = replace(CASE, expected={"out": answer("roi_align", CASE)})
    checks = ("recorded", "repeat")
    assert judge("roi_align", recorded, other_on_new_values, checks=checks).status == "pass"
    assert judge("roi_align", recorded, other_on_new_values).failures == ["reference"]
    doubled = replace(CASE, expected={"out": 2 * recorded.expected["out"]})
    for cached in (recorded, doubled):
        result = judge("roi_align", cached, cached.expected["out"], checks=checks)
        assert result.failures == ["repeat"] and "earlier result" in result.diagnosis[0]


def test_new_indices_stay_in_their_windows():
    def by_windows(case):
        x, indices = case.inputs["x"], case.inputs["indices"]
        spread = [array.repeat(2, 2).repeat(2, 3) for array in (x, indices)]
        offsets = np.arange(spread[0][0, 0].size).reshape(spread[0].shape[2:])
        return np.where(spread[1] == offsets, spread[0], 0)

    assert judge("unpool", standard("unpool/awkward"), by_windows).status == "pass"
