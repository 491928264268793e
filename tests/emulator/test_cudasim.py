"""`--device cudasim` as users meet it: with CUDA C, Numba and Triton."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from roicheck.emulator import cache, numba_hooks
from roicheck.errors import Unavailable
from roicheck.runtime import compiling

# unpool's gradient, by way of shared memory. Each fault is chosen by a macro.
CUDA_C = """
#include <cstdlib>
#include "roicheck.h"
ROICHECK_PLUGIN;
ROICHECK_ACCEPTS("no-all");

__global__ void gather(int *indices, float *grad_out, float *grad_x, int small, int large) {
    __shared__ int tile[128];
    int64_t first = int64_t(blockIdx.x) * small;
    for (int start = 0; start < small; start += 64) {
        int own = start + threadIdx.x, mirrored = start + 63 - threadIdx.x;
        if (own < small) tile[threadIdx.x] = indices[first + own];
        if (FAULT != NO_BARRIER) __syncthreads();
        if (mirrored < small) {
            int index = tile[63 - threadIdx.x];  // NO_BARRIER
            int junk = ((volatile int *)tile)[64 + threadIdx.x];  // UNWRITTEN
            if (FAULT == UNWRITTEN && junk > 5) index = 0;
            grad_x[first + mirrored] = grad_out[int64_t(blockIdx.x) * large + index];
        }
        __syncthreads();
    }
    if (FAULT == HARMLESS_READ) ((volatile const int *)indices)[first + small];  // HARMLESS_READ
    if (FAULT == DOUBLED && large == 4 * small) ((volatile const int *)indices)[first + small];
    if (FAULT == UNKNOWN) asm volatile("vabsdiff4.u32.u32.u32 %0, %0, %0, %0;" : "+r"(small));
}

ROICHECK_KERNEL(unpool_grad) {
    const int64_t *x = in[0].shape, *y = in[2].shape;
    if (in[0].dtype != ROICHECK_FLOAT32) return ROICHECK_UNSUPPORTED;
    cudaDeviceProp device;
    cudaGetDeviceProperties(&device, 0);
    if (FAULT == LONG_MEMSET) cudaMemset(out[0].data, 0, 4 * x[0] * x[1] * x[2] * x[3] + 4);
#if FAULT == UNKNOWN_FUNCTION
    cudaGraphLaunch(0, 0);
#endif
    if (x[0] || FAULT == EMPTY_GRID)
        gather<<<x[0] * x[1], 2 * device.warpSize>>>((int *)in[1].data, (float *)in[2].data,
            (float *)out[0].data, x[2] * x[3], y[2] * y[3]);
    if (cudaDeviceSynchronize()) exit(1);
    return ROICHECK_OK;
}
"""
FAULTS = """
NONE NO_BARRIER HARMLESS_READ DOUBLED UNWRITTEN EMPTY_GRID LONG_MEMSET UNKNOWN UNKNOWN_FUNCTION
"""

NUMBA = """
import numpy as np
from numba import cuda
import helper

ACCEPTS = "no-all"

@cuda.jit(cache=True)
def gather(indices, grad_out, grad_x):
    places = cuda.shared.array(64, np.int32)
    plane, own = cuda.blockIdx.x, cuda.threadIdx.x
    if own < grad_x.shape[1]:
        places[own] = indices[plane, own]
    BARRIER
    if 63 - own < grad_x.shape[1]:
        grad_x[plane, 63 - own] = helper.scaled(grad_out[plane, places[63 - own]])  # RACE

