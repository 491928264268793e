"""The GPU's clock: its logic on a model, its driver calls on a stand-in, and then on hardware."""

import ctypes
import fcntl
import re
import shutil
import subprocess
from collections import defaultdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from statistics import median
from types import SimpleNamespace

import numpy as np
import pytest

from roicheck.commands.bench.timed import doubts
from roicheck.runtime import compiling, cuda_driver
from roicheck.runtime.cuda_driver import CudaError, Gpu
from roicheck.runtime.gpu_lock import LOCK_VARIABLE
from roicheck.runtime.timing import clocks
from roicheck.runtime.timing.clocks import DeviceClock
from roicheck.runtime.timing.floor import Floor

US = 1e-6
STREAMS = ("default", "blocking", "non-blocking")
NVCC = shutil.which("nvcc")
needs_nvcc = pytest.mark.skipif(not NVCC, reason="needs nvcc")


class ModelGpu:
    """A fast device behind a slow host, with CUDA's rules for the legacy default stream."""

    def __init__(self, launch=900 * US, orders_all_streams=True):
        self.now, self.launch_cost, self.orders_all_streams = 0.0, launch, orders_all_streams
        self.idle_from, self.held_until = defaultdict(float), 0.0
        self.fires, self.spins, self.flushes = {}, [], 0

    def launch(self, seconds, stream="default", cost=None):
        self.now += self.launch_cost if cost is None else cost
        after = [stream] if stream == "non-blocking" else ["default", "blocking"]
        start = max(self.now, self.held_until, *(self.idle_from[name] for name in after))
        self.idle_from[stream] = start + seconds
        return start + seconds

    def synchronize(self):
        self.now = max(self.now, *self.idle_from.values(), 0) + 5 * US

    def allocate(self, size):
        return SimpleNamespace(address=0, size=size)

    def fill(self, address, size, byte=0):
        self.flushes += size >= 2**27
        self.launch(size / 4e12, cost=5 * US)

    def copy(self, target, source):
        self.launch(2 * source.size / 4e12)

    def spin(self, seconds):
        self.spins.append(seconds)
        self.launch(seconds, cost=5 * US)

    def event(self):
        return object()

    def record(self, event):
        self.fires[event] = self.launch(0, cost=2 * US)

    def has_fired(self, event):
        return self.fires[event] <= self.now

    def seconds_between(self, start, stop):
        assert self.has_fired(stop)
        return self.fires[stop] - self.fires[start]

    def hold_all_streams(self, event):
        assert self.orders_all_streams
        self.held_until = self.fires[event]

    def join_all_streams(self):
        assert self.orders_all_streams
        self.idle_from["default"] = max(self.idle_from.values())


@pytest.fixture
def model(monkeypatch):
    def make(**options):
        gpu = ModelGpu(**options)
        monkeypatch.setattr(clocks, "perf_counter", lambda: gpu.now)
        return gpu

    return make


def samples(gpu, work, count=5):
    clock = DeviceClock(gpu)
    return [clock.sample(lambda: clock.time(work)[1]) for _ in range(count)]


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("launch", [5 * US, 900 * US, 0.03])
def test_only_the_device_counts_on_any_stream(model, stream, launch):
    gpu = model(launch=launch)
    timings = samples(gpu, lambda: [gpu.launch(40 * US, stream) for _ in range(3)])
    assert timings == [pytest.approx((120 * US, 3 * launch, False))] * 5
    assert gpu.flushes == len(gpu.spins) <= 6


def test_streams_that_overlap_take_as_long_as_the_slowest(model):
    gpu = model()
    timings = samples(gpu, lambda: (gpu.launch(40 * US), gpu.launch(70 * US, "non-blocking")))
    assert [timing.seconds for timing in timings] == pytest.approx([70 * US] * 5)


def test_a_sample_during_which_the_host_stalled_is_taken_again(model):
    gpu, rng = model(), np.random.default_rng(0)

    def work():
        gpu.launch(10 * US)
        gpu.launch(30 * US, cost=0.02 if rng.random() < 0.1 else 100 * US)

    timings = samples(gpu, work, 200)
    assert [timing.seconds for timing in timings] == pytest.approx([40 * US] * 200)
    assert len(gpu.spins) > 200


