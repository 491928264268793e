"""What can be shown about the CUDA kernels without a GPU.

The launchers run on numba-cuda's real device arrays, with no memory behind them, while their
launches are recorded instead of made. Values are checked on the emulator.
"""

import ast
import functools
import importlib
import inspect
import re
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import run_script
from hollow_cuda import COMPUTE_CAPABILITY, hollow_array, launch_hollow, record_device

from roicheck.commands.session import plan
from roicheck.core.request import Request
from roicheck.core.validation import cast_case
from roicheck.cuda import gathering, launch, runtime

MODULES = [
    "buffers",
    "distribute_fpn_proposals",
    "ps_roi_align",
    "psroi_pool",
    "roi_align",
    "roi_align_max",
    "roi_pool",
    "temporal_shift",
    "unpool",
]


def kernels_in(modules):
    """They are found in the source, so that a kernel which nothing launches is noticed."""
    return {
        f"roicheck.cuda.{path.stem}.{node.name}"
        for path in (Path(runtime.__file__).with_name(f"{module}.py") for module in modules)
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if "kernel" in map(ast.unparse, getattr(node, "decorator_list", []))
    }


KERNELS = kernels_in(MODULES)
CONVERT = "roicheck.cuda.buffers.convert"


@pytest.fixture
def device(monkeypatch):
    return record_device(monkeypatch)


@pytest.fixture
def launches(device):
    return device.launches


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


def call_everything(dtype):
    call_box_operators(dtype)
    call_box_operators(dtype, side=300)
    call_moving_operators(dtype)
    call_moving_operators(dtype, channels=200, side=20)
    call_distribute(dtype)


@functools.cache
def compile_for(kernel, types):
    return runtime.cuda.compile_ptx(kernel.py_func, types, cc=COMPUTE_CAPABILITY)[0]


def compiled(launches):
    """The PTX of each kernel, for the arguments of its first launch."""
    return {
        name: compile_for(made.kernel, tuple(map(made.kernel.typeof_pyval, made.arguments)))
        for name, made in {made.name: made for made in reversed(launches)}.items()
    }


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_every_kernel_compiles_without_what_is_slow(launches, dtype):
    call_everything(dtype)
    assembly = compiled(launches)
    assert set(assembly) == KERNELS - ({CONVERT} if dtype != "float16" else set())
    for name, ptx in assembly.items():
        assert ".entry" in ptx
        assert not re.search(r"(div|rem)\.[su]64", ptx), f"{name} divides 64-bit integers"
        assert ".local" not in ptx, f"{name} keeps an array in memory, not in registers"
        if dtype != "float64":
            assert ".f64" not in ptx, f"{name} promotes to float64"
        if ".add_to_" not in name:
            assert not re.search(r"\b(atom|red)\.\S*\.f(32|64)", ptx), f"{name} is not repeatable"


def test_no_branch_comes_between_the_loads_of_a_threads_lanes(launches):
    call_everything("float32")
    for name, ptx in compiled(launches).items():
        if "distribute" not in name:
            blocks = re.split(r"\bbra\b|^\$L\w+:", ptx, flags=re.MULTILINE)
            wanted = gathering.LANES if ".gather_" in name else launch.GROUP
            assert max(block.count("ld.global.f32") for block in blocks) >= wanted, name


@pytest.mark.skipif(not shutil.which("ptxas"), reason="ptxas comes with the CUDA toolkit")
def test_no_kernel_spills_or_leaves_room_for_under_sixteen_warps(launches, tmp_path):
    call_everything("float32")
    for name, ptx in compiled(launches).items():
        # The toolkit may be older than NVVM. Nothing here needs more than sm_90's first PTX.
        (tmp_path / "kernel.ptx").write_text(re.sub(r"\.version \S+", ".version 7.8", ptx))
        command = ["ptxas", "--verbose", "--gpu-name=sm_90", "kernel.ptx"]
        report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
        assert " 0 bytes stack frame, 0 bytes spill stores" in report, name
        assert int(re.search(r"Used (\d+) registers", report)[1]) <= 128, name


