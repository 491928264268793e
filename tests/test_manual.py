"""The manual's commands, outputs and examples, run as they are written."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, answer, box_case
from manual import Page, assert_shows
from test_frameworks import is_installed

from roicheck.cli import main
from roicheck.commands import session
from roicheck.core.validation import make_case
from roicheck.ops import OPERATORS

pytestmark = pytest.mark.usefixtures("in_process")

F32 = np.float32
DOCS = ROOT / "docs"
MANUAL = [Page(path) for path in (ROOT / "README.md", *sorted(DOCS.rglob("*.md")))]
PAGES = [*MANUAL, Page(ROOT / "CHANGELOG.md")]


def scripts():
    """Each page that has blocks, and again for each thing that some of its blocks need."""
    for page in (page for page in MANUAL if page.blocks):
        yield pytest.param(page, None, id=str(page))
        for need in sorted({block.tags["needs"] for block in page.blocks if "needs" in block.tags}):
            mark = pytest.mark.gpu if need == "gpu" else pytest.mark.frameworks
            yield pytest.param(page, need, id=f"{page} with {need}", marks=mark)


@pytest.mark.parametrize(("page", "need"), list(scripts()))
def test_the_page_runs_as_written(page, need, tmp_path, monkeypatch):
    if need not in (None, "gpu"):
        pytest.importorskip(need)
    monkeypatch.chdir(tmp_path)
    page.run(having=need)


@pytest.mark.parametrize(
    ("blocks", "complaint"),
    [
        ("```text\nunrun\n```", "no command prints this"),
        ("```sh\necho one\n```\n```text\ntwo\n```", "but it is"),
        ("```sh\nfalse\ntrue\n```", "false"),
        ("```sh status=1\ntrue\n```", "true"),
        ("```python\nassert 1 > 2, 'wrong'\n```", "wrong"),
        ("```yaml\nrun: roicheck gate\n```", "nothing runs this"),
    ],
)
def test_a_page_that_is_untrue_or_not_run_fails(blocks, complaint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("page.md").write_text(blocks)
    with pytest.raises(AssertionError, match=complaint):
        Page(Path("page.md")).run()


def test_an_output_may_differ_in_times_and_last_digits_but_not_in_order():
    assert_shows("got 0.12345678 in\n 3.1ms, and then 7", "got 0.12345671 in 640us,...7")
    for untrue in ("got 0.13345678", "7...got"):
        with pytest.raises(AssertionError):
            assert_shows("got 0.12345678 and then 7", untrue)


@pytest.mark.parametrize("page", MANUAL, ids=str)
def test_no_command_stands_outside_a_fenced_block(page):
    assert not re.findall(r"^    (?:roicheck|python3?|pytest|pip|make|cc|cp) .*", page.prose, re.M)


@pytest.mark.parametrize("page", MANUAL, ids=str)
def test_an_install_block_only_installs_or_makes_what_exists(page):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.M)
    for block in (block for block in page.blocks if "install" in block.tags):
        for command in block.commands:
            match shlex.split(command, comments=True):
                case ["make", target]:
                    assert target in targets
                case ["pip", "install", source] | ["pip", "install", source, "pytest"]:
                    extras = set(re.findall(r"\w+", source))
                    assert extras <= project["optional-dependencies"].keys()
                case words:
                    assert words[:3] == ["python3", "-m", "venv"]


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_command_and_option_in_the_text_exists(page):
    commands = {name: main.get_command(None, name) for name in main.list_commands(None)}
    options = {
        name: {"--help", *(flag for option in command.params for flag in option.opts)}
        for name, command in commands.items()
    }
    for code in re.findall(r"`([^`]+)`", page.prose):
        words = code.removeprefix("roicheck ").split()
        if code.startswith(("roicheck ", "--")) or words[0] in options:
            known = set().union(*options.values()) if code[0] == "-" else options[words[0]]
            assert {word for word in words if re.match(r"--\w", word)} <= known, code


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_every_link_leads_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.prose):
        linked = page.path.parent / (target or page.path.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", Page(linked).prose, re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


def test_the_readme_lists_every_page():
    readme, *others = MANUAL
    assert not [str(page) for page in others if f"]({page})" not in readme.text]


def defects():
    """Each row of the frameworks' tables of defects."""
    page = Page(DOCS / "reference" / "frameworks.md")
    for framework, table in re.findall(r"### `--impl (\w+)`\n\n((?:\|.*\n)+)", page.text):
        for arguments in re.findall(r"`([^`]+)` \|$", table, re.M):
            # These two may crash, and would load a second OpenMP into this process.
            marks = [pytest.mark.worker] * (framework in ("mnn", "paddle"))
            yield pytest.param(framework, arguments, marks=marks)


