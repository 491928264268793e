"""The CPU kernels that sample at arbitrary points. The suites check their values."""

import numpy as np
import pytest
import tap_problems as problems

from roicheck import kernels
from roicheck.cpu import deform_conv2d, launch, roi_align_rotated
from roicheck.cpu.lanes import LANES
from roicheck.cpu.product import DEPTH, PANEL, ROWS

each_operator = pytest.mark.parametrize("build", problems.BUILDERS)


def bits(arrays):
    return [array.tobytes() for array in arrays]


@each_operator
def test_any_number_of_threads_gives_the_same_bits(monkeypatch, build):
    problem = build(channels=54, rows=40)
    monkeypatch.setattr(deform_conv2d, "BLAS_PANEL", 16)
    monkeypatch.setattr(launch, "ELEMENTS_PER_SHARE", 1)
    results = []
    for threads in 1, 2, 5:
        monkeypatch.setattr(launch, "THREADS", threads)
        results.append(bits(problem.run()))
    assert results[0] == results[1] == results[2]


@each_operator
def test_gradients_are_the_transpose_of_the_output(build):
    """With enough points and channels for several blocks and tiles, and a part of each."""
    problem = build(channels=54, rows=101)
    out, *grads = problem.run()
    scale = abs(out * problem.grad_out).sum()
    for name, grad in zip(problem.differentiated, grads, strict=True):
        if name != problem.coordinates:
            mismatch = (grad * problem.inputs[name]).sum() - (out * problem.grad_out).sum()
            assert abs(mismatch) < 1e-6 * scale, name


@each_operator
def test_float16_is_float32_rounded_once(build):
    narrow = build().astype(np.float16)
    for got, wide in zip(narrow.run(), narrow.astype(np.float32).run(), strict=True):
        assert np.array_equal(got, wide.astype(got.dtype))


@pytest.mark.parametrize("problem", [*problems.empty_problems()], ids=lambda problem: problem.op)
def test_empty_sums_are_zero(problem):
    assert not any(result.any() for result in problem.run())


@pytest.mark.parametrize(
    "problem",
    [*(build() for build in problems.BUILDERS), problems.grid_sample("bicubic", "reflection")],
    ids=lambda problem: problem.op,
)
def test_invalid_input_leaves_the_next_call_right(problem):
    """The emulator's test of the same inputs has bounds checks."""
    before = bits(problem.run())
    for invalid in problems.with_invalid_values(problem):
        invalid.run()
    assert bits(problem.run()) == before


def test_an_infinite_grad_out_reaches_only_the_nearest_pixel():
    x, grid = np.zeros((1, 1, 2, 2), np.float32), np.full((1, 1, 1, 2), -0.5, np.float32)
    grad_x, _ = kernels.grid_sample_grad(x, grid, np.float32([[[[np.inf]]]]), mode="nearest")
    assert grad_x.ravel().tolist() == [np.inf, 0, 0, 0]


@each_operator
def test_nan_reaches_only_what_depends_on_it(build):
    problem = build()
    features = problem.inputs[problem.features]

    def results_for(values):
        out, _, *other_grads = problem.with_inputs(**{problem.features: values}).run()
        return out, *other_grads

    for element in 0, features.size // 3, features.size - 1:
        unit = np.zeros_like(features)
        unit.flat[element] = 1
        poisoned = np.where(unit, np.nan, features)
        influence, reached = results_for(unit), results_for(poisoned)
        for depends, result in zip(influence, reached, strict=True):
            assert np.array_equal(np.isnan(result), depends != 0)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("corners", [False, True])
def test_huge_grid_values_are_exact(mode, corners):
    def run(padding, gx):
        problem = problems.grid_sample(mode, padding, corners)
        grid = problem.inputs["grid"].copy()
        grid[..., 0] = gx
        return bits(problem.with_inputs(grid=grid).run()[:2])

    assert run("reflection", 2**21 + 0.25) == run("reflection", 0.25)
    assert run("reflection", -1e38) == run("reflection", 0)
    assert run("border", 1e38) == run("border", 100)
    assert run("zeros", -(2**31)) == run("zeros", -100)


def test_a_box_far_larger_than_the_map_averages_all_its_samples():
    """10¹⁰ samples, one for each pixel. The 7×8 of them within the map's limits give 1."""
    problem = problems.roi_align_rotated(images=1, channels=1, rows=1)
    problem.attributes.update(pooled_height=1, pooled_width=1, spatial_scale=1)
    problem = problem._replace(grad_out=np.ones((1, 1, 1, 1), np.float32)).with_inputs(
        x=np.ones((1, 1, 5, 6), np.float32), rois=np.float32([[0, 0, 1e5, 1e5, 0]])
    )
    out, grad_x = problem.run()
    assert out.item() == pytest.approx(56e-10, rel=1e-5)
    assert grad_x.sum() == pytest.approx(56e-10, rel=1e-5)


def test_batches_of_boxes_change_no_bit(monkeypatch):
    problem = problems.roi_align_rotated(rows=20)
    whole = bits(problem.run())
    monkeypatch.setattr(roi_align_rotated, "SAMPLES_PER_BATCH", 50)
    assert bits(problem.run()) == whole


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(12))
def test_deform_conv2d_with_zero_offsets_is_an_exact_convolution(seed, dtype):
    """The sizes fall on both sides of a tile, a panel and the blocks of the product."""
    rng = np.random.default_rng(seed)
    groups, sets = map(int, rng.choice([1, 2, 3], 2))
    channels = groups * sets * rng.choice([1, LANES - 1, LANES + 1, DEPTH // 3 + 1])
    filters = rng.choice([1, ROWS - 1, ROWS, 2 * ROWS + 1])
    outputs = rng.choice([1, PANEL - 1, PANEL, 2 * PANEL + 1])
    x = rng.integers(-4, 5, (2, channels, 1, outputs + 2))
    weight = rng.integers(-4, 5, (groups, filters, channels // groups, 3))
    mask = rng.integers(-2, 3, (2, sets, 3, outputs))
    windows = np.lib.stride_tricks.sliding_window_view(x[:, :, 0], outputs, axis=2)
    samples = windows * mask.repeat(channels // sets, axis=1)
    expected = np.einsum("gfct,ngctq->ngfq", weight, samples.reshape(2, groups, -1, 3, outputs))

    out = kernels.deform_conv2d(
        x.astype(dtype),
        np.zeros((2, 6 * sets, 1, outputs), dtype),
        weight.reshape(groups * filters, -1, 1, 3).astype(dtype),
        mask.reshape(2, -1, 1, outputs).astype(dtype),
    )
    assert np.array_equal(out, expected.reshape(2, -1, 1, outputs))
