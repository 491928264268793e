"""The manual's commands and examples, run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import ROOT, answer, box_case
from onnx import TensorProto, helper

import roicheck
from roicheck import kernels
from roicheck.cli import main

pytestmark = pytest.mark.usefixtures("in_process")

F32 = np.float32
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


class Page:
    def __init__(self, name):
        self.text = (ROOT / name).read_text("utf-8")

    def blocks(self, language):
        return re.findall(rf"```{language}\n(.*?)```", self.text, re.DOTALL)

    @property
    def commands(self):
        """Those on a line of their own and those in the text, without the word roicheck."""
        found = re.findall(r"^    roicheck (.+?)(?: +#.*)?$|`roicheck ([^`]+)`", self.text, re.M)
        return [alone or inline for alone, inline in found]

    def command(self, words):
        return next(command for command in self.commands if words in command)


def assert_shows(ran, block):
    """Times vary, and three dots stand for what is left out."""

    def timeless(text):
        return re.sub(r"[\d.]+[mu]?s\b|─+", "", text).split()

    for part in block.split("...\n"):
        assert " ".join(timeless(part)) in " ".join(timeless(ran.text))


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_command_has_the_options_that_it_is_given(path):
    for name, *words in map(shlex.split, Page(path).commands):
        if not name.startswith("-"):
            known = {flag for option in main.get_command(None, name).params for flag in option.opts}
            own = words[: words.index("--")] if "--" in words else words
            assert {word for word in own if word.startswith("--")} <= known


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_every_link_leads_somewhere(path):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", Page(path).text):
        linked = path.parent / (target or path.name)
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", Page(linked).text, re.M)
            slugs = [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
            assert anchor in slugs, target


@pytest.mark.worker
def test_the_readmes_first_steps(cli):
    page = Page("README.md")
    Path("my_kernels.py").write_text(page.blocks("python")[0])
    ran = cli(page.command("my_kernels.py"))
    assert ran.status == 1
    assert_shows(ran, page.blocks("text")[0])
    for words in ("run psroi_pool_grad", "list", "init"):
        assert cli(page.command(words)).status == 0


def aligned_by_mistake():
    x, rois = np.random.default_rng(0).random((1, 2, 12, 12), F32), F32([[1, 2, 9.5, 8]])
    out = answer("roi_align", box_case("roi_align", x, rois, (7, 7), aligned=True))
    return {"x": x, "rois": rois, "out": out}


def test_the_readme_from_dumped_tensors(cli):
    page = Page("README.md")
    np.savez("dump.npz", **aligned_by_mistake())
    assert "the dumped outputs are wrong" in cli(page.command("dump.npz")).text
    ran = cli(page.command("--impl recorded"))
    assert (ran.status, ran.results[0]["causes"][0]) == (1, "matches aligned=True")


def test_the_readme_from_an_onnx_model(cli):
    inputs = {"x": F32([[[[1, 2], [3, 4]]]]), "grid": F32([[[[2**31, -0.5], [0, 0]]]])}
    x, grid, out = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in [*inputs, "y"]
    )
    node = helper.make_node("GridSample", list(inputs), ["y"], padding_mode="border")
    graph, opset = helper.make_graph([node], "warp", [x, grid], [out]), helper.make_opsetid("", 16)
    onnx.save(helper.make_model_gen_version(graph, opset_imports=[opset]), "model.onnx")
    np.savez("inputs.npz", **inputs)
    page = Page("README.md")
    assert cli(page.command("model.onnx")).status == 0
    ran = cli(page.command("--impl recorded"))
    assert (ran.status, "got 0, expected 2" in ran.text) == (1, True)


@pytest.mark.frameworks
def test_the_readme_from_a_torch_program(cli):
    pytest.importorskip("torchvision")
    Path("script.py").write_text(
        "import torch, torchvision\n"
        "boxes = torch.tensor([[0, 0, 65, 65.0]])\n"
        "torchvision.ops.roi_align(torch.ones(1, 1, 66, 66).half(), [boxes.half()], 1)\n"
    )
    page = Page("README.md")
    assert cli(page.command("script.py")).status == 0
    ran = cli(page.command("--impl recorded"))
    assert (ran.status, "expected 1" in ran.text) == (1, True)


def test_the_tutorial(cli):
    page, source = Page("docs/tutorial.md"), Path("my_kernels.py")
    shutil.copy(ROOT / "examples" / "buggy_roi_align.py", source)
    failing, shrunk, passing = page.blocks("text")
    assert_shows(cli(page.command("run --impl")), failing)
    assert_shows(cli(page.command("--shrink")), shrunk)
    mended = page.blocks("python")[0].strip()
    source.write_text(source.read_text().replace(mended.replace("+=", "="), mended))
    ran = cli(page.command("run --impl"))
    assert ran.status == 0
    assert_shows(ran, passing)


@pytest.mark.frameworks
def test_from_a_torch_reference(cli):
    pytest.importorskip("torch")
    page = Page("docs/declaring.md")
    _, operators, faulty, _ = page.blocks("python")
    Path("my_ops.py").write_text(operators)
    Path("my_kernels.py").write_text(faulty)
    assert_shows(cli(page.command("run rms_norm")), page.blocks("text")[0])
    Path("my_kernels.py").write_text(faulty.replace(".sqrt() + eps)", " + eps).sqrt()"))
    assert cli(page.command("run rms_norm")).status == 0
    assert cli(page.command("init rms_norm_grad")).status == 0


def test_a_race_on_the_emulator(cli):
    page, example = Page("docs/emulator.md"), (ROOT / "examples" / "psroi_pool.cu").read_text()
    Path("my_kernel.cu").write_text(re.sub(r"atomicAdd\(&(.*), share\)", r"\1 += share", example))
    assert_shows(cli(page.command("my_kernel.cu")), page.blocks("text")[0])


def test_the_declarations_and_modules_among_the_calls(tmp_path):
    torch = pytest.importorskip("torch")
    blocks = Page("docs/calls.md").blocks("python")
    preamble = "import numpy as np, torch\nfrom roicheck import Tensor, operator\n"
    (file := tmp_path / "ops.py").write_text(
        preamble + "".join(b for b in blocks if "Tensor(" in b)
    )
    names = ["add_relu", "biased", "against", "sums", "norm"]
    results = roicheck.run(*names, operators=file, impl="reference", cases="awkward")
    assert [result.status for result in results] == ["pass"] * len(names)
    (block,) = (block for block in blocks if "layer = " in block)
    exec(block, {"torch": torch, "roicheck": roicheck, "x": torch.ones(2, 8) / 3})


def test_the_worked_examples_of_pooling():
    columns = np.tile(np.arange(8, dtype=F32), (1, 2, 8, 1))

    def pooled(op, box, bins, **attrs):
        return answer(op, box_case(op, columns, [box], (1, bins), **attrs))[0, 0, 0].tolist()

    assert pooled("psroi_pool", (1, 1, 5, 5), 2, spatial_scale=0.5) == [0.5, 1.5]
    assert pooled("roi_align", (1, 1, 7, 7), 2, aligned=True) == [2, 5]
    assert pooled("roi_pool", (1.4, 1, 5.5, 5), 4) == [2, 3, 5, 6]


def test_the_worked_examples_of_sampling():
    def sampled(row, v, **attrs):
        grid = np.zeros((1, 1, len(v), 2))
        grid[..., 0] = (2 * np.array(v) + 1) / len(row) - 1
        return kernels.grid_sample(np.reshape(row, (1, 1, 1, -1)), grid, **attrs).ravel()

    ramp = [0.0, 1, 2, 3]
    assert sampled([10.0, 20, 40], [-1, -0.5, 0.25, 1, 2, 2.5, 3]) == pytest.approx(
        [0, 5, 12.5, 20, 40, 20, 0], abs=1e-9
    )
    assert sampled(ramp, [4.25], padding_mode="reflection") == 2.75
    assert sampled(ramp, [1.5, 2.5], mode="nearest").tolist() == [2, 2]
    assert sampled([1.0, 0, 0, 0], [1.5, 0.5], mode="bicubic").tolist() == [-0.09375, 0.59375]

    places = 10 * np.arange(5.0)[:, None] + np.arange(6)
    box = {"rois": [[4.5, 2.5, 4, 2, np.pi / 2]], "batch_index": [0], "sampling_ratio": 1}
    turned = kernels.roi_align_rotated(
        places[None, None], **box, pooled_height=1, pooled_width=2, clockwise=True
    )
    assert turned.ravel() == pytest.approx([14, 34])

    value, point = np.arange(8.0).reshape(1, 8, 1, 1), np.reshape([0.5, 0.25], (1, 1, 1, 1, 1, 2))
    attended = kernels.ms_deform_attn(value, [[2, 4]], point, np.full(point.shape[:-1], 0.6))
    assert attended.item() == pytest.approx(0.3 * 1 + 0.3 * 2)
