"""Fuzzing on a Dask cluster, which may be shared, out of date, or about to go."""

import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import chdir, contextmanager
from pathlib import Path

import dask
import pytest
from distributed import LocalCluster
from processes import ENVIRONMENT, eventually

import roicheck

SCALED = """
    import helper
    def temporal_shift(**given):
        return right("temporal_shift", **given) * helper.GAIN
"""
# An early call names the processes, and waits for the file `go`.
WAITING = """
    calls = []
    def temporal_shift(**given):
        calls.append(None)
        if len(calls) == 2 and not os.path.exists("{0}/pids"):
            open("{0}/new", "w").write(f"{{os.getppid()}} {{os.getpid()}}")
            os.rename("{0}/new", "{0}/pids")
            while not os.path.exists("{0}/go"):
                time.sleep(0.05)
        return right("temporal_shift", **given) * {1}
"""


@contextmanager
def started(folder, workers=1, threads=1):
    with (
        chdir(folder),
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        LocalCluster(
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            n_workers=workers,
            threads_per_worker=threads,
            local_directory=folder,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The address of a cluster, and the folder that it runs in."""
    folder = tmp_path_factory.mktemp("remote")
    with started(folder, threads=2) as cluster:
        yield cluster.scheduler_address, folder


def launch(kernels, address):
    """The command in a process of its own, and with little patience."""
    main = (
        "import roicheck.cli, roicheck.commands.fuzz.cluster as cluster;"
        "cluster.PATIENCE_SECONDS = 2; roicheck.cli.main()"
    )
    words = [
        "fuzz",
        "--cases",
        "5",
        "--checks",
        "memory",
        "--impl",
        kernels,
        "--scheduler",
        address,
    ]
    return subprocess.Popen(
        [sys.executable, "-c", main, *words],
        cwd=kernels.parent,
        env=ENVIRONMENT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def test_a_relative_name_is_the_users_file(cli, plugin, remote):
    address, folder = remote
    (folder / "kernels.py").write_text(plugin(SCALED).read_text())
    (folder / "helper.py").write_text("GAIN = 1")
    Path("helper.py").write_text("GAIN = 2")
    ran = cli("fuzz --cases 2 --impl kernels.py --scheduler", address)
    assert ran.status == 1


def test_a_module_whose_helper_differs_on_the_cluster_is_refused(cli, plugin, remote):
    address, folder = remote
    (folder / "named.py").write_text(plugin(SCALED, "named.py").read_text())
    (folder / "helper.py").write_text("GAIN = 1")
    Path("helper.py").write_text("GAIN = 2")
    ran = cli("fuzz --cases 3 --impl named --scheduler", address)
    assert ran.status == 3
    assert f"the cluster's {folder}/helper.py differs" in ran.text
    Path("helper.py").write_text("GAIN = 1")
    assert cli("fuzz --cases 3 --impl named --scheduler", address).status == 0


def test_a_header_that_differs_on_the_cluster_is_refused(cli, remote, monkeypatch):
    address, folder = remote
    for place, status in ((folder, "ROICHECK_UNSUPPORTED"), (Path(), "7")):
        (place / "include").mkdir()
        (place / "include/status.h").write_text(f"#define STATUS {status}")
        (place / "kernel.c").write_text(
            '#include "roicheck.h"\n#include "status.h"\n'
            "ROICHECK_PLUGIN; ROICHECK_KERNEL(unpool) { return STATUS; }"
        )
    monkeypatch.setenv("CFLAGS", "-Iinclude")
    ran = cli("fuzz --cases 3 --impl kernel.c --scheduler", address)
    assert ran.status == 3
    assert "differs from include/status.h" in ran.text


def test_what_only_the_cluster_has_is_refused_or_remarked_on(cli, plugin, remote):
    address, folder = remote
    (folder / "theirs.py").write_text(plugin(SCALED).read_text())
    (folder / "helper.py").write_text("GAIN = 1")
    assert cli("fuzz --cases 1 --impl theirs.py --scheduler", address).status == 2
    ran = cli("fuzz --cases 3 --impl theirs --scheduler", address)
    assert ran.status == 0
    assert "theirs is not on this machine" in ran.text


def test_one_campaigns_end_leaves_anothers_kernel_running(cli, plugin, remote, tmp_path):
    address, _ = remote
    with launch(plugin(WAITING.format(tmp_path, 1)), address) as slow:
        eventually(Path("pids").exists)
        try:
            quick = cli("fuzz unpool --cases 3 --impl reference --scheduler", address)
        finally:
            Path("go").touch()
        said, _ = slow.communicate(timeout=60)
    assert (quick.status, slow.returncode) == (0, 0), said


@pytest.mark.parametrize(("how", "why"), [("scale", "has no workers"), ("close", "has closed")])
def test_losing_the_cluster_is_no_verdict(plugin, tmp_path, how, why):
    with started(tmp_path) as cluster:
        fuzz = launch(plugin(WAITING.format(tmp_path, 1)), cluster.scheduler_address)
        try:
            eventually(Path("pids").exists)
            cluster.scale(0) if how == "scale" else cluster.sync(cluster.scheduler.close)
            said, _ = fuzz.communicate(timeout=40)
        finally:
            fuzz.kill()
    assert fuzz.returncode == 3, said
    assert why in " ".join(said.split())
    assert "Traceback" not in said


def test_a_campaign_survives_losing_a_worker(cli, plugin, tmp_path):
    kernels = plugin(WAITING.format(tmp_path, '(given["seg_num"] < 3)'))

    def kill_the_first():
        eventually(Path("pids").exists)
        os.kill(int(Path("pids").read_text().split()[0]), signal.SIGKILL)

    with started(tmp_path, workers=2) as cluster:
        threading.Thread(target=kill_the_first, daemon=True).start()
        ran = cli("fuzz --cases 30 --impl", kernels, "--scheduler", cluster.scheduler_address)
    assert ran.status == 1
    assert sum(ran.report["environment"]["fuzzed"].values()) == 30
    assert roicheck.cases(fixtures="failures")
