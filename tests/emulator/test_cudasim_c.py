"""`--device cudasim` with CUDA C."""

from pathlib import Path

import pytest
from helpers import ROOT
from sources import failures, line_of, written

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
