"""The harness's buffers, its batches of probes, and prepared callables."""

import weakref
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import answer, standard

from roicheck.checks.verify import verify
from roicheck.core import dtypes
from roicheck.core.implementation import Call
from roicheck.core.request import Request
from roicheck.core.tensors import Spec
from roicheck.ops import TARGETS
from roicheck.runtime import harness, memory
from roicheck.runtime.guards import Arena, Guarded
from roicheck.runtime.harness import Harness

ROI_ALIGN = TARGETS["roi_align"]
TYPES = ("float32", "float64", "float16", "int32", "int64", "bool")
SHAPES = ((), (0, 3), (1,), (3, 5, 7))
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")


class Remote(memory.Memory):
    """Arrays that are copies, as on a GPU, with a count of the transfers."""

    on_host, bfloat16_as_bits, transfers = False, True, 0

    def upload(self, array):
        self.transfers += 1
        return array.copy()

    def overwrite(self, target, source):
        target[...] = source

    def download(self, array):
        self.transfers += 1
        return array.copy()


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setattr(harness, "memory_for", lambda *_: Remote())


def harness_of(**plugin):
    return Harness(SimpleNamespace(ACCEPTS="no-all", **plugin), "test", "cpu")


def fill(call, into, x, rois):
    into[...] = answer("roi_align", call.case.with_inputs(x=x, rois=rois))


def filling(call, into, x, rois, **_):
    fill(call, into, x, rois)


@pytest.mark.parametrize(
    "make",
    [
        memory.Memory,
        Remote,
        pytest.param(memory.TorchMemory, marks=needs_torch),
        pytest.param(memory.TorchGpuMemory, marks=[needs_torch, pytest.mark.gpu]),
        pytest.param(memory.NumbaMemory, marks=pytest.mark.gpu),
    ],
)
def test_an_arena_holds_arrays_of_any_type_and_rank(make):
    rng, place = np.random.default_rng(0), make()

    def drawn(spec):
        return np.asarray(rng.integers(0, 3, spec.shape), spec.dtype)

    specs = [Spec(shape, np.dtype(dtype)) for dtype in TYPES for shape in SHAPES]
    buffers = [Guarded("a", spec, "nan", drawn(spec)) for spec in specs]
    arena = Arena(place, buffers)
    for _ in range(2):
        image = arena.download()
        for buffer in buffers:
            np.testing.assert_array_equal(
                place.download(buffer.array), buffer.contents, strict=True
            )
            assert not list(buffer.corruption(image))
            buffer.contents = drawn(buffer.spec)
        arena.rewrite(buffers)
    for buffer in buffers:
        place.clear(buffer.array)
    image = arena.download()
    assert all(any(buffer.corruption(image)) == buffer.contents.any() for buffer in buffers)


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="needs numba-cuda")
def test_a_numba_view_is_contiguous_and_starts_at_its_offset():
    from numba.cuda.cudadrv import devicearray, driver

    place = object.__new__(memory.NumbaMemory)
    place.array_type = devicearray.DeviceNDArray
    raw = SimpleNamespace(
        gpu_data=driver.MemoryPointer(None, driver.binding.CUdeviceptr(4096), 999)
    )
    for shape in ((), (3, 1, 5)):
        view = place.view(raw, 256, Spec(shape, dtypes.named("bfloat16")))
        described = [view.__cuda_array_interface__[key] for key in ("shape", "strides", "typestr")]
        assert (described, view.device_ctypes_pointer.value) == ([shape, None, "<u2"], 4352)


@needs_torch
def test_a_write_to_one_tensor_does_not_spoil_the_graph_of_another():
    spec = Spec((3,), np.dtype(np.float32))
    x, into = Guarded("x", spec, "nan", np.ones(3, np.float32)), Guarded("out", spec, "nan")
    Arena(memory.TorchMemory(), [x, into])
    total = (x.array.requires_grad_() ** 2).sum()
    into.array.zero_()
    total.backward()
    assert x.array.grad.tolist() == [2, 2, 2]


def probed(kernel, count=20):
    case, impl = standard("roi_align/simple"), harness_of(roi_align=kernel)
    values = [case.inputs["x"] * np.float32(i) for i in range(count)]
    outputs = list(impl.probes(Call(ROI_ALIGN, case, "mnn"), "x", values))
    for x, output in zip(values, outputs, strict=True):
        np.testing.assert_array_equal(output["out"], answer("roi_align", case.with_inputs(x=x)))
    return impl


def test_a_call_and_a_batch_of_probes_each_take_two_transfers(remote, monkeypatch):
    monkeypatch.setattr(harness, "_BATCH_SECONDS", 60)
    impl = probed(filling)
    assert impl.memory.transfers == 2
    impl.call(Call(ROI_ALIGN, standard("roi_align/simple"), "mnn"))
    assert impl.memory.transfers == 4


def test_a_slow_batch_ends_early_and_loses_no_probe(remote, monkeypatch):
    monkeypatch.setattr(harness, "_BATCH_SECONDS", -1)
    assert probed(filling, 3).memory.transfers == 6


def test_a_probe_never_sees_what_an_earlier_one_did_to_the_inputs():
    def scales_its_boxes(call, into, x, rois, **_):
        fill(call, into, x, rois)
        rois *= 0.5

    probed(scales_its_boxes)


def test_nothing_of_a_request_is_held_after_its_last_probe():
    case, impl = standard("roi_align/simple"), harness_of(roi_align=filling)
    values = [case.inputs["x"] * np.float32(i) for i in range(2)]
    first = weakref.ref(values[0])
    for index in range(len(values)):
        impl.probe(Call(ROI_ALIGN, case, "mnn"), "x", values, index)
    del values
    assert first() is None


def test_numba_may_return_bfloat16_as_its_bits(remote):
    impl = harness_of(roi_align=lambda call, **_: answer("roi_align", call.case).view(np.uint16))
    result = verify(Request(dtype="bfloat16"), impl, ROI_ALIGN, standard("roi_align/simple"))
    assert result.status == "pass"


def test_a_prepared_callable_that_is_right_only_once_fails_repeat():
    def prepare(call, **_):
        out = np.zeros_like(answer("roi_align", call.case))
        return lambda: np.add(out, answer("roi_align", call.case), out=out)

    impl = harness_of(prepare_roi_align=prepare)
    for _ in range(2):
        result = verify(Request(), impl, ROI_ALIGN, standard("roi_align/simple"))
        assert result.failures == ["repeat"]


def test_a_prepared_gradient_gets_a_zeroed_buffer_each_time():
    def prepare(call, into, **_):
        return lambda: np.add(into, answer("roi_align_grad", call.case), out=into)

    impl = harness_of(prepare_roi_align_grad=prepare, ZEROED_GRAD=True)
    result = verify(Request(), impl, TARGETS["roi_align_grad"], standard("roi_align/simple"))
    assert result.status == "pass"
