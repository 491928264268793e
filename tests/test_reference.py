"""The reference against values worked by hand, and against what real frameworks returned."""

import numpy as np
import pytest
from helpers import DATA, XP, X, answer, box_case

import roicheck
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.validation import make_case
from roicheck.ops import OPERATORS, TARGETS
from roicheck.ops.pooling.rules import round_half_away

pytestmark = pytest.mark.usefixtures("in_process")


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("paddle", [[2.5, 104.5], [210.5, 312.5]]), ("torchvision", [[2.5, 103.5], [206.5, 307.5]])],
)
def test_psroi_pool(convention, expected):
    case = box_case("psroi_pool", XP, [(0, 0, 3, 3)], (2, 2))
    assert answer("psroi_pool", case, convention)[0, 0].tolist() == expected


@pytest.mark.parametrize(
    ("sign", "attrs", "convention", "expected"),
    [
        (1, {}, "mnn", 10),
        (1, {"aligned": True}, "mnn", 7.5),
        (1, {"mode": "max"}, "mnn", 12.5),
        (1, {"mode": "max"}, "onnxruntime", 3.75),
        (-1, {"mode": "max"}, "mnn", -7.5),
        (-1, {"mode": "max"}, "openvino", 0),
        (-1, {"mode": "max"}, "onnxruntime", -1.25),
    ],
)
def test_roi_align(sign, attrs, convention, expected):
    case = box_case("roi_align", sign * X, [(1, 1, 3, 3)], sampling_ratio=2, **attrs)
    assert answer("roi_align", case, convention).item() == expected


def test_roi_align_gradient():
    case = box_case("roi_align", X, [(1, 1, 3, 3)], grad_out=[1], sampling_ratio=2)
    weights = [0, 0.25, 0.5, 0.25]
    assert (answer("roi_align_grad", case)[0, 0] == np.outer(weights, weights)).all()


def test_roi_pool_and_ps_roi_align():
    case = box_case("roi_pool", X, [(0.5, 0.5, 2.5, 2.5)], (2, 2))
    assert answer("roi_pool", case)[0, 0].tolist() == [[10, 11], [14, 15]]
    case = box_case("ps_roi_align", XP, [(1, 1, 3, 3)], (2, 2), sampling_ratio=2)
    assert answer("ps_roi_align", case)[0, 0].tolist() == [[5, 106], [209, 310]]


def test_unpool():
    inputs = {
        "x": np.array([[[[5.0, 6, 7]]]]),
        "indices": np.array([[[[4, 1, 4]]]]),
        "grad_out": np.array([[[[10.0, 20, 30], [40, 50, 60]]]]),
    }
    case = make_case("", OPERATORS["unpool"], {"output_size": (2, 3)}, inputs)
    assert answer("unpool", case)[0, 0].tolist() == [[0, 6, 0], [0, 7, 0]]
    assert answer("unpool_grad", case).ravel().tolist() == [50, 20, 50]


@pytest.mark.parametrize(
    ("convention", "expected"),
    [
        ("paddle", [[0, 6, 3, 4], [1, 10, 7, 8], [5, 0, 11, 12]]),
        ("tsm", [[5, 0, 3, 4], [9, 2, 7, 8], [0, 6, 11, 12]]),
    ],
)
def test_temporal_shift(convention, expected):
    x = np.arange(1.0, 13).reshape(3, 4, 1, 1)
    case = make_case("", OPERATORS["temporal_shift"], {"seg_num": 3}, {"x": x})
    assert answer("temporal_shift", case, convention).squeeze().tolist() == expected


def test_distribute_fpn_proposals():
    inputs = {"rois": np.outer([223, 9, 500, 111], [0, 0, 1, 1]), "batch_index": np.arange(4) // 2}
    attrs = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224}
    case = make_case("", OPERATORS["distribute_fpn_proposals"], attrs, inputs)
    rois, restore, counts = answer("distribute_fpn_proposals", case)
    assert rois[:, 2].tolist() == [9, 111, 223, 500]
    assert restore.tolist() == [[2], [0], [3], [1]]
    assert counts.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]


def test_halves_round_away_from_zero():
    values = [2.5, -0.5, -2.5, np.nextafter(np.float32(0.5), np.float32(0))]
    assert [round_half_away(value) for value in values] == [3, -1, -3, 0]


@pytest.mark.parametrize("op", ["psroi_pool", "roi_align", "roi_pool", "ps_roi_align"])
def test_gradient_is_the_adjoint_of_the_forward(op):
    for case in draw_cases(OPERATORS[op], seed=1, count=30):
        x, g = case.inputs["x"], case.inputs["grad_out"]
        rules = TARGETS[op].rules(case.op.reference.default_convention)
        out = TARGETS[op].answer(case, rules)["out"].value
        grad_x = TARGETS[f"{op}_grad"].answer(case, rules)["grad_x"].value
        scale = np.abs(g).sum(dtype=float) * float(np.abs(x).max())
        assert abs((g * out).sum() - (grad_x * x).sum()) <= 1e-12 * scale


def test_reference_reproduces_every_recorded_output():
    results = roicheck.run(impl="reference", fixtures=sorted(DATA.glob("*.h5")), checks="recorded")
    assert {result.status for result in results if not result.op.endswith("_grad")} == {"pass"}
    assert sum(not result.op.endswith("_grad") for result in results) == 420
    # The others are gradients that their framework does not have.
    assert sum(result.status == "pass" for result in results) == 645
    assert not any(check.status != "pass" for result in results for check in result.checks)
