"""Check the CUDA launchers in Numba's simulator, and print the kernels that were launched.

The simulator must be chosen before Numba is imported, so test_cuda_kernels.py runs this in a
process of its own:

    NUMBA_ENABLE_CUDASIM=1 python tests/simulate_cuda_kernels.py THREADS_PER_BLOCK CASES_PER_FILE
"""

import importlib
import inspect
import itertools
import sys
import time
from pathlib import Path
from unittest.mock import patch

import h5py
import numpy as np

from roicheck.cuda import launch, runtime
from roicheck.cuda.distribute_fpn_proposals import TILE
from roicheck.cuda.roi_align import WIDE_GROUP
from roicheck.cuda.runtime import cuda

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


def call(name, arguments, into):
    module = importlib.import_module(f"roicheck.cuda.{name.removesuffix('_grad')}")
    launcher = getattr(module, name)
    arguments = arguments | {"into": into}
    launcher(**{key: arguments[key] for key in inspect.signature(launcher).parameters})
    return into


def run_both_ways(case):
    out = call(case["op"], case, np.full_like(case["grad_out"], np.nan))
    grad_x = call(case["op"] + "_grad", case, np.full_like(case["x"], np.nan))
    return out, grad_x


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


def widen(case):
    """Repeat the channels, each time with another factor, until they outnumber any thread's."""
    if case["op"] == "temporal_shift":
        return case
    copies = WIDE_GROUP // case["out"].shape[1] + 1
    wide = {
        name: np.concatenate([case[name] * (n + 1) for n in range(copies)], axis=1)
        for name in ("x", "out", "grad_out", "grad_x")
        if name in case
    }
    if "indices" in case:
        wide["indices"] = np.concatenate([case["indices"]] * copies, axis=1)
    if "output_channels" in case:
        wide["output_channels"] = case["output_channels"] * copies
    return case | wide


def assert_close(got, expected, tolerance=1e-5):
    assert got.shape == expected.shape
    assert abs(got - expected).max() <= tolerance * abs(expected).max()


def check_recorded(count):
    for stem in RECORDINGS:
        for case in map(widen, take(recorded_cases(stem), count)):
            out, grad_x = run_both_ways(case)
            assert_close(out, case["out"])
            assert_close(grad_x, case["grad_x"])


def check_max_mode(count):
    """No framework has this gradient, but each tie rule gives <g, F(x)> = <grad_x, x>."""
    cases = (case for case in recorded_cases("roi_align.mnn") if case["mode"] == "max")
    for case in map(widen, take(cases, count)):
        grad_out = np.random.default_rng(0).normal(size=case["out"].shape).astype(case["x"].dtype)
        out, grad_x = run_both_ways(case | {"grad_out": grad_out})
        assert_close(out, case["out"])
        assert_close((grad_x * case["x"]).sum(axis=(0, 2, 3)), (grad_out * out).sum(axis=(0, 2, 3)))


def check_float16_sums_in_float32():
    """One pixel receives 2048 and then ones, each of which a float16 sum would lose."""
    grad_out = np.ones((9, 1, 1, 1), np.float16)
    grad_out[0] = 2048
    case = {
        "op": "roi_pool",
        "x": np.full((1, 1, 1, 1), 3, np.float16),
        "rois": np.zeros((9, 4), np.float32),
        "batch_index": np.zeros(9, np.int32),
        "grad_out": grad_out,
        "pooled_height": 1,
        "pooled_width": 1,
        "spatial_scale": 1.0,
    }
    out, grad_x = run_both_ways(case)
    assert np.all(out == 3)
    assert grad_x.item() == 2056


def check_stable_sort():
    """Three tiles: one within an image, one across an image without boxes, and a partial one."""
    batch_index = np.repeat(np.int32([0, 2]), [TILE + 40, TILE - 10])
    boxes = len(batch_index)
    rng = np.random.default_rng(0)
    levels = rng.integers(0, 4, boxes)
    rois = np.zeros((boxes, 4), np.float32)
    rois[:, 2:] = (56 * 2**levels * rng.uniform(1.1, 1.9, boxes))[:, None]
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
    sorted_rois, restore_index, counts = call("distribute_fpn_proposals", arguments, into)
    order = np.argsort(levels, kind="stable")
    assert np.array_equal(sorted_rois, rois[order])
    assert np.array_equal(restore_index[:, 0], np.argsort(order))
    assert np.array_equal(counts.ravel(), np.bincount(levels * 3 + batch_index, minlength=12))


def check_threads_that_arrive_together_share_an_array():
    seen = []
    allocate = np.empty

    def allocate_slowly(*arguments):
        time.sleep(0.01)
        return allocate(*arguments)

    def note_the_array():
        seen.append(cuda.shared.array(4, np.int32))

    with patch.object(np, "empty", allocate_slowly):
        launch.launch_blocks(runtime.kernel(note_the_array), 1)
    assert len(seen) == launch.THREADS
    assert all(array is seen[0] for array in seen)


def take(cases, count):
    taken = list(itertools.islice(cases, count))
    assert len(taken) == count
    return taken


def print_launches():
    kernel_type = type(runtime.kernel(lambda: None))
    configure = kernel_type.__getitem__

    def print_and_configure(kernel, shape):
        print(f"{kernel.py_func.__module__}.{kernel.py_func.__name__}")
        return configure(kernel, shape)

    kernel_type.__getitem__ = print_and_configure


if __name__ == "__main__":
    assert runtime.SIMULATED
    assert "simulator" in runtime.missing()
    launch.THREADS, cases_per_file = map(int, sys.argv[1:])
    print_launches()
    check_recorded(cases_per_file)
    check_max_mode(cases_per_file)
    check_float16_sums_in_float32()
    check_stable_sort()
