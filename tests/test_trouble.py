"""Trouble on the host is one line and a status of its own, and loses nothing."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import DATA

from roicheck.commands import session
from roicheck.host import environment

DUMPS = ("--impl", str(DATA / "export-v1"))
COMMAND = (sys.executable, "-m", "roicheck", "run")


@pytest.fixture
def failing(monkeypatch):
    """Makes every verification but the first raise an error."""

    def install(error):
        def once(*arguments, **options):
            monkeypatch.setattr(session, "verify", broken)
            return verify(*arguments, **options)

        def broken(*arguments, **options):
            raise error

        verify = session.verify
        monkeypatch.setattr(session, "verify", once)

    return install


@pytest.mark.parametrize(
    ("error", "status", "said"),
    [
        (MemoryError(), 3, "out of memory"),
        (OSError(24, "Too many open files"), 3, "Too many open files"),
        (KeyboardInterrupt(), 130, "interrupted"),
    ],
)
def test_a_run_that_is_cut_short_reports_what_it_had(cli, failing, error, status, said):
    failing(error)
    ran = cli("run unpool --impl reference --checks reference")
    assert (ran.status, ran.err.count("\n"), len(ran.results)) == (status, 1, 1)
    assert said in ran.err
    assert ran.report["exit_status"] == status


def test_a_bug_of_ours_is_no_verdict_on_the_kernel(cli, monkeypatch):
    monkeypatch.setattr(session, "plan", lambda request: 1 / 0)
    with pytest.raises(AssertionError, match=r"status 3: .*session.py:\d+: ZeroDivisionError"):
        cli("run", *DUMPS)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_report_is_written_when_another_cannot_be(cli):
    ran = cli("run --junit /dev/full --markdown r.md", *DUMPS)
    assert (ran.status, ran.err.count("\n")) == (2, 1)
    assert "passed" in Path("r.md").read_text()


def test_the_verdicts_outlast_a_failure_to_save(cli, plugin):
    Path("file").touch()
    ran = cli("run --case simple --save file/kept --impl", plugin("def unpool(**given): 1 / 0"))
    assert (ran.status, [result["status"] for result in ran.results]) == (2, ["crash"])


def test_a_closed_pipe_changes_neither_the_report_nor_the_status(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as closed:
        done = subprocess.run(
            [*COMMAND, *DUMPS, "--json", tmp_path / "p.json"], stdout=closed, stderr=subprocess.PIPE
        )
    assert (done.returncode, done.stderr) == (0, b"")
    assert json.loads((tmp_path / "p.json").read_text())["results"]


def test_a_hangup_is_an_interruption(plugin):
    kernels = plugin("def unpool(**given): os.kill(os.getppid(), signal.SIGHUP); time.sleep(9)")
    done = subprocess.run(
        [*COMMAND, "--case", "simple", "--impl", kernels],
        capture_output=True,
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    assert (done.returncode, done.stderr) == (130, b"interrupted\n")


def test_a_step_summary_is_added_to_and_every_file_keeps_its_mode(cli, monkeypatch):
    summary, report = Path("summary"), Path("r.xml")
    summary.write_text("earlier\n")
    for path in (summary, report):
        path.touch()
        path.chmod(0o660)
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary.absolute()))
    cli("run --markdown summary --junit r.xml", *DUMPS)
    assert summary.read_text().startswith("earlier\n## roicheck")
    assert report.read_text().startswith("<?xml")
    assert {path.stat().st_mode & 0o777 for path in (summary, report)} == {0o660}


def test_arm_processors_are_told_apart(monkeypatch):
    def named(*parts):
        cores = (f"processor\t: 0\nCPU implementer\t: 0x41\nCPU part\t: {p}\n\n" for p in parts)
        monkeypatch.setattr(Path, "read_text", lambda path: "".join(cores))
        monkeypatch.setattr(Path, "exists", lambda path: True)
        return environment.processor()

    assert len({named("0xd0c"), named("0xd40"), named("0xd0c", "0xd40")}) == 3
