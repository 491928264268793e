"""The examples, and with them the routes by which a user's own kernel comes in."""

import ctypes
import re
import runpy
import shutil
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import pytest
from helpers import DATA

from roicheck import InputError
from roicheck.commands.session import open_session
from roicheck.core.request import Request
from roicheck.report import grouping
from roicheck.runtime import native
from roicheck.runtime.compiling import INCLUDE

EXAMPLES = Path(__file__).parent.parent / "examples"
C_EXAMPLE, CUDA_EXAMPLE = EXAMPLES / "roi_align.c", EXAMPLES / "psroi_pool.cu"
WARNINGS = "-Wall -Wextra -Werror"
# Where the whole suite would be slow or add nothing: odd sizes, both modes, and no boxes.
A_FEW = ("*awkward", "*channels_17", "*no_boxes", "float64")

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
needs_cupy = pytest.mark.skipif(not find_spec("cupy"), reason="needs cupy")


def results_of(impl, **request):
    with open_session(Request(impl=impl, **request)) as session:
        return list(session.results())


def assert_passes(impl, ops, may_skip=(), **request):
    results = results_of(impl, **request)
    assert [(result.op, result.case, result.diagnosis) for result in results if result.failed] == []
    assert {result.op for result in results if result.status == "pass"} == set(ops.split())
    skipped = [result for result in results if result.status == "skip"]
    assert all(any(reason in " ".join(r.notes) for reason in may_skip) for r in skipped), skipped
    assert len(skipped) < len(results) / 2


def command(*words):
    words = [sys.executable, "-m", "roicheck", "run", *map(str, words)]
    return subprocess.run(words, capture_output=True, text=True)


@pytest.fixture
def edited(tmp_path):
    def copy(example, old, new):
        source = example.read_text()
        assert source.count(old) == 1
        (tmp_path / example.name).write_text(source.replace(old, new))
        return tmp_path / example.name

    return copy


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    built = tmp_path_factory.mktemp("library") / "roi_align.so"
    flags = ["-O2", "-shared", "-fPIC", "-fvisibility=hidden", f"-I{INCLUDE}"]
    subprocess.run(["cc", *flags, C_EXAMPLE, "-o", built, "-lm"], check=True)
    return built


@pytest.mark.usefixtures("in_process")
def test_numpy():
    assert_passes(EXAMPLES / "numpy_kernels.py", "psroi_pool psroi_pool_grad temporal_shift")


@needs_torch
@pytest.mark.frameworks
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_torch(device):
    assert_passes(EXAMPLES / "torch_kernels.py", "unpool unpool_grad temporal_shift", device=device)


