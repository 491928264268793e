"""The built-in kernels of nms and box_iou_rotated, beyond the standard suite."""

import itertools
import re

import numpy as np
import pytest
from helpers import accepts, standard
from hollow_cuda import COMPUTE_CAPABILITY, launch_hollow, record_device

from roicheck import kernels
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.strategies import build_case
from roicheck.core.validation import cast_case
from roicheck.cpu import launch
from roicheck.cuda import runtime
from roicheck.ops import OPERATORS, TARGETS
from roicheck.ops.nms.cases import crowd, detections
from roicheck.runtime.bundled import launcher

NAMES = ["nms", "box_iou_rotated"]


def on_the_cpu(case):
    return getattr(kernels, case.op.name)(**case.inputs, **case.attrs)


@pytest.mark.parametrize("name", NAMES)
def test_drawn_cases_pass(name):
    for case in draw_cases(OPERATORS[name], seed=1, count=60):
        assert accepts(name, case, on_the_cpu), case.id


@pytest.mark.parametrize("threshold", [0, 0.02, 0.3, 0.9])
def test_nms_looks_far_enough_to_either_side(threshold):
    """Boxes of one height and of very unequal widths overlap as much as their left sides allow."""
    rng = np.random.default_rng(0)
    left, width = 300 * rng.random(400), 200 ** rng.random(400)
    rows = np.column_stack([left, 0 * left, left + width, 0 * left + 1])
    for mirrored, offset in itertools.product((False, True), repeat=2):
        boxes = rows[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] if mirrored else rows
        strategy = detections(lambda rng, b=boxes: b, iou_threshold=threshold, pixel_offset=offset)
        assert accepts("nms", build_case("", OPERATORS["nms"], strategy, 0), on_the_cpu)


@pytest.mark.parametrize("name", NAMES)
def test_threads_change_no_bit(name, monkeypatch):
    case = standard(f"{name}/awkward")
    alone = on_the_cpu(case)
    monkeypatch.setattr(launch, "THREADS", 3)
    monkeypatch.setattr(launch, "ELEMENTS_PER_SHARE", 1)
    assert np.array_equal(on_the_cpu(case), alone)


def test_nms_lists_each_box_at_most_once_whatever_it_is_given():
    inputs = build_case("", OPERATORS["nms"], detections(crowd(100)), 0).inputs
    for name in "boxes", "scores":
        inputs[name].flat[::7] = np.resize([np.nan, np.inf, -np.inf, 3e38], inputs[name].size)[::7]
    keep = np.empty(100, np.int32)
    launcher(TARGETS["nms"], "cpu")(**inputs, iou_threshold=0.5, pixel_offset=False, into=keep)
    kept = keep[keep != -1]
    assert 0 < len(kept) == len(set(kept) & set(range(100)))


def test_cuda_kernels_compile_without_slow_instructions(monkeypatch):
    launches, ptx = record_device(monkeypatch).launches, {}
    for name, dtype in itertools.product(NAMES, ["float32", "float16", "float64"]):
        launches.clear()
        launch_hollow(TARGETS[name], cast_case(standard(f"{name}/awkward"), np.dtype(dtype)))
        for made in launches:
            types = tuple(map(made.kernel.typeof_pyval, made.arguments))
            if (key := (made.name, types)) not in ptx:
                function = made.kernel.py_func
                ptx[key], _ = runtime.cuda.compile_ptx(function, types, cc=COMPUTE_CAPABILITY)
            assert not re.search(r"\b(div|rem)\.[su]64|\.local", ptx[key]), made.name
            assert dtype == "float64" or ".f64" not in ptx[key], f"{made.name} promotes to float64"
    names = {name.rpartition(".")[2] for name, _ in ptx}
    assert names == {"sort", "mark", "sweep", "compact", "pairwise"}


def test_empty_sets_launch_nothing(monkeypatch):
    launches = record_device(monkeypatch).launches
    names = "nms/no_boxes", "box_iou_rotated/no_rows", "box_iou_rotated/no_columns"
    for case in map(standard, names):
        launch_hollow(TARGETS[case.op.name], case)
    assert launches == []
