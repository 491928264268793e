"""Check the CUDA launchers on the emulator, on what the standard suite does not have.

test_cuda_kernels.py runs this in a process of its own:

    python tests/emulate_cuda_kernels.py
"""

import importlib
import inspect
import itertools
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np
from emulated_calls import emulate
from helpers import standard

from roicheck.cuda import launch

DATA = Path(__file__).parent / "data"

# Recordings whose convention is the built-in one, wherever they are finite.
RECORDINGS = [
    "psroi_pool.paddle",
    "roi_align.torchvision",
    "roi_pool.torchvision",
    "ps_roi_align.torchvision",
    "unpool.paddle",
    "unpool3d.paddle",
    "temporal_shift.paddle",
]
BOX_OPERATORS = [
    {"op": "roi_align", "mode": "avg"},
    {"op": "roi_align", "mode": "max"},
    {"op": "roi_pool"},
    {"op": "psroi_pool"},
    {"op": "ps_roi_align"},
]

INVALID = {"is_valid": False}

rng = np.random.default_rng(0)


def module_of(name):
    return importlib.import_module(f"roicheck.cuda.{name.removesuffix('_grad')}")


def call(name, arguments, into):
    launcher = getattr(module_of(name), name)
    keys = inspect.signature(launcher).parameters.keys() | INVALID.keys()
    return emulate(launcher, into, **{key: arguments[key] for key in keys & arguments.keys()})


def forward(case):
    return call(case["op"], case, np.full_like(case["grad_out"], np.nan))


def gradients(case):
    """The gradient from each form that there is."""
    name = case["op"] + "_grad"
    has_both = "deterministic" in inspect.signature(getattr(module_of(name), name)).parameters
    return [
        call(name, case | {"deterministic": deterministic}, np.full_like(case["x"], np.nan))
        for deterministic in {False, has_both}
    ]


def box_case(operator, rois, batch_index=0, shape=(1, 1, 4, 5), bins=(2, 1), **changes):
    images, channels, height, width = shape
    planes = channels * (bins[0] * bins[1] if operator["op"].startswith("ps") else 1)
    case = {
        "x": rng.normal(size=(images, planes, height, width)).astype("f4"),
        "rois": np.float32(rois),
        "batch_index": np.full(len(rois), batch_index, np.int32),
        "grad_out": rng.normal(size=(len(rois), channels, *bins)).astype("f4"),
        "pooled_height": bins[0],
        "pooled_width": bins[1],
        "output_channels": channels,
        "spatial_scale": 1.0,
        "sampling_ratio": 2,
        "aligned": True,
    }
    return case | operator | changes


def recorded_cases(stem):
    """The recording's cases that have one right answer, and not a trivial one."""
    with h5py.File(DATA / f"{stem}.h5") as file:
        for group in file.values():
            case = dict(group.attrs)
            for name, dataset in (*group["inputs"].items(), *group["expected"].items()):
                case[name] = dataset[()].astype("i4") if dataset.dtype.kind == "i" else dataset[()]
            if case["out"].any() and np.all(abs(case["out"]) < 1e30) and not repeats_indices(case):
                yield case


def repeats_indices(case):
    if "indices" not in case:
        return False
    planes = case["indices"].reshape(np.prod(case["x"].shape[:2]), -1)
    return any(len(set(plane)) < len(plane) for plane in planes)


def take(cases, count):
    taken = list(itertools.islice(cases, count))
    assert len(taken) == count
    return taken


def assert_close(got, expected, tolerance=1e-5):
    assert got.shape == expected.shape
    assert abs(got - expected).max() <= tolerance * abs(expected).max()


def assert_adjoint(case, out):
    """<g, F(x)> = <grad_x, x> in each channel, for a linear F and for any rule for ties."""
    channels, found = out.shape[1], gradients(case)
    for grad_x in found:
        products = (grad_x * case["x"]).reshape(len(grad_x), channels, -1)
        assert_close(products.sum(axis=(0, 2)), (case["grad_out"] * out).sum(axis=(0, 2, 3)), 1e-4)
        assert_close(grad_x, found[0])


