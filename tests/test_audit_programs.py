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
    wrong = {"aten.gelu_backward", "aten._linalg_eigh", "aten.erfinv"}
    assert (ran.status, {result["op"] for result in failed}) == (1, wrong)
    assert failed[0]["case"].startswith("GeluBackward0 of Sequential.1 at audit_program")
    assert "matches approximate=tanh" in failed[0]["causes"]
    assert failed[-1]["causes"][0].startswith("it overwrites its input self")
    unfinished = [*ran.report["omissions"], *ran.report["findings"]]
    unjudged = [each["op"] for each in unfinished if each["exit_status"] == 3]
    assert unjudged == ["mine.twice", "Square.backward", ""]
    assert "the program ended with status 7" in ran.text

    again = cli(failed[0]["replay"].removeprefix("roicheck "))
    assert (again.status, len(again.results)) == (1, 1)
    saved = Path(failed[0]["replay"].split()[-1])
    torch_audit = import_module("roicheck.commands.audit.torch_audit")
    assert torch_audit.call_again(saved).shape == (4, 16)
    saved.write_bytes(saved.read_bytes()[:-1])
    assert cli("audit", saved).status == 2


def test_a_program_without_calls_is_no_pass(cli):
    ran = cli("audit -- -c pass")
    assert (ran.status, "no node was really checked" in ran.text) == (3, True)