@pytest.mark.skipif(not find_spec("triton"), reason="needs triton")
@pytest.mark.frameworks
@pytest.mark.parametrize("device", ["cpu", "cudasim", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_triton(monkeypatch, device):
    monkeypatch.setenv("TRITON_INTERPRET", str(int(device == "cpu")))
    # The interpreter is slow, and so is compiling for the emulator.
    cases = () if device == "cuda" else ("awkward", "no_boxes", "empty", "inverted")
    assert_passes(
        EXAMPLES / "triton_kernel.py",
        "roi_align",
        ["average pooling only"],
        device=device,
        cases=cases,
    )


@needs_cupy
@pytest.mark.gpu
def test_cupy():
    assert_passes(
        EXAMPLES / "cupy_kernel.py", "unpool_grad", may_skip=["float32 only"], device="cuda"
    )


@pytest.mark.usefixtures("in_process")
def test_the_slip_is_named():
    results = results_of(EXAMPLES / "buggy_roi_align.py", cases=("awkward", "bins_7x7"))
    assert Counter((result.op, result.status) for result in results) == {
        ("roi_align", "pass"): 2,
        ("roi_align_grad", "fail"): 2,
    }
    for result in results[2:]:
        assert "the gradient overwrites instead of accumulating" in result.causes[0]


@pytest.mark.usefixtures("in_process")
def test_one_character_mends_the_slip(edited):
    mended = edited(EXAMPLES / "buggy_roi_align.py", "] = weight", "] += weight")
    assert_passes(
        mended, "roi_align roi_align_grad", may_skip=["only mode avg"], cases=(*A_FEW, "border*")
    )


def test_c():
    assert_passes(C_EXAMPLE, "roi_align roi_align_grad", cflags=f"-std=c99 {WARNINGS}")


def test_c_as_cpp(tmp_path):
    source = shutil.copy(C_EXAMPLE, tmp_path / "roi_align.cpp")
    assert_passes(source, "roi_align roi_align_grad", cases=A_FEW, cflags=WARNINGS)


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [
        ("NHWC", None),
        ("NC4HW4", None),
        ("C4NHW4", None),
        ("NCHW", "bfloat16"),
        ("NC8HW8", "float16"),
    ],
)
def test_c_as_a_library(library, layout, dtype):
    assert_passes(library, "roi_align roi_align_grad", cases=A_FEW, layout=layout, dtype=dtype)


def test_a_write_out_of_bounds_is_named(edited):
    store = "store(out, offset(out, at), mean);"
    source = edited(C_EXAMPLE, store, f"{store} store(out, count(out), 0);")
    [result] = results_of(source, ops=("roi_align",), cases=("awkward",))
    assert result.failures == ["memory"]
    assert re.search(r"(past|after) the end of out", result.diagnosis[0])


def test_a_segfault_is_one_verdict_and_the_run_goes_on(edited):
    start = "ROICHECK_KERNEL(roi_align) {"
    source = edited(C_EXAMPLE, start, start + "if (!count(out)) *(volatile int *)0 = 0;")
    crashed, later = results_of(source, ops=("roi_align",), cases=("no_boxes", "simple"))
    assert (crashed.status, later.status) == ("crash", "pass")
    assert "SIGSEGV" in crashed.diagnosis[0]


def test_a_compile_error_shows_the_compilers_message(edited):
    done = command("roi_align", "--impl", edited(C_EXAMPLE, "free(sums);", "free(summs);"))
    assert done.returncode == 2
    assert re.search(r"roi_align\.c:\d+:\d+: error: .*summs", done.stderr)


def test_a_missing_compiler_cannot_run(tmp_path):
    done = command("roi_align", "--impl", C_EXAMPLE, "--compiler", tmp_path / "no-cc")
    assert done.returncode == 3
    assert "no-cc was not found" in done.stderr


def test_python_and_the_header_agree():
    facts = {"ROICHECK_ABI_VERSION": native.ABI_VERSION}
    facts |= {f"ROICHECK_{name.upper()}": i for i, name in enumerate(native.DTYPES)}
    facts |= {f"ROICHECK_{name}": i for i, name in enumerate(native.ORDERS)}
    for name, struct in {
        "roicheck_tensor": native.Tensor,
        "roicheck_attrs": native.Attributes,
    }.items():
        facts[f"sizeof({name})"] = ctypes.sizeof(struct)
        for field, kind in struct._fields_:
            member = f"(({name} *)0)->{field}"
            facts[f"offsetof({name}, {field})"] = getattr(struct, field).offset
            facts[f"sizeof({member})"] = ctypes.sizeof(kind)
            facts[f"_Generic({member}, double: 1, default: 0)"] = int(kind is ctypes.c_double)
    source = '#include <stddef.h>\n#include "roicheck.h"\n' + "".join(
        f'_Static_assert({fact} == {value}, "{fact}");\n' for fact, value in facts.items()
    )
    compiler = ["cc", "-fsyntax-only", f"-I{INCLUDE}", "-xc", "-"]
    subprocess.run(compiler, input=source, text=True, check=True)


@needs_nvcc
def test_cuda_compiles():
    flags = "-arch=sm_80 -Werror all-warnings"
    done = command("psroi_pool", "--impl", CUDA_EXAMPLE, f"--cflags={flags}")
    assert "compiles, and needs --device cuda" in done.stderr


def test_cuda_on_the_emulator():
    assert_passes(CUDA_EXAMPLE, "psroi_pool psroi_pool_grad", device="cudasim", cases=A_FEW)


@needs_nvcc
@pytest.mark.gpu
def test_cuda():
    assert_passes(CUDA_EXAMPLE, "psroi_pool psroi_pool_grad", device="cuda")


def test_a_library_of_abi_version_1_must_be_rebuilt(tmp_path):
    (tmp_path / "old.c").write_text('#include "roicheck.h"\nROICHECK_PLUGIN;\n')
    flags = ["-shared", "-fPIC", f"-I{DATA / 'abi-v1'}"]
    subprocess.run(["cc", *flags, "old.c", "-o", "old.so"], check=True, cwd=tmp_path)
    with pytest.raises(InputError, match=r"ABI version 1.*rebuild it"):
        native.library(tmp_path / "old.so", None)


DECLARED = EXAMPLES / "declared"


def declared(impl, *ops, **request):
    return results_of(DECLARED / impl, ops=ops, operators=(DECLARED / "operators.py",), **request)


@needs_torch
@pytest.mark.parametrize(
    ("impl", "ops"),
    [
        ("kernels.py", "softmax softmax_grad matmul matmul_grad attention attention_grad"),
        ("rms_norm.c", "rms_norm rms_norm_grad"),
    ],
)
@pytest.mark.usefixtures("in_process")
def test_the_declared_operators_kernels_pass(impl, ops):
    cases = ("simple", "awkward", "all_long", "large*", "*_33", "*_129")
    results = declared(impl, *ops.split(), cases=cases, cflags=WARNINGS, strict=True)
    assert {result.status for result in results} == {"pass"}
    assert {result.op for result in results} == set(ops.split())


@needs_torch
@pytest.mark.parametrize(
    ("impl", "op", "said"),
    [
        ("faulty_kernels.py", "softmax", "NaN"),
        ("faulty_kernels.py", "matmul", "the sum over k leaves out what follows the last full"),
        ("faulty_kernels.py", "attention", "only tokens 32 to"),
        ("rms_norm.c", "rms_norm_grad", "grad_weight"),
    ],
)
@pytest.mark.usefixtures("in_process")
def test_the_declared_operators_faults_are_caught_and_located(impl, op, said):
    cases = ("simple", "awkward", "large_negative_values", "*_33", "*_63*", "*_65")
    results = declared(impl, op, cases=cases, checks=("reference",), cflags="-DFAULT")
    assert said in " ".join(grouping.problems(results)[0].results[0].diagnosis)


CALLS = EXAMPLES / "calls"


@needs_torch
@pytest.mark.usefixtures("in_process")
def test_the_kernels_of_other_calls_pass():
    cases = ("simple", "awkward", "all_long", "without_weight", "*_33")
    results = results_of(CALLS / "kernels.py", operators=(CALLS / "operators.py",), cases=cases)
    assert {result.status for result in results} == {"pass"}
    assert {r.operator for r in results} == {"add_rms_norm", "varlen_attention", "int8_matmul"}


@needs_torch
def test_the_example_of_a_module():
    runpy.run_path(str(CALLS / "test_module.py"))["test_fused_gated_mlp"]()
