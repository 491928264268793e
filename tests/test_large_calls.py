"""nms on many boxes, and the limits of `roicheck.kernels`."""

import numpy as np
import pytest
from helpers import X

from roicheck import InputError, kernels
from roicheck.core.limits import Limits
from roicheck.core.validation import make_case
from roicheck.ops import TARGETS
from roicheck.ops.nms.overlap import Threshold, iou

NMS = TARGETS["nms"]


def scattered(count, extent, scale=1, shift=0, **attrs):
    rng = np.random.default_rng(0)
    corners = rng.integers(0, extent, (count, 2))
    boxes = np.hstack([corners, corners + rng.integers(0, 12, (count, 2))]) * scale + shift
    inputs = {"boxes": boxes, "scores": rng.random(count, np.float32)}
    return make_case("", NMS.op, attrs, inputs | {"groups": rng.integers(0, 2, count)})


@pytest.mark.parametrize("pixel_offset", [False, True])
@pytest.mark.parametrize("iou_threshold", [0, 0.3, 0.5, 0.99, 1])
@pytest.mark.parametrize(
    ("scale", "shift"), [(1, 0), (0.1, 5000), (1.1, 3e4), (0.7, 3e7), (1e-20, 0)]
)
def test_nms_passes_over_no_pair_that_could_matter(scale, shift, iou_threshold, pixel_offset):
    case = scattered(200, 12, scale, shift, iou_threshold=iou_threshold, pixel_offset=pixel_offset)
    first, second = np.indices((200, 200)).reshape(2, -1)
    for exceeds in (np.greater, np.greater_equal):
        threshold = Threshold(case, iou, exceeds)
        with np.errstate(all="ignore"):
            matters = threshold.exceeded(first, second) | threshold.doubtful(first, second)
        least, greatest = (ends[:, first[matters]] for ends in threshold.rivals())
        corners = case.inputs["boxes"].T[:, second[matters]]
        assert ((least <= corners) & (corners <= greatest)).all()


def test_nms_on_100_000_boxes_is_admitted_and_compares_few_pairs(monkeypatch):
    case, compared, exceeded = scattered(100_000, 1000, iou_threshold=0.5), [], Threshold.exceeded

    def counting(self, boxes, others):
        compared.append(len(others))
        return exceeded(self, boxes, others)

    monkeypatch.setattr(Threshold, "exceeded", counting)
    Limits().admit(case)
    keep = NMS.compute(case, "torchvision")["keep"]
    np.testing.assert_array_equal(keep, kernels.nms(**case.inputs, **case.attrs))
    assert (keep == -1).any()
    assert sum(compared) < 10 * len(keep)


def test_nms_is_refused_only_where_boxes_that_coincide_suppress_none():
    case = scattered(100_000, 1, iou_threshold=0.5)
    case = case.with_inputs(boxes=np.tile(np.float32([0, 0, 9, 9]), (100_000, 1)))
    Limits().admit(case)
    with pytest.raises(InputError, match="--max-work"):
        Limits().admit(case.with_attrs(iou_threshold=1.0))


def test_nms_keeps_float64_boxes_apart_whatever_the_type_of_the_scores():
    boxes = np.float64([[0, 0, 4, 4], [0, 1, 4, 4], [8, 8, 12, 12]]) + 2**30
    for dtype in (np.float16, np.float32, np.float64):
        keep = kernels.nms(boxes, np.array([3, 2, 1], dtype), [0, 0, 0], iou_threshold=0.5)
        assert keep.tolist() == [0, 2, -1]


@pytest.mark.parametrize(
    ("attrs", "limit"),
    [
        ({"sampling_ratio": 2**30}, "max_work"),
        ({"pooled_height": 2**20, "pooled_width": 2**20}, "max_bytes"),
        ({"max_bytes": 3}, "max_bytes"),
    ],
)
def test_a_kernel_refuses_a_call_past_its_limits(attrs, limit):
    with pytest.raises(InputError, match=f"raise it with {limit}"):
        kernels.roi_align(X, [[0, 0, 3, 3]], [0], **{"pooled_height": 1, "pooled_width": 1} | attrs)