def test_a_call_costs_the_host_little(device, monkeypatch):
    """Views, tuples and allocations each cost about as much as a launch does."""
    from numba.cuda.cudadrv.devicearray import DeviceNDArray

    call_everything("float32")
    device.allocations.clear()
    plain_call, counts = call, []

    def counted_call(name, **arguments):
        before = len(device.launches)
        plain_call(name, **arguments)
        forms = 2 if name in ("roi_align_grad", "roi_pool_grad") else 1
        counts.append(len(device.launches) - before - (forms - 1))
        for made in device.launches[before:]:
            into = arguments["into"]
            given = [*arguments.values(), *(into if isinstance(into, tuple) else ())]
            arrays = [a for a in made.arguments if isinstance(a, DeviceNDArray)]
            views = [a for a in arrays if a.ndim > 1 and not any(a is b for b in given)]
            assert not views  # but for the flat one that atomic adds go to
            assert all(np.isscalar(a) or isinstance(a, DeviceNDArray) for a in made.arguments)

    monkeypatch.setitem(globals(), "call", counted_call)
    call_everything("float32")
    assert set(counts) == {1, 2}
    assert device.allocations == []


def test_rounded_product_is_not_fused_into_a_later_sum(launches):
    from numba import float32

    from roicheck.cuda.geometry import rounded_product

    def edge(values):
        values[0] = rounded_product(values[1], values[2]) + values[3]

    ptx, _ = runtime.cuda.compile_ptx(edge, (float32[::1],), cc=COMPUTE_CAPABILITY)
    assert re.findall(r"\b(mul|fma|add)(?:\.rn)?\.f32", ptx) == ["fma", "add"]
    assert re.search(r"fma\.rn\.f32.*, 0f00000000;", ptx)


def test_no_boxes_only_clear_the_gradients_and_counts(device):
    call_box_operators("float32", boxes=0)
    call_distribute("float32", boxes=0)
    assert device.launches == []
    plain = 2 * 5 * 6 * 6 * 4
    assert device.cleared_bytes == [plain] * 6 + [6 * plain] * 2 + [4 * 2 * 4]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_empty_tensors_launch_nothing(launches, dtype):
    call_box_operators(dtype, boxes=0, images=0)
    call_moving_operators(dtype, images=0)
    assert launches == []


def test_huge_tensors_stay_within_the_launch_limits(launches):
    call_box_operators("float16", boxes=2**20, channels=2**9, side=2**11)
    call_box_operators("float64", boxes=2**8, channels=2**17, side=55)
    call_moving_operators("float16", images=2**6, channels=2**6, side=2**8)
    call_moving_operators("float16", images=1, channels=4, side=2**10)
    call_distribute("float32", boxes=2**31 - 1)
    assert {made.name for made in launches} == KERNELS
    for made in launches:
        # A block has 65,536 registers and a thread at most 255, so 256 threads always fit.
        assert 1 <= made.threads <= 256
        assert 1 <= made.blocks < 2**31
        assert made.shared_bytes <= 48 * 1024


def test_planes_past_32_bits_are_refused(launches):
    with pytest.raises(NotImplementedError, match="pixels in a plane"):
        call_box_operators("float16", side=2**16)
    assert launches == []


def test_more_boxes_than_int32_can_number_are_refused(launches):
    with pytest.raises(NotImplementedError, match="int32"):
        call_distribute("float32", boxes=2**31)
    assert launches == []


def test_the_standard_suite_reaches_every_kernel(launches):
    """The gate runs these cases on the emulator: as they are, in float16, and deterministically."""
    for target, entry in plan(Request()):
        case = entry.load()
        if case.id.endswith("/awkward"):
            launch_hollow(target, cast_case(case, np.dtype("float16")))
        for deterministic in False, True:
            launch_hollow(target, case, deterministic)
    sources = Path(runtime.__file__).parent.glob("*.py")
    assert {made.name for made in launches} == kernels_in(path.stem for path in sources)


def test_beyond_the_standard_suite_on_the_emulator():
    run_script("emulate_cuda_kernels.py")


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
    monkeypatch.setattr(runtime, "find_spec", lambda name: object() if installed else None)
    line = runtime.missing()
    assert line is None if expected is None else (expected in line and "\n" not in line)
