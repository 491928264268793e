"""What can be shown about the CUDA kernels without a GPU.

The launchers run on numba-cuda's real device arrays, with no memory behind them, while their
launches are recorded instead of made. Values are checked in the simulator.
"""

import ast
import importlib
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hollow_cuda import COMPUTE_CAPABILITY, hollow_array, record_device

from roicheck.cuda import launch, runtime

ROOT = Path(__file__).parents[1]

MODULES = [
    "buffers",
    "distribute_fpn_proposals",
    "ps_roi_align",
    "psroi_pool",
    "roi_align",
    "roi_pool",
    "temporal_shift",
    "unpool",
]

# Found in the source, so that a kernel which nothing launches is noticed.
KERNELS = {
    f"roicheck.cuda.{path.stem}.{node.name}"
    for path in (Path(runtime.__file__).with_name(f"{module}.py") for module in MODULES)
    for node in ast.parse(path.read_text(encoding="utf-8")).body
    if "kernel" in map(ast.unparse, getattr(node, "decorator_list", []))
}
CONVERT = "roicheck.cuda.buffers.convert"


@pytest.fixture
def launches(monkeypatch):
    return record_device(monkeypatch).launches


def call(name, **arguments):
    module = importlib.import_module(f"roicheck.cuda.{name.removesuffix('_grad')}")
    launcher = getattr(module, name)
    keys = inspect.signature(launcher).parameters
    for deterministic in {False, "deterministic" in keys}:
        arguments["deterministic"] = deterministic
        assert launcher(**{key: arguments[key] for key in keys}) is None


def call_both_ways(op, x, out, **arguments):
    call(op, x=x, into=out, **arguments)
    call(f"{op}_grad", x=x, grad_out=out, into=x, **arguments)


def call_box_operators(dtype, boxes=3, images=2, channels=5, side=6):
    box_type = np.promote_types(dtype, np.float32)
    out = hollow_array((boxes, channels, 2, 3), dtype)
    plain = hollow_array((images, channels, side, side), dtype)
    position_sensitive = hollow_array((images, channels * 6, side, side), dtype)
    arguments = {
        "rois": hollow_array((boxes, 4), box_type),
        "batch_index": hollow_array(boxes, np.int32),
        "pooled_height": 2,
        "pooled_width": 3,
        "spatial_scale": 0.25,
        "sampling_ratio": 2,
        "aligned": True,
        "output_channels": channels,
    }
    call_both_ways("roi_align", plain, out, mode="avg", **arguments)
    call_both_ways("roi_align", plain, out, mode="max", **arguments)
    call_both_ways("roi_pool", plain, out, **arguments)
    call_both_ways("psroi_pool", position_sensitive, out, **arguments)
    call_both_ways("ps_roi_align", position_sensitive, out, **arguments)


def call_moving_operators(dtype, images=2, channels=5, side=6):
    for op, axes in ("unpool", 2), ("unpool3d", 3):
        x = hollow_array((images, channels, *[side] * axes), dtype)
        out = hollow_array((images, channels, *[side + 1] * axes), dtype)
        indices = hollow_array(x.shape, np.int32)
        call_both_ways(op, x, out, indices=indices, output_size=out.shape[2:])
    x = hollow_array((images, channels, side, side), dtype)
    for layout in "NCHW", "NHWC":
        call_both_ways("temporal_shift", x, x, seg_num=2, shift_ratio=0.25, data_format=layout)


def call_distribute(dtype, boxes=3):
    rois = hollow_array((boxes, 4), np.promote_types(dtype, np.float32))
    call(
        "distribute_fpn_proposals",
        rois=rois,
        batch_index=hollow_array(boxes, np.int32),
        min_level=2,
        max_level=5,
        refer_level=4,
        refer_scale=224,
        pixel_offset=True,
        num_images=2,
        into=(rois, hollow_array((boxes, 1), np.int32), hollow_array((4, 2), np.int32)),
    )


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_every_kernel_compiles_for_the_arguments_it_is_given(launches, dtype):
    call_box_operators(dtype)
    call_moving_operators(dtype)
    call_distribute(dtype)
    assert {made.name for made in launches} == KERNELS - (
        {CONVERT} if dtype != "float16" else set()
    )

    signatures = {
        (made.name, made.kernel, tuple(map(made.kernel.typeof_pyval, made.arguments)))
        for made in launches
    }
    for name, kernel, types in signatures:
        ptx, _ = runtime.cuda.compile_ptx(kernel.py_func, types, cc=COMPUTE_CAPABILITY)
        assert ".entry" in ptx
        assert ".local" not in ptx, f"{name} keeps an array in memory, not in registers"
        if dtype != "float64":
            assert ".f64" not in ptx, f"{name} promotes to float64"


