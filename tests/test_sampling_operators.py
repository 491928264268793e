"""The references of the sampling operators: every legal answer is accepted, and no other."""

import math
import os

import numpy as np
import pytest
from helpers import DATA, accepts, answer, standard

import roicheck
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.limits import Limits
from roicheck.core.validation import make_case, revalidate
from roicheck.fixtures.dumped import assemble
from roicheck.ops import OPERATORS

pytestmark = pytest.mark.usefixtures("in_process")

NAMES = ("roi_align_rotated", "grid_sample", "deform_conv2d", "ms_deform_attn")
DRAWS = 4 * int(os.environ.get("ROICHECK_TEST_SEEDS", 3))

# Those of the manual's examples.
MAP = np.float32([[1, 2, 4], [8, 16, 32]])[None, None]
ROW = (1, 2, 4, 8)


def case_of(name, attrs, **inputs):
    """With a grad_out of ones."""
    op, arrays = OPERATORS[name], {key: np.asarray(array) for key, array in inputs.items()}
    case = make_case(f"{name}/test", op, attrs, arrays)
    return case.with_inputs(grad_out=np.ones(*case.signature.outputs(case)["out"]))


def on_a_row(g, row=ROW, **attrs):
    return case_of("grid_sample", attrs, x=np.float32([[[row]]]), grid=np.float32([[[[g, 0]]]]))


def rotated(box, x=MAP, bins=2, **attrs):
    attrs = {"pooled_height": 1, "pooled_width": bins, "sampling_ratio": 1} | attrs
    return case_of("roi_align_rotated", attrs, x=x, rois=np.float32([box]), batch_index=[0])


def two_taps(offset=(0.5, 0.25, 0, 1), mask=(1, -0.5), weight=((((1, 10),),),), **attrs):
    offset, mask = (np.float32(part).reshape(1, -1, 1, 1) for part in (offset, mask))
    inputs = {"x": MAP, "offset": offset, "weight": np.float32(weight), "mask": mask}
    return case_of("deform_conv2d", {"strides": 2} | attrs, **inputs)


def two_levels(locations=((0.25, 0.5), (0.75, 0.5)), shapes=((2, 3), (1, 1))):
    return case_of(
        "ms_deform_attn",
        {},
        value=np.float32([*MAP.flat, 100]).reshape(1, 7, 1, 1),
        spatial_shapes=shapes,
        locations=np.float32(locations).reshape(1, 1, 1, 2, 1, 2),
        weights=np.float32([2, 0.5]).reshape(1, 1, 1, 2, 1),
    )


def flat(arrays):
    return [array.ravel().tolist() for array in arrays]


def test_the_reference_reproduces_every_recorded_output():
    results = roicheck.run(impl="reference", fixtures=DATA / "sampling", checks="recorded")
    forwards = [result.status for result in results if not result.op.endswith("_grad")]
    assert forwards == ["pass"] * 211
    assert {check.status for result in results for check in result.checks} == {"pass"}


@pytest.mark.parametrize(
    ("g", "attrs", "out", "slope"),
    [
        (0.125, {}, 3.5, 4),
        (0.125, {"mode": "nearest"}, 4, 0),
        (0.125, {"mode": "bicubic"}, 3.16015625, 4.78125),
        (0.125, {"align_corners": True}, 3.375, 3),
        (-0.5, {"mode": "nearest"}, 1, 0),
        (1.375, {}, 0, 0),
        (1.375, {"padding_mode": "border"}, 8, 0),
        (1.375, {"padding_mode": "reflection"}, 7, -8),
        (-1.25, {}, 0, 2),
        (0.75, {}, 8, -16),
        (0.75, {"padding_mode": "border"}, 8, 0),
    ],
)
def test_grid_sample_worked_by_hand(g, attrs, out, slope):
    case = on_a_row(g, **attrs)
    assert answer("grid_sample", case).item() == out
    assert answer("grid_sample_grad", case)[1].flat[0] == slope


@pytest.mark.parametrize(
    ("angle", "clockwise", "out"),
    [
        (0, False, [7.875, 11.25]),
        (math.pi / 2, False, [12.5, 5.5]),
        (math.pi / 2, True, [5.5, 12.5]),
    ],
)
def test_roi_align_rotated_worked_by_hand(angle, clockwise, out):
    case = rotated((1.5, 1, 1, 1, angle), clockwise=clockwise)
    assert answer("roi_align_rotated", case).ravel() == pytest.approx(out)


