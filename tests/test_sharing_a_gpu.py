"""How roicheck chooses a GPU, and takes turns on it. None of this needs one."""

import fcntl
import os
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import standard

from roicheck.core.implementation import Call, Raised
from roicheck.errors import Unavailable
from roicheck.ops import TARGETS
from roicheck.runtime import harness
from roicheck.runtime.frameworks import providers
from roicheck.runtime.gpu_lock import LOCK_VARIABLE, exclusively
from roicheck.runtime.memory import Memory, NumbaMemory

VISIBLE = "CUDA_VISIBLE_DEVICES"


class OnAGpu(Memory):
    gpu = SimpleNamespace(name="a model", synchronize=lambda: None)


@pytest.fixture
def cuda_provider(monkeypatch):
    monkeypatch.setattr(providers.ort, "get_available_providers", lambda: [providers.CUDA.name])
    monkeypatch.setattr(os, "environ", {})
    return lambda **options: providers.Provider.named("CUDA", options).options


def test_onnxruntime_gets_no_tf32_unasked(cuda_provider):
    assert providers.CUDA.options == cuda_provider() == {"use_tf32": "0"}
    assert cuda_provider(use_tf32="1") == {"use_tf32": "1"}


def test_a_device_id_becomes_the_only_gpu(cuda_provider):
    assert "device_id" not in cuda_provider(device_id="1")
    assert os.environ[VISIBLE] == "1"
    os.environ[VISIBLE] = "4,6"
    cuda_provider(device_id="1")
    assert os.environ[VISIBLE] == "6"
    with pytest.raises(Unavailable, match="there is no GPU 1"):
        cuda_provider(device_id="1")


def test_jax_is_told_not_to_reserve_the_gpu(cli, plugin):
    source = plugin("""
        def unpool(**given):
            raise NotImplementedError("reserves: " + os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"])
    """)
    assert "reserves: false" in cli("run --case simple --impl", source).text


def test_transfers_and_untimed_calls_hold_the_lock(monkeypatch, tmp_path):
    monkeypatch.setenv(LOCK_VARIABLE, str(tmp_path / "lock"))

    def is_locked(*_):
        with open(tmp_path / "lock", "a") as other:
            try:
                fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    memory = NumbaMemory.__new__(NumbaMemory)
    memory.cuda = SimpleNamespace(to_device=is_locked)
    assert memory.upload(np.zeros(1))
    assert OnAGpu().wall_time(is_locked)[0]
    with exclusively():
        assert memory.upload(np.zeros(1))
    assert not is_locked()


@pytest.mark.parametrize(("memory", "verdict"), [(OnAGpu, Unavailable), (Memory, Raised)])
def test_a_full_gpu_is_not_the_kernels_crash(monkeypatch, memory, verdict):
    def unpool(**given):
        raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")

    monkeypatch.setattr(harness, "memory_for", lambda arrays, device: memory())
    impl = harness.Harness(SimpleNamespace(unpool=unpool), "test", "cuda")
    with pytest.raises(verdict, match="out of memory"):
        impl.call(Call(TARGETS["unpool"], standard("unpool/simple"), "paddle"))
