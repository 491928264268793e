"""The disk cache of the built-in kernels, on a copy of the package with one more kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import roicheck

NEW_FILES = {
    "edge.py": """
from roicheck.kernel_math import geometry
from roicheck.cpu.jit import inline

edge = inline(geometry.bin_edge)
""",
    "probe.py": """
from roicheck.cpu.edge import edge
from roicheck.cpu.jit import kernel

@kernel
def probe():
    return edge(1.0, 2.0, 3)
""",
}


@pytest.fixture
def package(tmp_path):
    leave_out = shutil.ignore_patterns("__pycache__", "standard")
    copy = shutil.copytree(Path(roicheck.__file__).parent, tmp_path / "roicheck", ignore=leave_out)
    for name, text in NEW_FILES.items():
        (copy / "cpu" / name).write_text(text)
    return copy


def probe(package, prelude="", **variables):
    """The kernel's result in a new process, and whether it came from the cache."""
    script = f"""{prelude}
from roicheck.cpu.probe import probe
print(probe(), len(probe.stats.cache_hits))
"""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | variables
    command = [sys.executable, "-c", script]
    result, hits = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return float(result), bool(int(hits))


def append(path, text):
    path.write_text(path.read_text("utf-8") + text, "utf-8")


def test_a_kernel_is_compiled_again_only_when_a_module_that_it_imports_changes(package):
    assert probe(package) == (7, False)
    append(package / "cpu" / "unpool.py", "\nUNRELATED = 1\n")
    assert probe(package) == (7, True)
    append(
        package / "kernel_math/geometry.py",
        "\ndef bin_edge(start, step, index):\n    return step\n",
    )
    assert probe(package) == (2, False)


def test_a_cuda_kernel_has_a_new_cache_file_when_a_module_that_it_imports_changes(package):
    pytest.importorskip("numba_cuda")
    script = """
from numba.cuda.dispatcher import CUDADispatcher
from roicheck.cuda import psroi_pool
kernels = [each for each in vars(psroi_pool).values() if isinstance(each, CUDADispatcher)]
print(*(each._cache._impl.filename_base for each in kernels if hasattr(each._cache, "_impl")))
"""
    command = [sys.executable, "-c", script]
    before = subprocess.check_output(command, cwd=package.parent).split()
    append(package / "kernel_math/geometry.py", "\nEDITED = 1\n")
    after = subprocess.check_output(command, cwd=package.parent).split()
    assert before and len(after) == len(before) and not {*before} & {*after}


def test_kernels_run_with_nowhere_to_cache_them(package):
    # Not even root can make a folder below a file.
    blocked = package / "cpu" / "__pycache__"
    blocked.touch()
    assert probe(package, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == (7, False)


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
def test_kernels_run_when_the_cache_has_no_room(package):
    no_room = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))"
    assert probe(package, no_room, PYTHONDONTWRITEBYTECODE="1") == (7, False)