def check_recorded(count):
    for stem in RECORDINGS:
        for case in take(recorded_cases(stem), count):
            assert_close(forward(case), case["out"])
            for grad_x in gradients(case):
                assert_close(grad_x, case["grad_x"])
    for case in take((c for c in recorded_cases("roi_align.mnn") if c["mode"] == "max"), count):
        case["grad_out"] = rng.normal(size=case["out"].shape).astype(case["x"].dtype)
        assert_close(forward(case), case["out"])
        assert_adjoint(case, case["out"])


def check_more_channels_than_a_team_has_lanes():
    gathering = module_of("gathering")
    channels = max(gathering.PIXEL_TEAM * gathering.LANES, launch.GROUP) + 3
    factors = np.arange(1, channels + 1, dtype="f4")[:, None, None]
    for operator in BOX_OPERATORS:
        one = box_case(operator, [[0.3, 0.1, 2.6, 1.7]], 1, (2, 1, 2, 3))
        many = box_case(operator, one["rois"], 1, (2, channels, 2, 3))
        many["x"] = np.concatenate([one["x"] * factor for factor in factors], axis=1)
        out = forward(many)
        assert_close(out, forward(one) * factors)
        assert_adjoint(many, out)


def check_more_boxes_than_a_word_of_words():
    """Image 0 has boxes in the first word and 33 words on, image 1 none, and image 3 a few."""
    rois = np.tile(np.float32([-9, -9, -8, -8]), (34 * 32, 1))
    chosen = [0, 31, 32, 100, 500, 1023, 1024, 1087]
    rois[chosen] = rng.uniform([0, 0, 1, 1], [1, 1, 3, 2], (len(chosen), 4))
    batch_index = np.full(len(rois), 2, np.int32)
    batch_index[chosen] = 0, 0, 0, 3, 3, 0, 0, 0
    case = box_case({"op": "psroi_pool"}, rois, batch_index, (4, 1, 2, 3), (1, 1))
    few = case | {name: case[name][chosen] for name in ("rois", "batch_index", "grad_out")}
    assert np.array_equal(gradients(case), gradients(few))
    assert_adjoint(few, forward(few))


def check_both_psroi_pool_kernels_agree():
    rois = rng.uniform([-1, -1, 2, 2], [3, 3, 9, 7], (9, 4))
    case = box_case({"op": "psroi_pool"}, rois, rng.integers(0, 2, 9), (2, 3, 6, 7), (2, 1))
    outs = []
    for pixels_per_box in 0, 100:
        with patch.object(module_of("psroi_pool"), "PIXELS_PER_BOX", pixels_per_box):
            outs.append(forward(case))
    assert np.array_equal(*outs)


def check_invalid_boxes_neither_stray_nor_hang():
    extremes = np.float32([np.nan, np.inf, -np.inf, 3.4e38, -3.4e38, 2e9, -2e9, 1.5])
    pairs = np.array(list(itertools.product(extremes, repeat=2)))
    rois = np.stack([pairs, rng.permutation(pairs)], axis=2).reshape(-1, 4)
    batch_index = rng.choice([-1, 0, 2, 2**31 - 1, -(2**31)], len(rois))
    for operator in BOX_OPERATORS:
        for ratio in (0, 2) if "align" in operator["op"] else (0,):
            case = (
                box_case(operator, rois, batch_index, (2, 1, 2, 2), sampling_ratio=ratio) | INVALID
            )
            forward(case), gradients(case)


def check_infinities_reach_only_what_depends_on_them():
    """The boxes lie outside, on pixels (1, 1) to (2, 2), and on pixel (0, 0) alone."""
    for operator in BOX_OPERATORS:
        on_centres = "align" in operator["op"]  # with samples right on pixels, beside zero weights
        inner, corner = ([1, 1, 3, 3], [0.5] * 4) if on_centres else ([1, 1, 2, 2], [0] * 4)
        case = box_case(operator, [[-9, -9, -7, -7], inner, corner], bins=(1, 1))
        inside = np.zeros(case["x"].shape, bool)
        inside[..., 1:3, 1:3] = True
        out = forward(case | {"x": np.where(inside, case["x"], np.float32(-np.inf))})
        assert out.ravel().tolist() == [0, forward(case)[1].item(), -np.inf]

        case["grad_out"][[0, 2]] = np.inf
        for grad_x in gradients(case):
            assert np.argwhere(~np.isfinite(grad_x)).tolist() == [[0, 0, 0, 0]]


