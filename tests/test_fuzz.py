"""Finding failures, and shrinking them."""

import os
import signal
import threading
import time
from pathlib import Path

import pytest

import roicheck
from roicheck.commands.fuzz.drawing import draw_cases
from roicheck.core.validation import revalidate
from roicheck.impls.base import digest
from roicheck.ops import OPERATORS

MINIMUM_WHEN_ALIGNED = """
    from dataclasses import replace
    def roi_align_grad(call, **given):
        return call.target.compute(call.case, "paddle")["grad_x"]
"""


def test_a_short_run_finds_nothing_in_the_built_in_kernels(cli):
    ran = cli("fuzz --cases 300 --seed 1")
    assert (ran.status, ran.report["environment"]["fuzzed"]) == (0, {"pass": 300})


def test_a_seed_draws_the_same_cases():
    def drawn(seed):
        return [
            digest(case.inputs, case.attrs) for case in draw_cases(OPERATORS["roi_align"], seed, 9)
        ]

    assert drawn(1) == drawn(1)
    assert not set(drawn(1)) & set(drawn(2))


@pytest.mark.parametrize("op", OPERATORS.values(), ids=str)
def test_every_cut_of_a_case_is_a_valid_case(op):
    for case in draw_cases(op, 0, 15):
        for dimension, size in op.sizes(case).items():
            if size > 1 and not (dimension.startswith("bin") and case.attrs.get("aligned")):
                assert (
                    op.sizes(revalidate(op.keep(case, dimension, range(1, size))))[dimension]
                    == size - 1
                )


def test_a_failure_is_shrunk_saved_and_replayed(cli, plugin):
    ran = cli("fuzz --cases 40 --jobs 2 --out found --impl", plugin(MINIMUM_WHEN_ALIGNED))
    assert ran.status == 1
    assert "matches the paddle convention" in ran.text
    cases = roicheck.cases(fixtures="found")
    assert len(cases) == len(ran.results)
    assert all(len(case.inputs["rois"]) == 1 and case.inputs["x"].size <= 4 for case in cases)
    assert cli(ran.results[0]["replay"].removeprefix("roicheck ")).status == 1


def test_a_crash_is_shrunk(cli, plugin):
    kernels = plugin("""
        def temporal_shift(**given):
            if given["seg_num"] > 2:
                os.abort()
            return right("temporal_shift", **given)
    """)
    assert cli("fuzz --cases 6 --out found --impl", kernels).results[0]["status"] == "crash"
    (case,) = roicheck.cases(fixtures="found")
    assert case.inputs["x"].shape == (3, 1, 1, 1)


def test_run_shrinks_a_case_from_a_fixture(cli, plugin):
    kernels = plugin("""
        def roi_align(**given):
            out = right("roi_align", **given)
            out[:, 16:] = 0
            return out
    """)
    cli("generate roi_align --case channels_33 --out mine")
    assert cli("run --fixtures mine --shrink small --impl", kernels).status == 1
    (case,) = roicheck.cases(fixtures="small")
    assert (case.inputs["x"].shape, len(case.inputs["rois"])) == ((1, 17, 1, 1), 1)


def test_a_campaign_on_a_dask_cluster_survives_losing_a_worker(cli, plugin, tmp_path):
    from distributed import LocalCluster

    # The first call on the cluster names its worker, and then waits to be killed with it.
    kernels = plugin(f"""
        def temporal_shift(**given):
            if not os.path.exists({str(tmp_path / "victim")!r}):
                open({str(tmp_path / "victim")!r}, "w").write(str(os.getppid()))
                time.sleep(99)
            return right("temporal_shift", **given) * (1 if given["seg_num"] < 3 else 0)
    """)
    killed = []

    def kill_the_victim():
        victim, deadline = Path(tmp_path / "victim"), time.monotonic() + 60
        while time.monotonic() < deadline and not killed:
            if victim.exists() and victim.read_text():
                killed.append(os.kill(int(victim.read_text()), signal.SIGKILL))
            time.sleep(0.05)

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "local_directory": tmp_path}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        threading.Thread(target=kill_the_victim, daemon=True).start()
        ran = cli(
            "fuzz --cases 60 --out found --impl", kernels, "--scheduler", cluster.scheduler_address
        )
    assert killed
    assert ran.status == 1
    assert sum(ran.report["environment"]["fuzzed"].values()) == 60
    assert roicheck.cases(fixtures="found")
