"""`audit` of a torch program."""

from importlib import import_module
from pathlib import Path

import pytest
from helpers import ROOT

torch = pytest.importorskip("torch")

PROGRAM = ROOT / "tests" / "audit_program.py"


def test_a_sound_program_passes_and_keeps_its_results(cli, capfd):
    ran = cli("audit --", PROGRAM)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    alone = import_module("audit_program").digest()
    torch.set_num_threads(threads)
    assert (ran.status, capfd.readouterr().out) == (0, f"{alone}\n"), ran.text
    passed = {(r["op"], r["dtype"]) for r in ran.results if r["status"] == "pass"}
    attention = "aten._scaled_dot_product_flash_attention_for_cpu"
    for op in ("aten.addmm", attention, f"{attention}_backward", "aten._foreach_norm"):
        assert {(op, "float32"), (op, "bfloat16")} <= passed
    assert ("aten.cumsum", "float32") in passed  # in a thread
    assert "aten.uniform_" in ran.text.partition("left out")[2]


def test_a_wrong_backward_kernel_is_named_and_saved(cli):
    ran = cli("audit --save wrong --", PROGRAM, "faulty")
    failed = [result for result in ran.results if result["status"] == "fail"]
    assert (ran.status, {result["op"] for result in failed}) == (1, {"aten.gelu_backward"})
    assert failed[0]["case"].startswith("GeluBackward0 of TransformerEncoderLayer at audit_program")
    assert "matches approximate=tanh" in failed[0]["causes"]

    again = cli(failed[0]["replay"].removeprefix("roicheck "))
    assert (again.status, len(again.results)) == (1, 1)
    saved = Path(failed[0]["replay"].split()[-1])
    torch_audit = import_module("roicheck.commands.audit.torch_audit")
    assert torch_audit.call_again(saved).shape == (2, 6, 32)
    saved.write_bytes(saved.read_bytes()[:-1])
    assert cli("audit", saved).status == 2


UNSEEN = """
import torch
library = torch.library.Library("mine", "DEF")
library.define("twice(Tensor x) -> Tensor")
library.impl("twice", lambda x: x + x, "CPU")
torch.ops.mine.twice(torch.arange(5.0).sin())
raise SystemExit(7)
"""


def test_what_was_not_judged_makes_the_audit_incomplete(cli):
    Path("unseen.py").write_text(UNSEEN)
    ran = cli("audit -- unseen.py")
    assert (ran.status, "mine.twice, 1 case: there is no reference" in ran.text) == (3, True)
    assert "the program ended with status 7" in ran.text
    ran = cli("audit -- -c pass")
    assert (ran.status, "no node was really checked" in ran.text) == (3, True)