def test_compiling_in_the_first_call_leaves_no_long_spin(model):
    gpu, costs = model(), iter([30.0])
    timings = samples(gpu, lambda: gpu.launch(40 * US, cost=next(costs, 100 * US)))
    assert not any(timing.includes_host for timing in timings)
    assert max(gpu.spins) < 1
    assert gpu.spins[-1] < 0.001


def test_a_kernel_that_waits_for_the_device_gets_an_upper_bound_and_a_note(model):
    gpu = model()
    timings = samples(gpu, lambda: (gpu.launch(40 * US), gpu.synchronize()), 20)
    assert all(40 * US < timing.seconds < 50 * US for timing in timings)
    assert all(timing.includes_host and timing.launch_seconds is None for timing in timings)
    assert len(gpu.spins) < 25
    assert "upper bound" in doubts(timings, floor=40 * US)[0]


@pytest.mark.parametrize("stream", STREAMS)
def test_an_old_driver_never_times_too_little(model, stream):
    gpu = model(orders_all_streams=False)
    timings = samples(gpu, lambda: gpu.launch(5000 * US, stream))
    assert all(timing.includes_host and timing.seconds > 5000 * US for timing in timings)


def test_a_sample_holds_the_lock_that_the_environment_names(model, monkeypatch, tmp_path):
    monkeypatch.setenv(LOCK_VARIABLE, str(tmp_path / "lock"))
    with (tmp_path / "lock").open("a") as other:
        take = partial(fcntl.flock, other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(BlockingIOError):
            samples(model(), take)
        take()


def test_the_floor_is_the_copy_alone(model):
    floor = Floor(SimpleNamespace(gpu=model()), 168 * 10**6, threads=1)
    assert floor.time().seconds == pytest.approx(42 * US)


# The compiler holds these definitions to NVIDIA's declarations. They note what they are given.
STAND_IN = r"""
#include <cuda.h>
#include <stdio.h>
#include <string.h>
#undef cuEventElapsedTime
char notes[4096];
#define NOTE(...) sprintf(notes + strlen(notes), __VA_ARGS__); return CUDA_SUCCESS
#define N(handle) (size_t)(handle)
#define FAR 0x700000000000
CUresult cuInit(unsigned flags) { return flags; }
CUresult cuGetErrorName(CUresult error, const char **name) { *name = "ILLEGAL"; return 0; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = ordinal + 1; return 0; }
CUresult cuDeviceGetName(char *name, int n, CUdevice d) { snprintf(name, n, "G%d", d); return 0; }
CUresult cuDevicePrimaryCtxRetain(CUcontext *c, CUdevice d) { *c = (void *)FAR + d; return 0; }
CUresult cuCtxSetCurrent(CUcontext c) { NOTE("context %zx;", N(c)); }
CUresult cuCtxSynchronize(void) { NOTE("wait;"); }
CUresult cuCtxRecordEvent(CUcontext c, CUevent e) { NOTE("join %zx %zx;", N(c), N(e)); }
CUresult cuCtxWaitEvent(CUcontext c, CUevent e) { NOTE("hold %zx %zx;", N(c), N(e)); }
CUresult cuStreamWaitEvent(CUstream s, CUevent e, unsigned f) { NOTE("after %zx;", N(e) + N(s)); }
CUresult cuEventCreate(CUevent *e, unsigned flags) {
    static size_t made;
    *e = (CUevent)(flags == CU_EVENT_DISABLE_TIMING ? 0xd : ++made);
    return 0;
}
CUresult cuEventRecord(CUevent e, CUstream s) { NOTE("record %zx;", N(e) + N(s)); }
CUresult cuEventQuery(CUevent e) { return CUDA_ERROR_NOT_READY; }
CUresult cuEventElapsedTime(float *ms, CUevent a, CUevent b) { *ms = N(b) - N(a); return 0; }
CUresult cuMemAlloc(CUdeviceptr *p, size_t n) { *p = FAR; return n >> 40; }
CUresult cuMemFree(CUdeviceptr p) { NOTE("free %llx;", p); }
CUresult cuMemsetD8Async(CUdeviceptr p, unsigned char b, size_t n, CUstream s) {
    NOTE("fill %llx %zx;", p, n);
}
CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s) {
    NOTE("copy %zx;", n);
}
CUresult cuModuleLoadData(CUmodule *m, const void *ptx) { *m = (CUmodule)ptx; return 0; }
CUresult cuModuleGetFunction(CUfunction *f, CUmodule m, const char *name) {
    *f = (CUfunction)strstr(strstr((char *)m, ".entry"), name);
    return 0;
}
CUresult cuLaunchKernel(CUfunction f, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty,
                        unsigned tz, unsigned shared, CUstream s, void **given, void **extra) {
    NOTE("%.4s %u %zu;", (char *)f, x * y * z * tx * ty * tz + shared, *(size_t *)given[0]);
}
"""


def test_the_driver_is_called_as_its_header_declares(tmp_path, monkeypatch):
    roots = getattr(find_spec("nvidia"), "submodule_search_locations", ())
    headers = [header for root in roots for header in Path(root).glob("*/include/cuda.h")]
    if not headers:
        pytest.skip("needs cuda.h")
    assert set(cuda_driver.PROTOTYPES) == {
        name + "_v2" * (f"{name}_v2" in cuda_driver.PROTOTYPES)
        for name in re.findall(r"^CUresult (\w+)", STAND_IN, re.MULTILINE)
    }
    library = tmp_path / "libcuda.so"
    command = ["cc", "-shared", "-fPIC", f"-I{headers[0].parent}", "-xc", "-", "-o", library]
    subprocess.run(command, input=STAND_IN, text=True, check=True)
    monkeypatch.setattr(cuda_driver, "LIBRARY", str(library))

    gpu = Gpu(2)
    timing = Floor(SimpleNamespace(gpu=gpu), 2**34, threads=1).time()
    assert (gpu.name, timing.seconds, timing.includes_host) == ("G3", 0.001, False)
    notes = (ctypes.c_char * 4096).in_dll(ctypes.CDLL(str(library)), "notes").value.decode()
    assert notes.split(";") == [
        *("context 700000000003", "fill 700000000000 200000000", "wait"),
        *("fill 700000000000 10000000", "spin 1 500000", "record 1", "hold 700000000003 1"),
        *("copy 200000000", "join 700000000003 d", "after d", "record 2", "wait"),
        *("free 700000000000", "free 700000000000", ""),
    ]
    with pytest.raises(CudaError, match="cuMemAlloc_v2 returned ILLEGAL"):
        gpu.allocate(2**41)


@needs_nvcc
@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_the_spinning_kernel_assembles(tmp_path, architecture):
    (tmp_path / "spin.ptx").write_bytes(cuda_driver.SPIN_KERNEL)
    subprocess.run([NVCC, f"-arch={architecture}", "-cubin", "spin.ptx"], cwd=tmp_path, check=True)
    assert b".text.spin" in (tmp_path / "spin.cubin").read_bytes()


@pytest.mark.parametrize(
    ("flags", "native"),
    [("", True), ("-O3", True), ("-arch=sm_80", False), ("-gencode arch=compute_80", False)],
)
def test_nvcc_builds_for_the_gpu_present_unless_told_otherwise(tmp_path, flags, native):
    compiler = f"sh -c 'echo \"$@\" > {tmp_path}/words' nvcc"
    compiling.build(tmp_path / "kernel.cu", tmp_path, compiler, flags, "cuda")
    assert ("-arch=native" in (tmp_path / "words").read_text().split()) == native


@pytest.mark.gpu
@pytest.mark.parametrize("flags", [None, 0, 1], ids=STREAMS)
def test_a_gpu_times_a_kernel_of_known_length_on_any_stream(flags):
    """What the model assumes. The kernel is the spin itself, and the host dawdles before it."""
    gpu, stream = Gpu(), ctypes.c_void_p()
    if not gpu.orders_all_streams:
        pytest.skip("the driver is older than CUDA 12.5")
    if flags is not None:
        assert ctypes.CDLL(cuda_driver.LIBRARY).cuStreamCreate(ctypes.byref(stream), flags) == 0
    nanoseconds = ctypes.c_uint64(10**6)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(nanoseconds))

    def work():
        sum(range(10**6))
        gpu.call("cuLaunchKernel", gpu._spin, *[1] * 6, 0, stream, parameters, None)

    timings = samples(gpu, work, 9)
    print(f"1,000 µs were timed as {median(timing.seconds for timing in timings) / US:.1f}")
    assert not any(timing.includes_host for timing in timings)
    assert 990 * US < min(timing.seconds for timing in timings) < 1100 * US
