"""The round trip to a device without Python."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from helpers import DATA, ROOT

from roicheck import kernels

pytestmark = pytest.mark.usefixtures("in_process")

needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


def drive(kernel=ROOT / "examples/roi_align.c"):
    sources = ["trip/offline_driver.c", kernel]
    flags = ["-Wall", "-Werror", "-I", "trip"]
    subprocess.run(["cc", *flags, *sources, "-lm", "-o", "driver"], check=True)
    subprocess.run(["../driver"], cwd="trip", check=True)


def play_device(change=lambda op, output: output):
    """The device's part for an .npy export, from the manifest alone."""
    for call in json.loads(Path("trip/manifest.json").read_text())["calls"]:
        inputs = {
            name: np.load(Path("trip", about["file"])) for name, about in call["inputs"].items()
        }
        (output,) = call["outputs"].values()
        result = getattr(kernels, call["op"])(**inputs, **call["attrs"])
        np.save(Path("trip", output["file"]), change(call["op"], result))


@needs_compiler
@pytest.mark.parametrize("options", ["", "--layout C4NHW4 --dtype float16 --seed 5"])
def test_the_c_driver_makes_the_round_trip_for_a_gradient(cli, options):
    cases = "--case channels_5 --case max_simple --case no_boxes"
    assert cli(f"export roi_align_grad {cases} --out trip {options}").status == 0
    drive()
    ran = cli("run --impl trip")
    assert (ran.status, len(ran.results)) == (0, 3)
    for result in ran.results:
        passed = {check["name"] for check in result["checks"] if check["status"] == "pass"}
        assert passed >= {"reference", "finite_difference", "memory", "repeat"}


@needs_compiler
def test_the_driver_reports_a_write_out_of_bounds_and_a_missing_kernel(cli):
    Path("kernel.c").write_text(
        '#include "roicheck.h"\n'
        "ROICHECK_KERNEL(roi_align) { ((float *)out->data)[-1] = 0; return ROICHECK_OK; }"
    )
    cli("export roi_align unpool --case simple --out trip")
    drive("kernel.c")
    ran = cli("run --impl trip")
    assert [result["status"] for result in ran.results] == ["crash", "skip"]
    assert "guard band" in ran.text


def test_dumps_get_the_same_diagnosis(cli):
    cli("export roi_align_grad --case simple --out trip --format npy")
    play_device(lambda op, output: output * 2 if op == "roi_align_grad" else output)
    ran = cli("run --impl trip")
    assert ran.status == 1
    assert "not the derivative of its own forward" in ran.text
    assert "every contribution is added twice" in ran.text


@pytest.mark.parametrize("which", [0, 9, -1])
def test_a_missing_short_or_stale_dump_is_named(cli, which):
    export = "export roi_align_grad --case simple --out trip --format npy"
    cli(export)
    play_device()
    assert cli("run --impl trip").status == 0
    dump = sorted(Path("trip/outputs").iterdir())[which]
    dump.write_bytes(dump.read_bytes()[:-4])
    verdicts = {"short": cli("run --impl trip")}
    dump.unlink()
    verdicts["missing"] = cli("run --impl trip")
    for word, ran in verdicts.items():
        assert ran.status == 1
        assert f"{dump} is {word}" in ran.results[0]["diagnosis"][0]
    play_device()
    assert cli(export).status == 2
    cli(f"{export} --force")
    ran = cli("run --impl trip")
    assert ran.status == 1
    assert "is stale" in ran.text


def test_a_folder_that_is_no_export(cli):
    Path("trip").mkdir()
    assert cli("run --impl trip").status == 2
    Path("trip/manifest.json").write_text("{}")
    assert cli("run --impl trip").status == 2


def test_a_version_1_export_opens_whole(cli):
    (result,) = cli("run --impl", DATA / "export-v1").results
    assert [check["status"] for check in result["checks"]] == ["pass"] * 5


def test_the_newer_of_a_dump_and_an_error_counts(cli):
    shutil.copytree(DATA / "export-v1", "trip")
    dump = min(Path("trip/outputs").iterdir())
    error = Path(f"{dump}.error")
    error.write_text("the device hung")
    ran = cli("run --impl trip")
    assert ran.status == 1
    assert "the device hung" in ran.text
    os.utime(error, (0, 0))
    assert cli("run --impl trip").status == 0
