"""The command line, and what it prints and writes."""

import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import h5py
import pytest
from helpers import ROOT

import roicheck

pytestmark = pytest.mark.usefixtures("in_process")

HOSTILE = "[red]<b>&`|\x1b[31m\x07\u202e"


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("run psroi_pol", "did you mean 'psroi_pool'"),
        ("run roi_align --case akward", "did you mean 'awkward'"),
        ("run --checks refrence", "did you mean 'reference'"),
        ("run --impl torchvison", "did you mean 'torchvision'"),
        ("run --convention padle", "did you mean 'paddle'"),
        ("run --dtype float", "did you mean 'float"),
        ("run --layout NC4HW", "did you mean 'NC4HW4'"),
        ("run --impl absent.py", "no such file"),
        ("run --fixtures absent.h5", "no such file"),
        ("run --impl reference --device cuda", "CPU only"),
        ("run --timeout 0", "above 0"),
        ("bench --device cudasim", "never timed"),
        ("generate roi_align --out o --shape 1,1,2,2 --attr pooled_hight=1", "'pooled_height'"),
    ],
)
def test_a_wrong_command_line(cli, command, said):
    ran = cli(command)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert said in ran.err


def test_help_and_version_load_no_heavy_package():
    code = "import sys, roicheck.cli; print(*{'numpy', 'numba', 'h5py', 'rich'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b""
    version = subprocess.check_output([sys.executable, "-m", "roicheck", "--version"], cwd=ROOT)
    assert roicheck.__version__ in version.decode()


def test_list_shows_operators_and_devices(cli):
    text = cli("list").text
    assert all(word in text for word in ("roi_align_grad", "sampling_ratio=0", "tsm", "cudasim"))


def test_a_passing_run_is_a_few_lines_and_verbose_has_a_row_for_each_case(cli):
    command = "run psroi_pool_grad --impl reference --checks reference"
    rows = cli(command).out.splitlines()
    # Remarks are not wrapped in a log, since they may hold a command to paste.
    assert max(len(row) for row in rows if not row.startswith(("note:", "left out:"))) <= 80
    assert len(rows) <= 15 and not any("awkward" in row or "weak check" in row for row in rows)
    assert [row.split()[1] for row in rows if row.startswith("psroi_pool_grad")] == ["f32", "f64"]
    assert rows[-1] == f"{len(roicheck.cases('psroi_pool'))} passed, 0 failed"
    rows = cli(command, "--verbose").out.splitlines()
    assert any(row.split()[:4] == ["awkward", "3×12×7×9", "5×4", "f32"] for row in rows)
    assert any("weak check" in row for row in rows)


def test_every_report_keeps_names_and_messages_as_text(cli, plugin):
    cli("generate roi_align --case simple --case awkward --case border --out made")
    with h5py.File("made/roi_align.h5", "a") as file:
        file.move("simple", HOSTILE)
    kernels = plugin(f"""
        def roi_align(**given):
            if len(given["rois"]) == 1:
                raise ValueError({HOSTILE!r} + "\\n```\\n# heading")
            return right("roi_align", **given) * (np.nan if len(given["rois"]) == 5 else 1)
    """)
    ran = cli("run --fixtures made --junit r.xml --markdown r.md --html r.html --impl", kernels)
    assert ran.status == 1
    shown = ascii(HOSTILE)[1:-1]
    assert shown in ran.out
    for text in (ran.out, *(Path(f"r.{kind}").read_text() for kind in ("xml", "md", "html"))):
        assert not set(text) & set("\x1b\x07\u202e")

    suites = ElementTree.parse("r.xml").getroot()
    assert [suites.get(key) for key in ("tests", "failures", "errors")] == ["3", "1", "1"]
    assert shown in suites.find(".//error").text
    assert "````text" in Path("r.md").read_text()

    report = json.loads(Path("last-report.json").read_text(), parse_constant=pytest.fail)
    by_status = {result["status"]: result for result in report["results"]}
    assert by_status["crash"]["case"] == f"roi_align/{HOSTILE}"
    assert by_status["fail"]["checks"][0]["max_error"] is None
    assert report["version"] == 1


def test_a_report_that_cannot_be_written_is_refused_at_once(cli):
    Path("file").touch()
    ran = cli("run --junit file/report.xml")
    assert (ran.status, ran.out) == (2, "")


def test_no_output_takes_the_place_of_an_input_or_of_another(cli, plugin):
    cli("generate roi_align --case simple --out made")
    with h5py.File("made/roi_align.h5", "a") as file:
        for name in ("第一层", "第二层", "a b", "a/b"):
            file.copy("simple", name)
    before = Path("made/roi_align.h5").read_bytes()
    assert cli("run --fixtures made --junit made/roi_align.h5").status == 2
    assert cli("generate --fixtures made --case simple --out made --force").status == 2
    assert Path("made/roi_align.h5").read_bytes() == before
    cli("run --fixtures made --save kept --impl", plugin("def roi_align(**given): 1 / 0"))
    assert len(list(Path("kept").iterdir())) == 5


@pytest.mark.worker
def test_a_kernel_cannot_give_commands_to_the_ci_runner(cli, plugin):
    lines = [
        "::error::a",
        "  ::stop-commands::b",
        "x" * 70 + " ::warning file=c::d",
        "e ##[error]f",
    ]
    kernels = plugin(f"""
        def unpool(**given):
            print(*{lines}, sep="\\n")
            raise ValueError("std::vector::at\\n" + "\\n".join({lines}))
    """)
    ran = cli("run --case simple --impl", kernels)
    printed = (ran.out + ran.err).splitlines()
    assert not [line for line in printed if line.lstrip().startswith("::") or "##[" in line]
    assert "error::a" in ran.out
    assert "std::vector::at" in ran.out


def test_a_failure_is_not_wrapped_within_a_word_with_a_hyphen():
    from rich.console import Console

    from roicheck.core.results import Result
    from roicheck.report.terminal import show_failure

    result = Result("op", "case", "float32", "cpu", "k.py", "", "fail")
    result.diagnosis = ['say so: ACCEPTS = "no-float16, no-bfloat16"']
    for width in range(30, 50):
        out = Console(width=width)
        with out.capture() as shown:
            show_failure(out, result)
        assert "no-float16" in shown.get() and "no-bfloat16" in shown.get()
