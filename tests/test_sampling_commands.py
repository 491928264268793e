"""The sampling operators through diagnosis, shrinking, a starter in C and an export."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, standard

from roicheck.checks.verify import verify
from roicheck.commands.fuzz.shrinking import shrink
from roicheck.commands.selftest import faulty
from roicheck.commands.starters import starter
from roicheck.core.request import Request
from roicheck.ops import TARGETS
from roicheck.runtime.harness import Harness

pytestmark = pytest.mark.usefixtures("in_process")


def planted(name, fault_name, checks=("reference",)):
    """A function from a case to the result of a kernel that has this fault."""
    target = TARGETS[name]
    (fault,) = (fault for fault in target.op.hints.faults if fault.name == fault_name)
    impl = Harness(faulty(target, fault), fault_name, "cpu")
    return lambda case, **options: verify(Request(checks=checks), impl, target, case, **options)


def case_for(name, case):
    return standard(f"{TARGETS[name].op.name}/{case}")


@pytest.mark.parametrize(
    ("name", "fault", "case", "said"),
    [
        ("roi_align_rotated", "turned_backwards", "awkward", "matches clockwise=True"),
        ("roi_align_rotated", "angle_in_degrees", "awkward", "taken to be in degrees"),
        ("roi_align_rotated_grad", "gradient_overwritten", "identical", "it is next to box 0"),
        ("grid_sample", "halves_round_away", "nearest_zeros", "halves away from zero"),
        ("grid_sample", "mirrorings_in_int32", "far_away_reflection", "overflows int32"),
        ("grid_sample_grad", "clamp_slope_at_ends", "bilinear_border", "the clamp has slope 1"),
        ("deform_conv2d", "offsets_by_weight_group", "groups_2_offset_groups_3", "picks its"),
        ("deform_conv2d", "images_past_a_chunk", "images_33", "only the first 32 images"),
        ("deform_conv2d_grad", "grad_offset_unmasked", "awkward", "missing from grad_offset"),
        ("ms_deform_attn", "shapes_width_first", "awkward", "read as width, height"),
        ("ms_deform_attn_grad", "reduction_by_halves", "depth_71", "past a power of two"),
    ],
)
def test_the_diagnosis_says(name, fault, case, said):
    assert said in "\n".join(planted(name, fault)(case_for(name, case)).diagnosis)


@pytest.mark.parametrize(
    ("name", "fault", "wrong"),
    [
        ("roi_align_rotated_grad", "turned_backwards", {"grad_x"}),
        ("grid_sample_grad", "slope_per_pixel", {"grad_grid"}),
        ("deform_conv2d_grad", "grad_x_unmasked", {"grad_x"}),
        ("deform_conv2d_grad", "grad_offset_unmasked", {"grad_offset"}),
        ("deform_conv2d_grad", "grad_weight_unmasked", {"grad_weight"}),
        ("ms_deform_attn_grad", "slope_per_pixel", {"grad_locations"}),
        (
            "ms_deform_attn_grad",
            "weights_swapped",
            {"grad_value", "grad_locations", "grad_weights"},
        ),
    ],
)
def test_finite_differences_alone_find_the_wrong_gradient(name, fault, wrong):
    result = planted(name, fault, ("finite_difference",))(case_for(name, "awkward"))
    assert {check.output for check in result.checks if check.status == "fail"} == wrong


@pytest.mark.parametrize(
    ("name", "fault", "case", "most"),
    [
        ("roi_align_rotated_grad", "angle_in_degrees", "awkward", {"x": 4, "rois": 5}),
        ("grid_sample", "catmull_rom", "bicubic_awkward", {"x": 2, "grid": 2}),
        ("deform_conv2d", "first_offset_group", "groups_2_offset_groups_3", {"x": 4, "mask": 4}),
        ("ms_deform_attn_grad", "levels_overlap", "awkward", {"value": 4, "weights": 2}),
    ],
)
def test_a_failure_shrinks_to_a_few_numbers(name, fault, case, most):
    run = planted(name, fault)
    small = shrink(case_for(name, case), lambda case: run(case, diagnose=False).failed, 600)
    assert run(small).failed
    assert {key: max(small.inputs[key].size, size) for key, size in most.items()} == most


# One loop for both directions, in the manner of a CUDA kernel: a point at a time, in float32.
POINTS_IN_C = """
    int64_t point = 0;
    for (int64_t at = 0; at < images * queries * heads; at++) {
        int64_t start = at / (queries * heads) * pixels;
        for (int64_t level = 0; level < levels; level++) {
            int height = spatial_shapes[2 * level], width = spatial_shapes[2 * level + 1];
            for (int64_t p = 0; p < points; p++, point++) {
                float y = locations[2 * point + 1] * height - 0.5f;
                float x = locations[2 * point] * width - 0.5f;
                if (!(y > -1 && x > -1 && y < height && x < width)) continue;
                for (int i = 0; i < 2; i++) for (int j = 0; j < 2; j++) {
                    int row = (int)floorf(y) + i, column = (int)floorf(x) + j;
                    if (row < 0 || column < 0 || row >= height || column >= width) continue;
                    float wy = 1 - fabsf(y - row), wx = 1 - fabsf(x - column);
                    int64_t pixel = (start + row * width + column) * heads + at % heads;
                    for (int64_t d = 0; d < depths; d++) {
                        int64_t from = pixel * depths + d, to = at * depths + d;
                        EACH_TAP
                    }
                }
            }
            start += height * width;
        }
    }
    return ROICHECK_OK;
