"""How failures are headed, told apart and saved."""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
from helpers import answer, judge, standard

from roicheck.checks.diagnosis.search import Search
from roicheck.checks.verify import verify
from roicheck.core.request import Request
from roicheck.core.validation import cast_case
from roicheck.errors import Message, symptom_of
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

CASE, TARGET = standard("roi_align/simple"), TARGETS["roi_align"]


@pytest.fixture(autouse=True)
def no_search(monkeypatch):
    """These tests need no cause, and the search for one takes most of the time."""
    monkeypatch.setattr(Search, "run", lambda *_: [])


def harness(kernel, name="test", **settings):
    return Harness(SimpleNamespace(roi_align=kernel, **settings), name, "cpu")


def test_a_symptom_crosses_to_another_process():
    error = pickle.loads(pickle.dumps(ValueError(Message("3 are wrong", "some are wrong"))))
    assert (str(error), symptom_of(error)) == ("3 are wrong", "some are wrong")


def test_a_heading_has_no_count_and_no_placeholder():
    def overwriting(call, x, **_):
        x += 1
        return answer("roi_align", call.case)

    def raising(x, **_):
        raise KeyError(x.size)

    changes, raises = (verify(Request(), harness(k), TARGET, CASE) for k in (overwriting, raising))
    assert changes.headline == "it changes its input x"
    line = raising.__code__.co_firstlineno + 1
    assert raises.headline == f"raises KeyError at test_symptoms.py:{line}"


def test_inaccuracy_on_other_values_is_no_state_and_saves_the_call_that_failed(tmp_path):
    def kernel(call, x, **_):
        return answer("roi_align", call.case) + (not np.array_equal(x, CASE.inputs["x"]))

    result = verify(Request(), harness(kernel), TARGET, CASE, save=tmp_path)
    assert result.failures == ["reference"]
    assert "with other values in the same shapes" in result.diagnosis[0]
    assert "got" in result.diagnosis[0]
    saved = {}
    with h5py.File(next(tmp_path.iterdir())) as file:
        file.visititems(lambda name, item: saved.update({name: np.array(item)}))
    got, right = (
        next(a for n, a in saved.items() if n.endswith(f"{part}/out"))
        for part in ("got", "expected")
    )
    assert np.allclose(got - right, 1, atol=1e-4)


def test_an_input_that_is_kept_is_named():
    first = standard("roi_align/awkward")
    rois = first.inputs["rois"]
    result = judge("roi_align", first, lambda c: answer("roi_align", c.with_inputs(rois=rois)))
    assert result.failures == ["repeat"]
    assert "it uses the rois of the earlier call" in result.diagnosis[0]


def test_errors_of_float32s_size_in_float64_are_not_put_down_to_tf32():
    case = cast_case(CASE, np.dtype(np.float64))
    right = answer("roi_align", case)
    result = judge("roi_align", case, right * (1 + 1e-7 * np.sin(1e3 * right)))
    assert not result.advised_precision
    assert "float32's size" in result.guesses[-1]


def test_narrow_boxes_arrive_in_the_type_of_the_features():
    def kernel(call, x, rois, **_):
        assert rois.dtype == x.dtype == np.float16
        return answer("roi_align", call.case)

    request = Request(dtype="float16", checks=("reference",))
    assert verify(request, harness(kernel, NARROW_BOXES=True), TARGET, CASE).status == "pass"


def test_only_a_users_kernel_is_told_to_set_accepts():
    def kernel(call, x, **_):
        return answer("roi_align", call.case) + (x.dtype == np.float64)

    for name, is_told in (("mine.py", True), ("openvino:CPU", False)):
        case = replace(CASE, variants=frozenset(["float64"]))
        result = verify(Request(), harness(kernel, name), TARGET, case)
        assert result.failures == ["float64"]
        assert any("ACCEPTS" in line for line in result.diagnosis) == is_told
