"""The CUDA kernels that sample at arbitrary points, as far as they can be tested without a GPU."""

import importlib
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
import tap_problems as problems
from helpers import run_script
from hollow_cuda import COMPUTE_CAPABILITY, hollow_array, record_device

from roicheck.cuda import runtime

MODULES = ["matmul", "tables", "taps", *(build.__name__ for build in problems.BUILDERS)]
# NVIDIA's sine and cosine use local memory and float64 for a huge angle. This runs once per box.
TRIGONOMETRY = "roicheck.cuda.roi_align_rotated.find_turns"


def hollow_like(array):
    return hollow_array(array.shape, array.dtype)


def launch_hollow(problem, **options):
    inputs = {name: hollow_like(array) for name, array in problem.inputs.items()}
    hollow = problem._replace(inputs=inputs, grad_out=hollow_like(problem.grad_out))
    hollow.launch("cuda", hollow_like, **options)


def kernels_in_the_source():
    for name in MODULES:
        module = importlib.import_module(f"roicheck.cuda.{name}")
        source = Path(module.__file__).read_text(encoding="utf-8")
        yield from (f"{module.__name__}.{f}" for f in re.findall(r"@kernel\ndef (\w+)", source))


# Kernels index arrays as flat, so each is compiled once for each set of element types.
compiled = {}


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_every_kernel_compiles_for_the_arguments_it_is_given(monkeypatch, dtype):
    launches = record_device(monkeypatch).launches
    for build in problems.BUILDERS:
        for deterministic in False, True:
            launch_hollow(build().astype(dtype), deterministic=deterministic)
    launch_hollow(problems.deform_conv2d(bias=True).astype(dtype))
    ours = [made for made in launches if made.name.split(".")[2] in MODULES]
    assert {made.name for made in ours} == set(kernels_in_the_source())

    for made in ours:
        types = tuple(map(made.kernel.typeof_pyval, made.arguments))
        key = made.name, *(getattr(kind, "dtype", kind) for kind in types)
        if key not in compiled:
            function = made.kernel.py_func
            compiled[key], _ = runtime.cuda.compile_ptx(function, types, cc=COMPUTE_CAPABILITY)
        ptx = compiled[key]
        assert ".entry" in ptx
        assert not re.search(r"\b(div|rem)\.[su]64", ptx), f"{made.name} divides in 64 bits"
        if made.name != TRIGONOMETRY:
            assert ".local" not in ptx, f"{made.name} keeps an array in memory, not in registers"
            assert dtype == "float64" or ".f64" not in ptx, f"{made.name} promotes to float64"


@pytest.mark.parametrize("deterministic", [False, True])
def test_empty_tensors_launch_no_empty_grid(monkeypatch, deterministic):
    launches = record_device(monkeypatch).launches
    for problem in problems.empty_problems():
        launch_hollow(problem, deterministic=deterministic)
    assert min(made.blocks for made in launches) == 1


def test_more_taps_than_int32_can_number_are_refused(monkeypatch):
    launches = record_device(monkeypatch).launches
    problem = problems.grid_sample()
    with pytest.raises(NotImplementedError, match="taps in int32"):
        launch_hollow(
            problem.with_inputs(grid=np.broadcast_to(np.float32(0), (2, 2**14, 2**14, 2)))
        )
    assert launches == []


def small_cases():
    yield from problems.empty_problems()
    for build in problems.BUILDERS:
        problem = build(channels=6)
        yield problem
        yield problem.astype(np.float16)
        features = problem.inputs[problem.features].copy()
        features.flat[[0, -1]] = np.nan
        yield problem.with_inputs(**{problem.features: features})
    yield problems.grid_sample("bicubic", "reflection", channels=3)
    yield problems.grid_sample("nearest", "border", corners=True, channels=3)
    yield problems.roi_align_rotated(ratio=2, channels=3)


def wide_cases():
    """More channels than a team or a thread takes at once, or a product of several slabs."""
    for build in problems.grid_sample, problems.ms_deform_attn, problems.roi_align_rotated:
        yield build(images=1, channels=36, rows=2)
    yield problems.deform_conv2d(images=1, channels=12, rows=2, bias=True)


def test_on_the_emulator_they_agree_with_the_cpu(tmp_path):
    saved = tmp_path / "cases.pickle"
    cases = *small_cases(), *wide_cases()
    saved.write_bytes(pickle.dumps([(problem, problem.run()) for problem in cases]))
    run_script("emulate_tap_kernels.py", saved)