def test_rounded_product_is_not_fused_into_a_later_sum(launches):
    from numba import float32

    from roicheck.cuda.geometry import rounded_product

    def edge(values):
        values[0] = rounded_product(values[1], values[2]) + values[3]

    ptx, _ = runtime.cuda.compile_ptx(edge, (float32[::1],), cc=COMPUTE_CAPABILITY)
    assert re.findall(r"\b(mul|fma|add)(?:\.rn)?\.f32", ptx) == ["fma", "add"]
    assert re.search(r"fma\.rn\.f32.*, 0f00000000;", ptx)


def test_no_boxes_only_clear_the_gradients_and_counts(launches):
    call_box_operators("float32", boxes=0)
    call_distribute("float32", boxes=0)
    assert launches == []


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_empty_tensors_launch_nothing(launches, dtype):
    call_box_operators(dtype, boxes=0, images=0)
    call_moving_operators(dtype, images=0)
    assert launches == []


def test_huge_tensors_stay_within_the_launch_limits(launches):
    call_box_operators("float16", boxes=2**31 - 1, channels=2**12, side=2**12)
    call_moving_operators("float16", images=2**20, channels=2**12, side=2**8)
    call_distribute("float32", boxes=2**31 - 1)
    assert {made.name for made in launches} == KERNELS
    for made in launches:
        # A block has 65,536 registers and a thread at most 255, so 256 threads always fit.
        assert 1 <= made.threads <= min(256, launch.MAX_THREADS)
        assert 1 <= made.blocks < 2**31


def test_more_boxes_than_int32_can_number_are_refused(launches):
    with pytest.raises(NotImplementedError, match="int32"):
        call_distribute("float32", boxes=2**31)
    assert launches == []


@pytest.mark.parametrize(
    ("threads", "cases"), [(4, 3), (launch.MAX_THREADS, 1)], ids=["tiny blocks", "full blocks"]
)
def test_every_kernel_is_right_in_the_simulator(threads, cases):
    script = Path(__file__).with_name("simulate_cuda_kernels.py")
    finished = subprocess.run(
        [sys.executable, script, str(threads), str(cases)],
        env=os.environ | {"NUMBA_ENABLE_CUDASIM": "1", "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert finished.returncode == 0, finished.stderr
    assert set(finished.stdout.split()) == KERNELS


@pytest.mark.parametrize(
    ("installed", "error", "compiler", "gpus", "expected"),
    [
        (False, None, True, 1, "pip install '.[cuda]'"),
        (True, "\nCUDA driver library cannot be found.\nEnsure that", False, 0, "no NVIDIA driver"),
        (True, "Call to cuInit results in CUDA_ERROR_NO_DEVICE (100)", False, 0, "no CUDA device"),
        (True, "Call to cuInit\nresults in CUDA_ERROR_UNKNOWN (999)", False, 0, "ERROR_UNKNOWN"),
        (True, None, False, 1, "NVVM"),
        (True, None, True, 0, "no CUDA device"),
        (True, None, True, 1, None),
    ],
)
def test_missing_says_what_is_missing(monkeypatch, installed, error, compiler, gpus, expected):
    cuda = SimpleNamespace(is_available=lambda: compiler, cuda_error=lambda: error, gpus=[0] * gpus)
    monkeypatch.setattr(runtime, "cuda", cuda)
    monkeypatch.setattr(runtime, "SIMULATED", False)
    monkeypatch.setattr(runtime, "find_spec", lambda name: object() if installed else None)
    line = runtime.missing()
    assert line is None if expected is None else (expected in line and "\n" not in line)
