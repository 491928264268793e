"""The gate reads the settings that the user means, and says which."""

from pathlib import Path

import pytest
from helpers import ROOT

from roicheck.core.request import Request

WRONG = "def unpool(**given): return right('unpool', **given) + 1"
SETTINGS = 'case = "simple"\nchecks = "reference"\nimpl = "{}"\n'


@pytest.fixture
def below(cli, monkeypatch):
    """Moves to a folder two below, past another project's pyproject.toml."""
    Path("src/deep").mkdir(parents=True)
    Path("src/pyproject.toml").write_text("[tool.ruff]\n")
    monkeypatch.chdir("src/deep")


@pytest.mark.parametrize(
    ("name", "head"), [("roicheck.toml", ""), ("pyproject.toml", "[tool.roicheck]\n")]
)
def test_settings_are_found_upwards_and_every_report_names_them(cli, plugin, below, name, head):
    plugin(WRONG)
    Path("../..", name).write_text(head + SETTINGS.format("kernels.py"))
    ran = cli("gate unpool --case simple --junit r.xml --markdown r.md --html r.html")
    assert ran.status == 1
    files = [Path(f"r.{kind}").read_text() for kind in ("xml", "md", "html")]
    for text in (ran.text, str(ran.report["environment"]), *files):
        assert f"../../{name}" in text
        assert "../../kernels.py" in text


@pytest.mark.parametrize(("impl", "file"), [("mine", "mine.py"), ("ops.mine", "ops/mine.py")])
def test_a_module_is_found_beside_the_settings(cli, plugin, below, impl, file):
    Path("../../ops").mkdir()
    plugin(WRONG, file)
    Path("../../roicheck.toml").write_text(SETTINGS.format(impl))
    assert cli("gate --config ../../roicheck.toml").status == 1


def test_a_file_in_the_current_folder_does_not_stand_in(cli, plugin, below):
    plugin(WRONG, "src/deep/kernels.py")
    Path("../../roicheck.toml").write_text(SETTINGS.format("kernels.py"))
    assert "../../kernels.py: no such file" in cli("gate --config ../../roicheck.toml").err


@pytest.mark.parametrize(
    "table", ["tools.roicheck", "roicheck", "tool.RoiCheck", '"tool.roicheck"']
)
def test_a_misspelt_table_is_named(cli, table):
    Path("pyproject.toml").write_text(f'[project]\nname = "roicheck"\n[{table}]\nimpl = "k.py"\n')
    ran = cli("gate unpool --case simple")
    assert ran.status == 2
    assert f"""unknown table '{table.strip('"')}'""" in ran.err


@pytest.mark.parametrize("command", ["run", "bench", "fuzz"])
def test_the_built_in_kernels_do_not_stand_in_for_those_of_declared_operators(cli, command):
    ran = cli(command, "--operators", ROOT / "examples/declared/operators.py")
    assert (ran.status, "pass --impl" in ran.err) == (2, True)


def test_a_replay_names_the_built_in_kernels():
    assert Request(("nms",)).command() == "roicheck run nms --impl numba"


def test_run_does_not_test_the_built_in_kernels_in_place_of_those_in_the_settings(cli):
    Path("roicheck.toml").write_text(SETTINGS.format("kernels.py"))
    ran = cli("run unpool --case simple --checks reference")
    assert (ran.status, "only gate reads roicheck.toml" in ran.err) == (2, True)
    assert cli("run unpool --case simple --checks reference --impl reference").status == 0