def check_float16_sums_in_float32():
    """One pixel receives 2048 and then ones, each of which a float16 sum would lose."""
    grad_out = np.ones((9, 1, 1, 1), np.float16)
    grad_out[0] = 2048
    x = np.full((1, 1, 1, 1), 3, np.float16)
    for operator in BOX_OPERATORS:
        case = box_case(operator, np.zeros((9, 4)), bins=(1, 1), x=x, grad_out=grad_out)
        assert np.all(forward(case) == 3)
        assert all(grad_x.item() == 2056 for grad_x in gradients(case))


def check_unpool_in_any_order():
    """A plane takes two turns of a block. One has rising indices, and one has them shuffled."""
    unpool = module_of("unpool")
    small = launch.GROUP * unpool.PLANE_THREADS + 5
    x = rng.normal(size=(1, 2, 1, small)).astype("f4")
    indices = np.int32([2 * np.arange(small), rng.permutation(2 * small)[:small]]).reshape(x.shape)
    expected = np.zeros((1, 2, 1, 2 * small + 70), "f4")
    np.put_along_axis(expected, indices, x, axis=3)
    case = {"op": "unpool", "x": x, "indices": indices, "grad_out": expected, "output_size": None}
    stray = indices.copy()
    stray[0, 0, 0, 3], stray[0, 1, 0, 0] = -1, 2**31 - 1
    for fewest_planes in 1, 3:
        with patch.object(unpool, "FEWEST_PLANES", fewest_planes):
            assert np.array_equal(forward(case), expected)
            forward(case | {"indices": stray} | INVALID)
    assert np.array_equal(gradients(case)[0], x)
    gradients(case | {"indices": stray} | INVALID)


def check_stable_sort():
    """Three stretches: one within an image, one across an empty image, and a partial one."""
    batch_index = np.repeat(np.int32([0, 2]), [3 * launch.THREADS, 2 * launch.THREADS - 1])
    boxes = len(batch_index)
    levels = rng.integers(0, 4, boxes)
    rois = np.zeros((boxes, 4), np.float32)
    rois[:, 2:] = (56 * 2**levels * rng.uniform(1.1, 1.9, boxes))[:, None]
    name = "distribute_fpn_proposals"
    arguments = {
        "rois": rois,
        "batch_index": batch_index,
        "min_level": 2,
        "max_level": 5,
        "refer_level": 4,
        "refer_scale": 224,
        "pixel_offset": False,
        "num_images": 3,
    }
    into = np.full_like(rois, np.nan), np.full((boxes, 1), -7, "i4"), np.full((4, 3), -7, "i4")
    with patch.object(module_of(name), "MOST_STRETCHES", 3):
        sorted_rois, restore_index, counts = call(name, arguments, into)
    order = np.argsort(levels, kind="stable")
    assert np.array_equal(sorted_rois, rois[order])
    assert np.array_equal(restore_index[:, 0], np.argsort(order))
    assert np.array_equal(counts.ravel(), np.bincount(levels * 3 + batch_index, minlength=12))

    rois = np.float32([[np.nan] * 4, [-3e38, -3e38, 3e38, 3e38], [0, 0, np.inf, 0]])
    invalid = {"rois": rois, "batch_index": np.int32([7, -1, 0])}
    call(name, arguments | invalid | INVALID, (sorted_rois[:3], restore_index[:3], counts))
    assert sorted(restore_index[:3, 0]) == [0, 1, 2]


def check_nms_and_iou_on_invalid_values():
    for case in map(standard, ["nms/chain", "box_iou_rotated/awkward"]):
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        for array in inputs.values():
            is_float = array.dtype.kind == "f"
            array.flat[::3] = [np.nan, np.inf, -np.inf, 3e38] if is_float else [-(2**31), 2**31 - 1]
        (spec,) = case.signature.outputs(case).values()
        call(case.op.name, inputs | case.attrs | INVALID, np.empty(*spec))


if __name__ == "__main__":
    check_recorded(3)
    check_more_channels_than_a_team_has_lanes()
    check_more_boxes_than_a_word_of_words()
    check_both_psroi_pool_kernels_agree()
    check_invalid_boxes_neither_stray_nor_hang()
    check_infinities_reach_only_what_depends_on_them()
    check_float16_sums_in_float32()
    check_unpool_in_any_order()
    check_stable_sort()
    check_nms_and_iou_on_invalid_values()