"""
BEFORE_AND_AT_EACH_TAP = {
    "ms_deform_attn": (
        "memset(output, 0, images * queries * channels * sizeof(float));",
        "output[to] += weights[point] * wy * wx * value[from];",
    ),
    "ms_deform_attn_grad": (
        """int64_t bytes = images * queries * heads * levels * points * sizeof(float);
        memset(grad_weights, 0, bytes), memset(grad_locations, 0, 2 * bytes);
        memset(grad_value, 0, images * pixels * channels * sizeof(float));""",
        """float g = weights[point] * grad_out[to];
        grad_value[from] += wy * wx * g;
        grad_weights[point] += wy * wx * value[from] * grad_out[to];
        grad_locations[2 * point] += (j ? width : -width) * wy * value[from] * g;
        grad_locations[2 * point + 1] += (i ? height : -height) * wx * value[from] * g;""",
    ),
}


@pytest.fixture
def attention_in_c(cli):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler")
    forward, gradient = (
        starter(TARGETS[name], "c").replace(
            "return ROICHECK_UNSUPPORTED;  // not written yet",
            before + POINTS_IN_C.replace("EACH_TAP", at_each_tap),
        )
        for name, (before, at_each_tap) in BEFORE_AND_AT_EACH_TAP.items()
    )
    includes = "#include <math.h>\n#include <string.h>\n"
    gradient = re.sub(r"ROICHECK_(PLUGIN|ACCEPTS).*", "", gradient)
    Path("attention.c").write_text(includes + forward + gradient)
    return "attention.c"


def test_a_starter_in_c_passes_once_filled_in(cli, attention_in_c):
    ran = cli("run --checks reference,finite_difference,memory,repeat --impl", attention_in_c)
    assert ran.status == 0
    assert {r["case"] for r in ran.results if r["status"] != "pass"} == {"ms_deform_attn/float64"}


def test_a_gradient_of_three_inputs_makes_the_round_trip_to_a_device(cli, attention_in_c):
    assert cli("export ms_deform_attn_grad --case simple --case exact --out trip").status == 0
    sources = [ROOT / "examples/offline_driver.c", attention_in_c]
    include = ROOT / "roicheck/include"
    subprocess.run(["cc", "-I", include, *sources, "-lm", "-o", "driver"], check=True)
    subprocess.run(["../driver"], cwd="trip", check=True)
    ran = cli("run --impl trip")
    assert (ran.status, len(ran.results)) == (0, 2)
    for result in ran.results:
        slopes = [check for check in result["checks"] if check["name"] == "finite_difference"]
        assert [check["status"] for check in slopes] == ["pass"] * 3