def test_deform_conv2d_worked_by_hand():
    assert answer("deform_conv2d", two_taps()).item() == -14.375
    assert flat(answer("deform_conv2d_grad", two_taps())) == [
        [0.375, 0.125, -5, 0.375, 0.125, 0],
        [8.75, 4.5, -140, 20],
        [5.625, -2],
        [5.625, 40],
    ]


def test_ms_deform_attn_worked_by_hand():
    assert answer("ms_deform_attn", two_levels()).item() == 48.75
    assert flat(answer("ms_deform_attn_grad", two_levels())) == [
        [0.75, 0.25, 0, 0.75, 0.25, 0, 0.375],
        [27, 35, -50, -37.5],
        [5.625, 75],
    ]


@pytest.mark.parametrize("name", ["awkward", "border", "thin_unaligned", "empty"])
def test_an_upright_box_gives_roi_align(name):
    case = standard(f"roi_align_rotated/{name}")
    case = case.with_inputs(rois=case.inputs["rois"] * np.float32([1, 1, 1, 1, 0]))
    if not case.attrs["aligned"]:  # the two grow a thin box from different points
        least = np.float32([-np.inf, -np.inf, 1, 1, 0]) / case.attrs["spatial_scale"]
        case = case.with_inputs(rois=np.maximum(case.inputs["rois"], least))
    centre, half = case.inputs["rois"][:, :2], case.inputs["rois"][:, 2:4] / 2
    attrs = {key: value for key, value in case.attrs.items() if key != "clockwise"}
    inputs = case.inputs | {"rois": np.hstack([centre - half, centre + half])}
    upright = make_case("upright", OPERATORS["roi_align"], attrs, inputs)
    for suffix in "", "_grad":
        assert accepts(f"roi_align_rotated{suffix}", case, answer(f"roi_align{suffix}", upright))


def accepted(name, case, candidates, output=0, element=0, **options):
    """Those that pass in the place of one element of the right answer."""
    right = answer(name, case)
    outputs = list(right) if isinstance(right, tuple) else [right]

    def passes(value):
        outputs[output].flat[element] = value
        return accepts(name, case, tuple(outputs), **options)

    return [value for value in candidates if passes(value)]


@pytest.mark.parametrize(
    ("g", "row", "legal"),
    [
        (-0.5, ROW, [1]),
        (-1 / 3, ROW[:3], [1, 2]),  # half a pixel, but for rounding
        (-1 / 3 + 1e-5, ROW[:3], [2]),
    ],
)
def test_nearest_at_a_half(g, row, legal):
    assert accepted("grid_sample", on_a_row(g, row, mode="nearest"), [1, 1.5, 2]) == legal


@pytest.mark.parametrize(("convention", "legal"), [("torch", [4]), ("onnxruntime", [8])])
def test_rounding_before_or_after_the_mirror(convention, legal):
    case = on_a_row(1.5, mode="nearest", padding_mode="reflection")
    assert accepted("grid_sample", case, ROW, convention=convention) == legal


@pytest.mark.parametrize(("g", "legal"), [(0, [3]), (1e-9, [1.5, 3]), (-1e-5, [1.5])])
def test_the_slope_at_a_kink(g, legal):
    assert accepted("grid_sample_grad", on_a_row(g, ROW[:3]), [1.5, 2.25, 3], output=1) == legal


@pytest.mark.parametrize(("convention", "legal"), [("torchvision", [1]), ("paddle", [0])])
def test_the_slope_of_an_offset_at_minus_one(convention, legal):
    case = two_taps(offset=(0, -1, 0, 0))
    assert accepted("deform_conv2d_grad", case, [0, 0.5, 1], 1, 1, convention=convention) == legal


def test_both_slopes_of_a_location_at_minus_one_are_legal():
    case = two_levels(locations=((0.25, 0.5), (-0.5, 0.5)))
    assert accepted("ms_deform_attn_grad", case, [0, 25, 50], 1, 2) == [0, 50]


@pytest.mark.parametrize(
    ("cx", "angle", "legal"), [(3.5, 0, [4]), (3.5, 1, [0, 4]), (3.501, 1, [0]), (3.499, 1, [4])]
)
def test_a_rotated_sample_at_the_limit(cx, angle, legal):
    case = rotated((cx, 0.5, 1, 1, angle), bins=1)
    assert accepted("roi_align_rotated", case, [0, 2, 4]) == legal


