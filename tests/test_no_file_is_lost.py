"""What a report or a saved case may replace."""

import shutil
from itertools import product
from pathlib import Path

import pytest
from click.testing import CliRunner
from helpers import DATA

from roicheck.cli import main
from roicheck.host.files import slug

pytestmark = pytest.mark.usefixtures("in_process")

RUN = f"run --impl {DATA / 'export-v1'}"
FORMATS = ("json", "junit", "markdown", "html")


@pytest.mark.parametrize(
    "content",
    [
        (DATA / "unpool.paddle.h5").read_bytes(),
        (DATA / "baseline-v1.json").read_bytes(),
        b"## roicheck: how we use it\n",
        b'{"version": 1, "environment": {"cuda": 13}}',
        b'<?xml version="1.0"?>\n<testsuites name="pytest">',
        b"<!doctype html>\n<title>Notes</title><p><title>roicheck: ",
    ],
    ids=["fixture", "baseline", "readme", "json", "junit", "page"],
)
def test_a_report_replaces_another_file_only_with_force(cli, content):
    Path("mine").write_bytes(content)
    Path("link").symlink_to("mine")
    for words in ("--junit mine", "--markdown link"):
        ran = cli(f"{RUN} {words}")
        assert (ran.status, ran.out, "--force" in ran.err) == (2, "", True)
    assert Path("mine").read_bytes() == content
    assert cli(f"{RUN} --junit mine --force").status == 0
    assert Path("mine").read_text().startswith("<?xml")


def test_a_report_replaces_an_earlier_one_unless_that_is_read_only(cli):
    assert cli(f"{RUN} --junit junit --markdown markdown --html html").status == 0
    shutil.copy("last-report.json", "json")
    for name in FORMATS:
        Path(name).chmod(0o444)
        assert "is read-only" in cli(f"{RUN} --markdown {name}").err
        Path(name).chmod(0o644)
        assert cli(f"{RUN} --markdown {name}").status == 0
        assert Path(name).read_text().startswith("## roicheck: passed")


@pytest.mark.parametrize("name", ["kernels.py", "roicheck.toml", "base.json", "cases/a/b.hdf"])
def test_not_even_force_replaces_an_input(cli, name):
    Path("cases/a").mkdir(parents=True)
    Path(name).write_text("# mine\n")
    Path("roicheck.toml").write_text('impl = "kernels.py"\nbaseline = "base.json"\n')
    before = Path(name).read_bytes()
    ran = cli("gate --fixtures cases --force --junit", name)
    assert (ran.status, "is one of the inputs" in ran.err) == (2, True)
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize("command", ["run", "gate"])
def test_a_saved_case_is_replaced_only_with_force(cli, plugin, command):
    plugin("def unpool(**given): return right('unpool', **given) + 1")
    command += " --checks reference --impl kernels.py --save kept"
    assert cli(f"{command} --case simple").status == 1
    (saved,) = Path("kept").iterdir()
    saved.write_text("annotated")
    assert cli(f"{command} --case simple").status == 2
    assert cli(f"{command} --case awkward").status == 1
    assert saved.read_text() == "annotated"
    assert cli(f"{command} --case simple --force").status == 1
    assert saved.read_bytes() != b"annotated"


def test_no_two_cases_are_saved_under_one_name():
    names = ["".join(word) for length in range(1, 6) for word in product("a/-. ", repeat=length)]
    names += ["a" * 70 + end for end in "bc"]
    assert len(set(map(slug, names))) == len(names)
    assert slug("unpool/simple") == "unpool-simple"


@pytest.mark.parametrize("command", ["bench", "selftest", "fuzz"])
def test_every_command_with_a_report_takes_force(cli, command):
    Path("mine").write_text("mine")
    words = [command, "no_such_operator", "--json", "mine"]
    assert "pass --force" in CliRunner().invoke(main, words).stderr
    assert "unknown operator" in CliRunner().invoke(main, [*words, "--force"]).stderr
