"""The worker process leaves nothing behind, and the host's trouble is not the kernel's."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from processes import ENVIRONMENT, eventually, is_running

import roicheck
from roicheck.runtime.worker import process

ONE = "run temporal_shift --case nchw_simple --impl"

# It starts a child, names the processes, and then spins without ever releasing the GIL.
HANGING = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    #include <unistd.h>
    #include "roicheck.h"
    ROICHECK_PLUGIN;
    ROICHECK_KERNEL(temporal_shift) {
        int child = fork();
        if (!child) return sleep(99);
        ((int (*)(void))dlsym(dlopen(NULL, RTLD_NOW), "PyGILState_Ensure"))();
        FILE *file = fopen("new", "w");
        fprintf(file, "%d %d %d", getppid(), getpid(), child);
        fclose(file);
        rename("new", "pids");
        alarm(99);
        for (;;) sleep(1);
    }
"""


@pytest.mark.parametrize(
    ("command", "stop"),
    [
        ("run", signal.SIGINT),
        ("run", signal.SIGHUP),
        ("run", signal.SIGKILL),
        ("fuzz", signal.SIGINT),
        ("fuzz", signal.SIGKILL),
    ],
)
def test_stopping_leaves_no_process_and_no_folder(tmp_path, command, stop):
    (tmp_path / "kernel.c").write_text(HANGING)
    (scratch := tmp_path / "scratch").mkdir()
    parent = subprocess.Popen(
        [sys.executable, "-m", "roicheck", command, "temporal_shift", "--impl", "kernel.c"],
        cwd=tmp_path,
        env=ENVIRONMENT | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    )
    eventually((tmp_path / "pids").exists)
    parent.send_signal(stop)
    _, err = parent.communicate(timeout=30)
    assert parent.returncode in (130, -stop, 128 + stop)
    assert b"Traceback" not in err
    eventually(lambda: not any(map(is_running, (tmp_path / "pids").read_text().split())), 10)
    eventually(lambda: not any(scratch.iterdir()), 10)


def test_a_forked_child_does_not_answer(cli, plugin):
    kernels = plugin("""
        def temporal_shift(**given):
            if child := os.fork():
                time.sleep(0.02)
            return right("temporal_shift", **given) * bool(child)
    """)
    assert cli(ONE, kernels).status == 0


def test_a_crash_is_no_timeout_while_a_forked_child_lives(cli, plugin):
    kernels = plugin("def temporal_shift(**given): os.abort() if os.fork() else time.sleep(99)")
    assert cli(ONE, kernels, "--timeout", 10).results[0]["status"] == "crash"


def test_a_kernel_keeps_the_allocator_that_its_user_chose(cli, plugin, monkeypatch):
    monkeypatch.delenv("THP_MEM_ALLOC_ENABLE", raising=False)
    kernels = plugin("""
        def temporal_shift(**given):
            assert "THP_MEM_ALLOC_ENABLE" not in os.environ
            return right("temporal_shift", **given)
    """)
    assert cli(ONE, kernels).status == 0


def test_what_a_kernel_prints_is_not_spooled(cli, plugin):
    kernels = plugin("""
        def temporal_shift(**given):
            for _ in range(30):
                print("x" * 10**6)
            print("held", os.fstat(1).st_size < 10**7)
            os._exit(1)
    """)
    printed = cli(ONE, kernels).results[0]["diagnosis"][-1]
    assert printed.endswith("held True")
    assert len(printed) < 3000


def test_a_kill_from_outside_is_said_to_be_one(cli, plugin, monkeypatch):
    kernels = plugin("""
        def temporal_shift(**given):
            open("killed", "w")
            os.kill(os.getpid(), signal.SIGKILL)
    """)
    monkeypatch.setattr(process, "_oom_kills", lambda: 0, raising=False)
    assert "may be no fault of the kernel's" in cli(ONE, kernels).text
    Path("killed").unlink()
    monkeypatch.setattr(process, "_oom_kills", Path("killed").exists)
    ran = cli(ONE, kernels)
    assert ran.status == 3
    assert "the system ran out of memory" in ran.text


def test_a_worker_that_cannot_start_is_no_verdict(cli, monkeypatch, tmp_path):
    (tmp_path / "cloudpickle.py").write_text("raise ImportError('a broken install')")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path)
        ran = cli(ONE, "reference")
    assert (ran.status, ran.err.count("\n")) == (3, 1)
    assert "could not start: ImportError: a broken install" in ran.err
    monkeypatch.setattr(sys, "executable", "/no/python")
    with pytest.raises(roicheck.Unavailable, match="could not start"):
        roicheck.run("unpool", impl="reference")


@pytest.mark.parametrize(
    ("source", "preloaded"),
    [
        ('"""Ours."""\nimport math\nimport torch.nn.functional as F', ("torch",)),
        ("from torch import nn", ("torch",)),
        ("import os\nos.environ['OMP_NUM_THREADS'] = '1'\nimport torch", ()),
        ("import torchless  # import torch", ()),
        ("import torch\ndef broken(:", ()),
    ],
)
def test_torch_is_imported_early_only_if_that_changes_nothing(
    tmp_path, monkeypatch, source, preloaded
):
    monkeypatch.setattr(process, "Process", lambda device, environment, *preload: preload)
    (tmp_path / "ops.py").write_text(source)
    process.start_early("cpu", "kernel.py", [tmp_path / "missing.py", tmp_path / "ops.py"])
    assert process.start("cpu", "kernel.py", {}) == preloaded
