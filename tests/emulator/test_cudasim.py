"""`--device cudasim` in any language: its notes, its set-up and its cache."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT

from roicheck.emulator import cache, numba_hooks
from roicheck.errors import Unavailable
from roicheck.runtime import compiling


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