def unpool_grad(indices, grad_out):
    planes = indices.shape[0] * indices.shape[1]
    grad_x = cuda.device_array((planes, indices.size // planes), grad_out.dtype)
    gather[planes, 64](indices.reshape(planes, -1), grad_out.reshape(planes, -1), grad_x)
    return grad_x.reshape(indices.shape)
"""
HELPER = """
from numba import cuda

@cuda.jit(device=True)
def scaled(value):
    return value * {}
"""

TRITON = """
import torch, triton, triton.language as tl

ARRAYS, ACCEPTS = "torch", "no-all"

@triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 64)], key=[])
@triton.jit
def gather(indices, grad_out, grad_x, count, reach, small, large, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    index = tl.load(indices + at, mask=at < reach, other=0)  # HARMLESS_READ
    values = tl.load(grad_out + at // small * large + index, mask=at < count)
    tl.store(grad_x + at, values, mask=at < count)

def unpool_grad(indices, grad_out):
    assert indices.is_cuda
    grad_x, count = torch.empty(indices.shape, device=DEVICE), indices.numel()
    sizes = indices[0, 0].numel(), grad_out[0, 0].numel()
    with torch.cuda.device(indices.device):
        gather[lambda meta: (triton.cdiv(count, meta["BLOCK"]),)](
            indices, grad_out, grad_x, count, REACH, *sizes
        )
    return grad_x
"""


def line_of(path, comment):
    (number,) = (n for n, text in enumerate(path.open(), 1) if text.endswith(f" {comment}\n"))
    return f"{path.name}:{number}"


def written(name, text):
    Path(name).write_text(text)
    return Path(name)


def failures(ran):
    checks = (check for result in ran.results for check in result["checks"])
    return [check for check in checks if check["status"] == "fail"]


@pytest.fixture
def cuda_c(cli):
    def run(fault, case="awkward"):
        numbers = " ".join(f"-D{name}={i}" for i, name in enumerate(FAULTS.split()))
        flags = f"--cflags=-arch sm_90 {numbers} -DFAULT={fault}"
        return cli(f"run --device cudasim --case {case} --impl", written("k.cu", CUDA_C), flags)

    return run


def test_right_cuda_c_passes_and_is_not_taken_for_a_gpu(cuda_c):
    ran = cuda_c("NONE", "*")
    assert ran.status == 0
    assert "on the CUDA emulator (not a GPU)" in ran.text
    assert {(result["device"], result["seconds"]) for result in ran.results} == {("cudasim", None)}
    assert not ran.report["environment"].get("gpu")
    assert "nothing was emulated" not in ran.text  # though it launches nothing for no images


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("NO_BARRIER", "it has a race on the shared array tile, between the"),
        ("HARMLESS_READ", "it reads past the end of indices at"),
        ("UNWRITTEN", "it uses a part of the shared array tile that was never written, read at"),
    ],
)
def test_a_fault_fails_the_memory_check_with_its_line(cuda_c, fault, words):
    """The host code exits when it sees the error, and that must not hide the fault."""
    ran = cuda_c(fault)
    (check,) = failures(ran)
    assert (ran.status, check["name"]) == (1, "memory")
    assert check["message"].startswith(words)
    assert line_of(Path("k.cu"), fault) in check["message"].partition(";")[0]


def test_a_fault_with_a_line_gets_no_condition_or_guess(cuda_c):
    ran = cuda_c("DOUBLED", "*")
    assert {result["status"] for result in ran.results} >= {"pass", "fail"}
    assert {check["code"] for check in failures(ran)} == {"violation"}
    assert not any(result["conditions"] or result["guesses"] for result in ran.results)


def test_faults_of_the_host_code(cuda_c):
    assert "a GPU would refuse the launch of gather" in cuda_c("EMPTY_GRID", "no_images").text
    assert "a memset writes outside grad_x" in cuda_c("LONG_MEMSET").text


@pytest.mark.parametrize(
    ("fault", "name"),
    [("UNKNOWN", "instruction vabsdiff4"), ("UNKNOWN_FUNCTION", "cudaGraphLaunch")],
)
def test_what_the_emulator_lacks_is_no_verdict(cuda_c, fault, name):
    ran = cuda_c(fault)
    assert ran.status == 3
    assert name in ran.text


HOST_CALLS = """
#include <cassert>
#include "roicheck.h"
ROICHECK_PLUGIN;
__device__ float table[5];

ROICHECK_KERNEL(unpool) {
    char *rows, back[2][3];
    size_t pitch, size;
    cudaPointerAttributes given, own;
    assert(!cudaMallocPitch(&rows, &pitch, 3, 2) && pitch > 3);
    assert(!cudaMemset2D(rows, pitch, 7, 3, 2));
    assert(!cudaMemcpy2D(back, 3, rows, pitch, 3, 2, cudaMemcpyDeviceToHost) && back[1][2] == 7);
    assert(!cudaGetSymbolSize(&size, table) && size == 20);
    assert(!cudaPointerGetAttributes(&given, in[0].data) && given.type == cudaMemoryTypeDevice);
    assert(!cudaPointerGetAttributes(&own, back) && own.type == cudaMemoryTypeUnregistered);
    return roicheck_refuse(attrs, "all is well");
}
"""


def test_everyday_calls_of_the_runtime(cli):
    source, flags = written("k.cu", HOST_CALLS), "--cflags=--default-stream=per-thread"
    assert "all is well" in cli("run --device cudasim --case simple --impl", source, flags).text


def test_a_library_with_nvidias_runtime_is_no_verdict(cli, tmp_path):
    library = compiling.build(
        ROOT / "examples/psroi_pool.cu", tmp_path, None, "-arch=sm_80", "cuda"
    )
    ran = cli("run --device cudasim --impl", library)
    assert ran.status == 3
    assert "Give --impl the .cu file" in ran.text


SCATTER = """
#include "roicheck.h"
ROICHECK_PLUGIN;
ROICHECK_ACCEPTS("no-all");
__device__ unsigned turn;

__global__ void scatter(const float *x, const int *indices, float *out, int small, int large) {
    int i = blockIdx.x * small + threadIdx.x;
    if (FAULT == 2) i = atomicInc(&turn, gridDim.x * small - 1);
    float *place = out + blockIdx.x * large + indices[i];
    if (FAULT == 1 && threadIdx.x == 0) out[blockIdx.x * large + indices[i + 1]] = 7;
    *place = x[i];
}

ROICHECK_KERNEL(unpool) {
    const int64_t *x = in[0].shape, *y = out[0].shape;
    cudaMemsetAsync(out[0].data, 0, 4 * y[0] * y[1] * y[2] * y[3]);
    scatter<<<x[0] * x[1], x[2] * x[3]>>>((float *)in[0].data, (int *)in[1].data,
        (float *)out[0].data, x[2] * x[3], y[2] * y[3]);
    return cudaGetLastError();
}
"""


def test_writes_may_race_only_where_an_index_repeats_and_the_order_must_not_matter(cli):
    def run(fault, case):
        source = written("k.cu", SCATTER)
        return cli(f"run --device cudasim --case {case} --cflags=-DFAULT={fault} --impl", source)

    assert run(0, "duplicates").status == 0
    assert "it has a race on out, between the write" in run(1, "scattered").text
    assert "repeat" in [check["name"] for check in failures(run(2, "scattered"))]


def test_numba(cli):
    def run(barrier, gain):
        written("helper.py", HELPER.format(gain))
        source = Path("k.py")
        if not source.exists() or barrier not in source.read_text():
            written("k.py", NUMBA.replace("BARRIER", barrier))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run("cuda.syncthreads()", 1).status == 0
    assert "2 times the right value" in run("cuda.syncthreads()", 2).text
    (check,) = failures(run("pass", 1))
    assert check["message"].startswith("it has a race on the shared array places")
    assert line_of(Path("k.py"), "RACE") in check["message"]


FLOAT16 = """
import numpy as np
from numba import cuda

@cuda.jit(OPTIONS)
def double(halves):
    halves[cuda.threadIdx.x] += halves[cuda.threadIdx.x]  # HARMLESS_READ

def unpool(x):
    halves = cuda.to_device(np.ones(4, np.float16))
    double[1, 4](halves)
    assert halves.copy_to_host().tolist() == [2] * 4
    double[1, 5](halves)
"""


@pytest.mark.parametrize("options", ["", "debug=True, opt=False"])
def test_numbas_float16_is_linked_in_and_keeps_its_lines(cli, options):
    source = written("k.py", FLOAT16.replace("OPTIONS", options))
    (check,) = failures(cli("run --device cudasim --case simple --impl", source))
    assert f"a scratch array at {line_of(source, 'HARMLESS_READ')};" in check["message"]


def test_a_sync_of_numbas_whole_grid_is_our_limit(cli):
    written("helper.py", HELPER.format(1))
    source = written("k.py", NUMBA.replace("BARRIER", "cuda.cg.this_grid().sync()"))
    ran = cli("run --device cudasim --case awkward --impl", source)
    assert ran.status == 3
    assert "syncs its grid" in ran.text


def test_triton(cli):
    def run(device="indices.device", reach="count"):
        source = written("k.py", TRITON.replace("DEVICE", device).replace("REACH", reach))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run().status == 0
    (check,) = failures(run(reach="count + 1"))
    line = line_of(Path("k.py"), "HARMLESS_READ")
    assert check["message"].startswith(f"it reads past the end of indices at {line};")
    ran = run(device="'cuda'")
    assert ran.status == 3
    assert "device=x.device" in ran.text


# A gradient that is halved, and then doubled in place by tiles that are smaller than a block.
REPLICAS = """
import torch, triton, triton.language as tl

ARRAYS, ACCEPTS = "torch", "no-all"

@triton.jit
def double(halves, sums, count):
    first = tl.program_id(0) * 16
    at = first + tl.arange(0, 16)
    values = tl.load(halves + at, mask=at < count, other=0)
    tl.store(halves + at, 2 * values, mask=at < count)
    shares = tl.arange(0, 32).to(tl.float32) / 7 + tl.program_id(0)
    tl.store(sums + tl.program_id(0), tl.sum(shares * shares))

@triton.jit
def take_turn(turn, halves, count):
    own, at = tl.load(turn), tl.arange(0, 1024)  # LATE
    tl.store(turn, own + 1)
    tl.store(halves + at, tl.load(halves + at, mask=at < count) * (own < 2), mask=at < count)

def unpool_grad(indices, grad_out):
    halves, count = grad_out.flatten(2).gather(2, indices.flatten(2).long()) / 2, indices.numel()
    assert torch.cuda.get_device_capability(torch.cuda.current_device()) == (8, 0)
    assert torch.cuda.get_device_properties(halves.device).multi_processor_count > 1
    double[(triton.cdiv(count, 16),)](halves, torch.empty(count), count, num_warps=2)
    if TAKES_TURN:
        take_turn[(1,)](torch.zeros(1, dtype=torch.int32), halves, count)
    return halves.reshape(indices.shape)
"""


def test_tritons_replicas_of_a_value_race_only_if_a_late_one_is_used(cli):
    def run(takes_turn):
        source = written("k.py", REPLICAS.replace("TAKES_TURN", str(takes_turn)))
        return cli("run --device cudasim --case awkward --impl", source)

    assert run(False).status == 0
    (check,) = failures(run(True))
    line = line_of(Path("k.py"), "LATE")
    assert check["message"].startswith(f"it has a race on turn, between the read at {line} and")


def test_a_plugin_that_launches_no_kernel_gets_no_pass(cli, plugin):
    source = plugin("""
        from numba import cuda
        ACCEPTS = "no-all"
        def unpool(x, indices, **given):
            out = right("unpool", x=x.copy_to_host(), indices=indices.copy_to_host(), **given)
            return cuda.to_device(out)
    """)
    ran = cli("run --device cudasim --case simple --case no_images --impl", source)
    assert ran.status == 3 and "nothing was emulated: it launched no kernel" in ran.text
    noted = {r["case"]: "nothing was emulated" in " ".join(r["notes"]) for r in ran.results}
    assert noted == {"unpool/simple": True, "unpool/no_images": False}


def test_a_timeout_says_that_the_emulator_is_slow(cli, plugin):
    source = plugin("def unpool(**given): time.sleep(99)")
    ran = cli("run --device cudasim --case simple --timeout 1 --impl", source)
    assert ran.status == 1
    assert "the emulator is slow, so a right kernel may need a longer --timeout" in ran.text


def test_the_stand_in_stays_in_the_worker(cli, plugin, without_gpu):
    source = plugin("""
        import subprocess
        def unpool(**given):
            child = [sys.executable, "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"]
            raise NotImplementedError(f"a child gets status {subprocess.run(child).returncode}")
    """)
    assert "a child gets status 1" in cli("run --device cudasim --case simple --impl", source).text
    assert "libcuda.so" not in Path("/proc/self/maps").read_text()


def test_a_missing_compiler_is_named_with_its_command(tmp_path):
    def run(*words):
        environment = os.environ | {"PATH": "", "XDG_CACHE_HOME": str(tmp_path)}
        command = [sys.executable, "-m", "roicheck", "run", "--device=cudasim", *words]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 3
        return " ".join(done.stderr.split())

    assert "apt install build-essential" in run("unpool")
    assert "apt install g++" in run("--impl", ROOT / "examples/psroi_pool.cu")


def test_a_missing_nvcc_is_named_with_its_extra(monkeypatch):
    monkeypatch.setattr(compiling, "find_spec", lambda name: None)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setenv("NVCC_CCBIN", "g++")
    with pytest.raises(Unavailable, match=r"pip install '.\[nvcc\]'"):
        compiling.find_nvcc()


def test_a_numba_cuda_that_the_hooks_do_not_fit(monkeypatch):
    monkeypatch.delattr("numba.cuda.cudadrv.driver._Linker.get_linked_ptx")
    with pytest.raises(Unavailable, match=r"does not fit numba-cuda .*pip install"):
        numba_hooks.install()


def test_a_damaged_entry_of_the_cache_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path)
    made = []

    def make(path):
        made.append(path.write_text("whole"))

    cache.entry("name", make)
    cache.entry("name", make).write_text("who")
    assert (cache.entry("name", make).read_text(), len(made)) == ("whole", 2)
