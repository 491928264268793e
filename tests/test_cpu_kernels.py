"""What is particular to the built-in CPU kernels. The suites check their values."""

import importlib
import itertools
import multiprocessing
import subprocess
import sys

import numpy as np
import pytest

from roicheck.cpu import launch
from roicheck.cpu.distribute_fpn_proposals import CHUNK, distribute_fpn_proposals
from roicheck.cpu.psroi_pool import psroi_pool_grad
from roicheck.cpu.roi_pool import roi_pool_grad
from roicheck.cpu.tiles import BLOCK_PIXELS
from roicheck.cpu.unpool import CLEARED_AHEAD, unpool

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


def distribute(rois, batch_index):
    into = np.zeros_like(rois), np.zeros((len(rois), 1), np.int32), np.ones((4, 3), np.int32)
    levels = {"min_level": 2, "max_level": 5, "refer_level": 4, "refer_scale": 224}
    distribute_fpn_proposals(
        rois, batch_index, **levels, pixel_offset=False, num_images=3, into=into
    )
    return into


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


@pytest.mark.parametrize("threads", [2, 5])
@pytest.mark.parametrize("tasks", [2, 7, 66, 10**6 + 1])
def test_shares_cover_every_task_once_and_shrink(monkeypatch, threads, tasks):
    shares = []
    monkeypatch.setattr(launch, "THREADS", threads)
    elements = 100 * launch.ELEMENTS_PER_SHARE
    launch.run_tasks(lambda *share: shares.append(share), tasks=tasks, elements=elements)
    firsts, stops = np.transpose(sorted(shares))
    assert [*firsts, tasks] == [0, *stops]
    sizes = stops - firsts
    assert (np.diff(sizes) <= 0).all() and 0 < sizes[-1] <= tasks / 100 + 1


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

    sorted_rois, restore_index, counts = distribute(rois, batch_index)
    assert np.array_equal(sorted_rois, rois[np.argsort(levels, kind="stable")])
    assert np.array_equal(sorted_rois[restore_index[:, 0]], rois)
    assert np.array_equal(counts.ravel(), np.bincount(levels * 3 + batch_index))
    assert_same_on_any_threads(monkeypatch, lambda: distribute(rois, batch_index))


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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [15, 31, 32, 33, 48, BLOCK_PIXELS + 16, 2 * BLOCK_PIXELS + 23])
def test_a_gradient_fills_its_planes_and_no_more_at_any_alignment(dtype, width):
    """With a box on each pixel, the gradient is `grad_out` transposed."""
    rois = (np.arange(width)[:, None] * [1, 0, 1, 0]).astype(dtype)
    grad_out = np.random.default_rng(0).standard_normal((width, 35, 1, 1)).astype(dtype)
    sizes = {"pooled_height": 1, "pooled_width": 1, "spatial_scale": 1, "output_channels": 35}
    for offset in range(16):
        buffer = np.full(grad_out.size + 32, 7, dtype)
        into = buffer[offset : offset + grad_out.size].reshape(1, 35, 1, width)
        psroi_pool_grad(into, rois, np.zeros(width, np.int32), grad_out, into=into, **sizes)
        assert np.array_equal(into[0, :, 0], grad_out[:, :, 0, 0].T)
        assert np.count_nonzero(buffer == 7) == 32


def fenced(array):
    """A copy between two runs of NaN, and a test that those are intact."""
    buffer = np.full(3 * array.size, np.nan, array.dtype)
    inside = buffer[array.size : 2 * array.size].reshape(array.shape)
    inside[...] = array
    return inside, lambda: np.isnan(buffer.reshape(3, -1)[::2]).all()


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
@pytest.mark.parametrize("channels", [2, 17])
def test_invalid_boxes_leave_the_valid_ones_alone(op, attributes, channels):
    ends = [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, 3]
    pairs = np.array(list(itertools.product(ends, ends)), np.float32)
    wild = np.vstack([pairs.repeat(2, axis=1), np.insert(pairs, [1, 2], [1, 6], axis=1)])
    x, rois, batch_index, grad_out = box_inputs(op, channels, boxes=len(wild) + 15)
    valid = rois[-10:], batch_index[-10:], grad_out[-10:]
    rois[: len(wild)], grad_out[:-10] = wild, 0
    batch_index[-15:-10] = -1, 3, -4, 2**31 - 1, -(2**31)
    out, grad_x = pool(op, attributes, x, rois, batch_index, grad_out)
    expected = pool(op, attributes, x, *valid)
    assert np.array_equal(out[-10:], expected[0]) and np.array_equal(grad_x, expected[1])
    assert np.abs(out[: len(wild)]).max() <= np.abs(x).max()


