"""What is particular to the built-in CPU kernels. The suites check their values."""

import importlib
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

from roicheck import geometry
from roicheck.cpu import launch
from roicheck.cpu.distribute_fpn_proposals import CHUNK, distribute_fpn_proposals
from roicheck.cpu.roi_pool import roi_pool_grad
from roicheck.cpu.unpool import CLEARED_AHEAD

ALIGN = {"sampling_ratio": 0, "aligned": True, "mode": "avg"}
BOX_OPERATORS = [
    pytest.param("roi_align", ALIGN, id="roi_align"),
    pytest.param("roi_align", ALIGN | {"mode": "max"}, id="roi_align_max"),
    pytest.param("roi_pool", {}, id="roi_pool"),
    pytest.param("psroi_pool", {}, id="psroi_pool"),
    pytest.param("ps_roi_align", {"sampling_ratio": 2}, id="ps_roi_align"),
]


def call(name, shape, *arrays, **attributes):
    module = importlib.import_module(f"roicheck.cpu.{name.removesuffix('_grad')}")
    into = np.full(shape, np.nan, arrays[0].dtype)
    getattr(module, name)(*arrays, into=into, **attributes)
    return into


def pool(op, attributes, x, rois, batch_index, grad_out):
    """The output and the gradient of a box operator, with the sizes that `grad_out` implies."""
    _, channels, height, width = grad_out.shape
    attributes = attributes | {"pooled_height": height, "pooled_width": width, "spatial_scale": 1}
    if op.startswith("ps"):
        attributes["output_channels"] = channels
    return (
        call(op, grad_out.shape, x, rois, batch_index, **attributes),
        call(f"{op}_grad", x.shape, x, rois, batch_index, grad_out, **attributes),
    )


def box_inputs(op, channels, boxes=40):
    rng = np.random.default_rng(0)
    planes = channels * 20 if op.startswith("ps") else channels
    corners = rng.uniform(-4, 12, (boxes, 2))
    rois = np.hstack([corners, corners + rng.uniform(0, 15, (boxes, 2))])
    return (
        rng.standard_normal((3, planes, 11, 13), np.float32),
        rois.astype(np.float32),
        rng.integers(0, 3, boxes, np.int32),
        rng.standard_normal((boxes, channels, 4, 5), np.float32),
    )


def assert_same_bits(got, expected):
    for ours, theirs in zip(got, expected, strict=True):
        assert ours.tobytes() == theirs.tobytes()


def assert_same_on_any_threads(monkeypatch, compute):
    monkeypatch.setattr(launch, "ELEMENTS_PER_SHARE", 1)
    monkeypatch.setattr(launch, "THREADS", 1)
    serial = compute()
    for threads in (2, 5):
        monkeypatch.setattr(launch, "THREADS", threads)
        assert_same_bits(compute(), serial)


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
def test_box_operators_ignore_the_thread_count(monkeypatch, op, attributes):
    inputs = box_inputs(op, channels=35)
    assert_same_on_any_threads(monkeypatch, lambda: pool(op, attributes, *inputs))


@pytest.mark.parametrize("failing_task", range(4))
def test_an_error_in_any_share_reaches_the_caller(monkeypatch, failing_task):
    def kernel(first, stop):
        if first <= failing_task < stop:
            raise MemoryError

    monkeypatch.setattr(launch, "THREADS", 3)
    with pytest.raises(MemoryError):
        launch.run_tasks(kernel, tasks=4, elements=4 * launch.ELEMENTS_PER_SHARE)


@pytest.mark.parametrize("sampling_ratio", [0, 1, 3])
def test_the_gradient_is_the_transpose_for_boxes_that_skip_repeat_or_reverse_columns(
    sampling_ratio,
):
    rng = np.random.default_rng(0)
    x, grad_out = rng.standard_normal((1, 3, 9, 90)), rng.standard_normal((60, 3, 2, 4))
    rois = rng.uniform(-0.2, 1.2, (60, 4)) * [90, 9, 90, 9]
    rois[::3, 2] = rois[::3, 0] + 0.7
    attributes = ALIGN | {"sampling_ratio": sampling_ratio}
    out, grad_x = pool("roi_align", attributes, x, rois, np.zeros(60, np.int32), grad_out)
    assert np.vdot(grad_x, x) == pytest.approx(np.vdot(out, grad_out), rel=1e-11)