@pytest.mark.frameworks
@pytest.mark.parametrize(("framework", "arguments"), list(defects()))
def test_a_listed_defect_of_a_framework_fails(framework, arguments, cli, monkeypatch):
    if not is_installed(framework):
        pytest.skip(f"{framework} is not installed")
    # The search for a cause would take most of the time, and the tables quote none.
    monkeypatch.setattr(session, "concluded", lambda results, _: results)
    assert cli(f"run --impl {framework} {arguments}").status == 1


def test_the_json_example_has_the_keys_of_a_report(cli):
    page = Page(DOCS / "reference" / "interfaces.md")
    (shown,) = (json.loads(block.body) for block in page.blocks if "report" in block.tags)
    kernels = ROOT / "examples" / "buggy_roi_align.py"
    report = cli("run roi_align --case simple --case max_simple --impl", kernels).report
    for part in (
        lambda whole: whole,
        lambda whole: whole["omissions"][0],
        lambda whole: whole["results"][0],
        lambda whole: next(check for result in whole["results"] for check in result["checks"]),
    ):
        assert part(shown).keys() == part(report).keys()


def test_the_worked_examples_of_pooling():
    columns = np.tile(np.arange(8, dtype=F32), (1, 2, 8, 1))

    def pooled(op, box, bins, **attrs):
        return answer(op, box_case(op, columns, [box], (1, bins), **attrs))[0, 0, 0].tolist()

    assert pooled("psroi_pool", (1, 1, 5, 5), 2, spatial_scale=0.5) == [0.5, 1.5]
    assert pooled("roi_align", (1, 1, 7, 7), 2, aligned=True) == [2, 5]
    assert pooled("roi_pool", (1.4, 1, 5.5, 5), 4) == [2, 3, 5, 6]


def test_the_worked_examples_of_sampling():
    def computed(op, attrs, **inputs):
        inputs = {name: np.asarray(values) for name, values in inputs.items()}
        return answer(op, make_case("example", OPERATORS[op], attrs, inputs)).ravel()

    def sampled(row, v, **attrs):
        grid = np.zeros((1, 1, len(v), 2))
        grid[..., 0] = (2 * np.array(v) + 1) / len(row) - 1
        return computed("grid_sample", attrs, x=np.reshape(row, (1, 1, 1, -1)), grid=grid)

    ramp = [0.0, 1, 2, 3]
    assert sampled([10.0, 20, 40], [-0.5, 0.25, 2.5]) == pytest.approx([5, 12.5, 20])
    assert sampled(ramp, [4.25], padding_mode="reflection") == 2.75
    assert sampled(ramp, [1.5, 2.5], mode="nearest").tolist() == [2, 2]

    places = 10 * np.arange(5.0)[:, None] + np.arange(6)
    attrs = {"pooled_height": 1, "pooled_width": 2, "sampling_ratio": 1, "clockwise": True}
    box = {"rois": [[4.5, 2.5, 4, 2, np.pi / 2]], "batch_index": [0]}
    turned = computed("roi_align_rotated", attrs, x=places[None, None], **box)
    assert turned == pytest.approx([14, 34])

    point = np.reshape([0.5, 0.25], (1, 1, 1, 1, 1, 2))
    level = {"value": np.arange(8.0).reshape(1, 8, 1, 1), "spatial_shapes": [[2, 4]]}
    weights = np.full(point.shape[:-1], 0.6)
    attended = computed("ms_deform_attn", {}, **level, locations=point, weights=weights)
    assert attended == pytest.approx([0.3 * 1 + 0.3 * 2])