@pytest.mark.parametrize("index_type", [np.int32, np.int64])
def test_unpool_ignores_indices_outside_the_plane(index_type):
    limits = np.iinfo(index_type)
    indices = np.array([[[[-1, 6, 2, limits.max, limits.min, limits.max // 2 + 2]]]], index_type)
    x = np.arange(1, 7, dtype=np.float32).reshape(indices.shape)
    out, is_intact = fenced(x)
    unpool(x, indices, output_size=(1, 6), into=out)
    assert out.ravel().tolist() == [0, 0, 3, 0, 0, 0] and is_intact()
    grad_x = call("unpool_grad", x.shape, x, indices, fenced(x)[0], output_size=(1, 6))
    assert grad_x.ravel().tolist() == [0, 0, 3, 0, 0, 0]


@pytest.mark.parametrize("image", [-1, 3, 2**31 - 1, -(2**31)])
def test_distribute_fpn_proposals_refuses_an_image_that_does_not_exist(image):
    with pytest.raises(IndexError, match="batch_index"):
        distribute(np.ones((2, 4), np.float32), np.int32([0, image]))


def test_distribute_fpn_proposals_keeps_every_non_finite_box():
    ends = [np.nan, np.inf, -np.inf, 3e38, -3e38]
    rois = np.array(list(itertools.product(ends, repeat=4)), np.float32)
    sorted_rois, restore_index, counts = distribute(rois, np.zeros(len(rois), np.int32))
    assert_same_bits([sorted_rois[restore_index[:, 0]]], [rois])
    assert counts.sum() == len(rois)


def awkward_inputs(op, channels):
    """Boxes outside the map, across its borders, and with samples exactly on pixels."""
    x, rois, batch_index, grad_out = box_inputs(op, channels, boxes=12)
    rois[:4] = [[-30, -30, -20, -20], [-9, -9, 6, 3], [0, 0, 5, 4], [1, 1, 11, 9]]
    return x, rois, batch_index * 0, grad_out


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
@pytest.mark.parametrize("channels", [2, 17])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_non_finite_pixel_reaches_only_the_outputs_that_depend_on_it(
    op, attributes, channels, value
):
    x, *others = awkward_inputs(op, channels)
    planes = slice(0, x.shape[1] // channels)
    for row, column in [(0, 0), (2, 3), (10, 12)]:
        x[0, planes, row, column] = 1e20
        finite, _ = pool(op, attributes, x, *others)
        x[0, planes, row, column] = value
        out, _ = pool(op, attributes, x, *others)
        x[0, planes, row, column] = 0
        depends = finite > 1e6
        assert np.array_equal(out[~depends], finite[~depends])
        assert np.isnan(value) or np.isposinf(out[depends]).all()


@pytest.mark.parametrize(("op", "attributes"), BOX_OPERATORS)
@pytest.mark.parametrize("channels", [2, 17])
@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_a_non_finite_gradient_reaches_only_the_pixels_of_its_bin(op, attributes, channels, value):
    *others, grad_out = awkward_inputs(op, channels)
    grad_out[:6, 0, ::2, ::2] = 1e20
    _, finite = pool(op, attributes, *others, grad_out)
    grad_out[:6, 0, ::2, ::2] = value
    _, grad_x = pool(op, attributes, *others, grad_out)
    assert (finite > 1e6).any()
    np.testing.assert_array_equal(grad_x, np.where(finite > 1e6, value, finite))


def test_roi_pool_of_negative_infinity_picks_the_first_pixel():
    x, rois = np.full((1, 1, 3, 3), -np.inf, np.float32), np.float32([[1, 1, 2, 2]])
    out, grad_x = pool("roi_pool", {}, x, rois, np.int32([0]), np.ones((1, 1, 1, 1), np.float32))
    assert out.item() == -np.inf
    assert grad_x.ravel().tolist() == [0, 0, 0, 0, 1, 0, 0, 0, 0]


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
    spatial_scale=1.0, sampling_ratio=1, aligned=False, mode="avg", into=x.copy(),
)
assert roi_align._forward.stats.cache_hits and not roi_align._forward.stats.cache_misses
"""
    subprocess.run([sys.executable, "-c", script], check=True)