def test_unpool_ignores_the_thread_count(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((3, 7, 5, 6), np.float32)
    grad_out = rng.standard_normal((3, 7, 6, 8), np.float32)
    indices = rng.integers(0, 48, x.shape, np.int32)
    assert_same_on_any_threads(
        monkeypatch,
        lambda: (
            call("unpool", grad_out.shape, x, indices, output_size=(6, 8)),
            call("unpool_grad", x.shape, x, indices, grad_out, output_size=(6, 8)),
        ),
    )


@pytest.mark.parametrize("data_format", ["NCHW", "NHWC"])
def test_temporal_shift_ignores_the_thread_count(monkeypatch, data_format):
    x = np.random.default_rng(0).standard_normal((21, 9, 5, 10), np.float32)
    attributes = {"seg_num": 7, "shift_ratio": 0.3, "data_format": data_format}
    assert_same_on_any_threads(
        monkeypatch, lambda: [call("temporal_shift", x.shape, x, **attributes)]
    )


def test_distribute_fpn_proposals_is_stable_across_chunks_and_threads(monkeypatch):
    rng = np.random.default_rng(0)
    count = 2 * CHUNK + 5
    levels = rng.integers(0, 4, count)
    batch_index = np.sort(rng.integers(0, 3, count, np.int32))
    rois = np.zeros((count, 4), np.float32)
    rois[:, 2:] = 56 * 2 ** levels[:, None] * rng.uniform(1.1, 1.9, (count, 2))

    def distribute():
        into = np.zeros_like(rois), np.zeros((count, 1), np.int32), np.ones((4, 3), np.int32)
        distribute_fpn_proposals(
            rois,
            batch_index,
            min_level=2,
            max_level=5,
            refer_level=4,
            refer_scale=224,
            pixel_offset=False,
            num_images=3,
            into=into,
        )
        return into

    sorted_rois, restore_index, counts = distribute()
    assert np.array_equal(sorted_rois, rois[np.argsort(levels, kind="stable")])
    assert np.array_equal(sorted_rois[restore_index[:, 0]], rois)
    assert np.array_equal(counts.ravel(), np.bincount(levels * 3 + batch_index))
    assert_same_on_any_threads(monkeypatch, distribute)


@pytest.mark.parametrize("order", [np.sort, np.array, lambda drawn: np.sort(drawn)[::-1]])
@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_unpool_clears_every_gap_and_no_value(order, dtype):
    width = 40 * CLEARED_AHEAD
    indices = order(np.random.default_rng(0).choice(width, 50, replace=False)).astype(np.int32)
    x = np.arange(1, 51, dtype=dtype).reshape(1, 1, 1, -1)
    expected = np.zeros(width, dtype)
    expected[indices] = x.ravel()
    out = call("unpool", (1, 1, 1, width), x, indices.reshape(x.shape), output_size=(1, width))
    assert np.array_equal(out.ravel(), expected)


def test_roi_pool_grad_refuses_a_plane_that_int32_cannot_number():
    x = np.broadcast_to(np.float32(0), (1, 1, 2**16, 2**15))
    with pytest.raises(NotImplementedError, match="int32"):
        roi_pool_grad(x, None, None, None, pooled_height=1, pooled_width=1, spatial_scale=1, into=x)


def test_temporal_shift_layouts_agree():
    x = np.random.default_rng(0).standard_normal((6, 37, 41, 53), np.float32)
    attributes = {"seg_num": 3, "shift_ratio": 0.3}
    nchw = call("temporal_shift", x.shape, x, data_format="NCHW", **attributes)
    x = x.transpose(0, 2, 3, 1).copy()
    nhwc = call("temporal_shift", x.shape, x, data_format="NHWC", **attributes)
    assert np.array_equal(nhwc, nchw.transpose(0, 2, 3, 1))


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
@pytest.mark.parametrize("channels", [1, 3, 15])
def test_a_narrow_tile_equals_the_same_channels_of_a_full_one(op, attributes, channels):
    x, rois, batch_index, grad_out = box_inputs(op, channels=16)
    planes = x.shape[1] // 16 * channels
    out, grad_x = pool(op, attributes, x, rois, batch_index, grad_out)
    narrow = x[:, :planes].copy(), rois, batch_index, grad_out[:, :channels].copy()
    assert_same_bits(pool(op, attributes, *narrow), (out[:, :channels], grad_x[:, :planes]))


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
def test_float16_is_float32_rounded_once(op, attributes):
    x, rois, batch_index, grad_out = box_inputs(op, channels=3)
    x, grad_out = x.astype(np.float16), grad_out.astype(np.float16)
    wide = pool(
        op, attributes, x.astype(np.float32), rois, batch_index, grad_out.astype(np.float32)
    )
    rounded = [array.astype(np.float16) for array in wide]
    assert_same_bits(pool(op, attributes, x, rois, batch_index, grad_out), rounded)


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
def test_enormous_boxes_finish_with_finite_results(op, attributes):
    x, rois, batch_index, grad_out = box_inputs(op, channels=2, boxes=4)
    rois[:] = [[-1e30, -1e30, 1e30, 1e30], [0, 0, 1e30, 5], [1e30] * 4, [-3e38, 0, 3e38, 3e38]]
    for result in pool(op, attributes, x, rois, batch_index, grad_out):
        assert np.isfinite(result).all()


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("start", [-3, -100.25, -250, -500.5])
def test_skipping_samples_far_outside_the_map_changes_nothing(mode, start):
    """Adaptive bins far larger than the map skip samples; a fixed count of as many does not."""
    x, rois, batch_index, grad_out = box_inputs("roi_align", channels=2, boxes=1)
    rois[0] = start, start, start + 5 * 127.5, start + 4 * 127.5
    inputs = -np.abs(x) * np.float32([1, -1])[:, None, None], rois, batch_index, grad_out
    adaptive = ALIGN | {"mode": mode}
    fixed = adaptive | {"sampling_ratio": 128}
    assert_same_bits(pool("roi_align", adaptive, *inputs), pool("roi_align", fixed, *inputs))


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_a_forked_child_gets_threads_of_its_own(monkeypatch):
    monkeypatch.setattr(launch, "ELEMENTS_PER_SHARE", 1)
    monkeypatch.setattr(launch, "THREADS", 2)
    arguments = "roi_pool", {}, *box_inputs("roi_pool", channels=3)
    in_parent = pool(*arguments)
    with multiprocessing.get_context("fork").Pool(1) as child:
        assert_same_bits(child.apply_async(pool, arguments).get(timeout=60), in_parent)


def test_a_second_process_loads_kernels_from_the_disk_cache():
    pool("roi_align", ALIGN, *box_inputs("roi_align", channels=1))
    script = """
import numpy as np
from roicheck.cpu import roi_align

x = np.ones((1, 1, 1, 1), np.float32)
roi_align.roi_align(
    x, np.ones((1, 4), np.float32), np.zeros(1, np.int32), pooled_height=1, pooled_width=1,
    spatial_scale=1.0, sampling_ratio=1, aligned=False, mode="max", into=x.copy(),
)
assert roi_align._forward.stats.cache_hits and not roi_align._forward.stats.cache_misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_round_half_away(real):
    below_half = np.nextafter(real(0.5), real(0))
    largest_half = real(2.0 ** np.finfo(real).nmant - 0.5)
    odd_and_whole = real(2.0 ** np.finfo(real).nmant + 1)
    for value, expected in [
        (0.5, 1),
        (2.5, 3),
        (below_half, 0),
        (largest_half, largest_half + real(0.5)),
        (odd_and_whole, odd_and_whole),
        (1e30, 1e30),
    ]:
        for sign in (1, -1):
            rounded = geometry.round_half_away(real(sign * value))
            assert type(rounded) is real
            assert rounded == real(sign * expected)


@pytest.mark.parametrize(
    ("position", "expected"),
    [
        (np.nextafter(np.float32(-1), np.float32(-2)), (False, 0, 0, 0, 0)),
        (-1, (True, 0, 1, 1, 0)),
        (1.25, (True, 1, 2, 0.75, 0.25)),
        (4, (True, 3, 3, 1, 0)),
        (np.nextafter(np.float32(4), np.float32(5)), (False, 0, 0, 0, 0)),
        (np.nan, (False, 0, 0, 0, 0)),
    ],
)
def test_bilinear_tap_at_the_borders(position, expected):
    assert geometry.bilinear_tap(np.float32(position), 4) == expected


def test_windows_are_clipped_before_they_become_integers():
    huge = np.float32(1e30)
    assert geometry.psroi_pool_window(-huge, huge, 9) == (0, 9)
    assert geometry.psroi_pool_window(huge, huge, 9) == (9, 9)
    assert geometry.roi_pool_window(np.float32(2), huge, 0, 2, 9) == (2, 9)
    assert geometry.roi_pool_window(-huge, huge, 1, 2, 9) == (0, 9)


@pytest.mark.parametrize(
    ("side", "level"), [(0, 2), (111.9, 2), (112, 3), (224, 4), (448, 5), (1e30, 5)]
)
def test_a_box_on_a_boundary_goes_to_the_upper_level(side, level):
    assert geometry.fpn_level(np.float32(side), 2, 5, 4, 224) == level