@pytest.mark.parametrize(("width", "scale", "legal"), [(2, 0.5, [2]), (10, 0.1, [2, 2.125])])
def test_a_sample_count_at_a_whole_length(width, scale, legal):
    box = (1.5 / scale, 0.5 / scale, width, 0.25 / scale, 0)
    case = rotated(box, MAP[:, :, :1], bins=1, sampling_ratio=0, spatial_scale=scale)
    assert accepted("roi_align_rotated", case, [2, 2.0625, 2.125]) == legal


def test_a_point_that_rounding_may_take_anywhere_still_reads_the_map():
    case = on_a_row(1e30, (100, 101, 102, 103), padding_mode="reflection")
    assert accepted("grid_sample", case, [0, 100, 103, math.nan]) == [100, 103]


@pytest.mark.parametrize("name", NAMES)
def test_a_narrowed_case_computes_the_same_element(name):
    op, rng = OPERATORS[name], np.random.default_rng(0)
    for case in draw_cases(op, seed=3, count=DRAWS):
        for target in op.targets:
            for output, right in target.compute(case, op.reference.default_convention).items():
                if not right.size:
                    continue
                index = tuple(rng.integers(right.shape).tolist())
                narrow, place = op.hints.narrow(case, output, index)
                again = target.compute(revalidate(narrow), op.reference.default_convention)[output]
                room = 1e-6 * float(np.abs(right).max())
                assert again[place] == pytest.approx(right[index], abs=room), (case.id, output)
                assert op.hints.explain(case, output, index)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: on_a_row(math.nan), r"grid\[0, 0, 0, 0\] is nan"),
        (lambda: on_a_row(math.inf), "it must be finite"),
        (lambda: on_a_row(0, mode="linear"), "bilinear"),
        (lambda: rotated((1, 1, -1, 1, 0)), r"rois\[0, 2\] is -1.0; a width or height"),
        (lambda: rotated((1, 1, 2, 2)), "rois has shape"),
        (lambda: rotated((1, 1, 2, 2, math.inf)), r"rois\[0, 4\] is inf"),
        (lambda: two_taps(offset=(0, 0, 0)), "offset has 3 channels; it must have 2 × 2 taps"),
        (lambda: two_taps(mask=(1,)), "mask has shape"),
        (lambda: two_taps(strides=1), r"offset has shape .* \(1, 4, 2, 2\)"),
        (lambda: two_taps(strides=(2, 2, 2)), "must have 2 values, rows first"),
        (lambda: two_taps(dilations=3), "the dilated kernel does not fit"),
        (lambda: two_taps(weight=np.ones((1, 2, 1, 2))), "do not make whole groups"),
        (lambda: two_levels(shapes=((3, 3), (1, 1))), "counts 10 pixels; value has 7"),
        (lambda: two_levels(shapes=((1, 7), (0, 1))), r"spatial_shapes\[1, 0\] is 0"),
    ],
)
def test_invalid_input_is_named(build, message):
    with pytest.raises(roicheck.InputError, match=message):
        build()


def as_saved(case, left_out="", **more):
    inputs = {name: array for name, array in case.inputs.items() if name != left_out}
    return assemble("saved", case.op, case.attrs, inputs | more, Limits()).inputs


def test_the_forms_that_frameworks_save():
    rois = as_saved(rotated((0, 1, 2, 3, 4)), "batch_index", rois=np.float32([[0, 5, 6, 7, 8, 9]]))
    assert flat([rois["rois"], rois["batch_index"]]) == [[5, 6, 7, 8, 9], [0]]
    assert flat(as_saved(two_taps(), "mask", bias=np.zeros(1))["mask"]) == [[1, 1]]
    assert as_saved(two_levels(), level_start_index=np.array([0, 6])).keys() == (
        two_levels().inputs.keys()
    )
    with pytest.raises(roicheck.InputError, match="bias has shape"):
        as_saved(two_taps(), bias=np.ones(2))
    with pytest.raises(roicheck.InputError, match=r"level_start_index must be \[0, 6\]"):
        as_saved(two_levels(), level_start_index=np.array([0, 5]))
